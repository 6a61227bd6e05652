// SQL values that travel with a row, as bytes that need no alignment. Indexes store these, so the
// format is part of theirs: for each value a uint32 length (all ones for NULL) and its bytes, which
// for a varlena are its detoasted data without the header.
#pragma once

#include <string>
#include <string_view>

#include "extension/pg/function.h"

namespace quarry::pg {

struct Storage {
    std::int16_t length;
    bool by_value;

    static Storage of(Oid type);
};

// Throws if the extra would outgrow kMaxExtraBytes.
void append_extra(std::string& extra, Storage storage, Value value);

// The value at `position`, copied into the current memory context if need be.
Value read_extra(std::string_view extra, int position, Storage storage);

}  // namespace quarry::pg
