// CREATE INDEX ... WITH (...). These are what the next build will do: the metapage says what the
// last one did.
#pragma once

#include "extension/pg/server.h"
#include "kernels/approximate/method.h"

namespace quarry::index {

struct Options {
    approximate::Method method = approximate::Method::exact;
    std::uint32_t lists = 0;  // 0 to go by the rows
    std::uint32_t bits = 0;
    std::uint64_t seed = 0;
};

void define_options();
bytea* parse_options(Datum options, bool validate);

// Raises no error.
Options options_of(Relation index);

}  // namespace quarry::index
