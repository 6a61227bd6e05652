#pragma once

#include <string_view>

#include "extension/pg/guard.h"

namespace quarry::pg {

// Gives `value::text`, which for a few of the server's own types is not their output.
class TextCast {
public:
    explicit TextCast(Oid type);

    // In the current memory context.
    std::string_view operator()(Datum value) const;

private:
    enum class Way : std::uint8_t { as_it_is, cast, output };

    Way way_ = Way::output;
    mutable FmgrInfo function_{};
};

}  // namespace quarry::pg
