// Compiles the expression of one column.
#pragma once

#include <functional>

#include "extension/generate/range.h"
#include "extension/generate/term.h"

namespace quarry::generate {

// What a serial() that fills a column by itself must start beyond.
struct SerialQuestion {
    Type type;
    bool descending;
    bool start_given;
};

struct Scope {
    Terms terms;
    RowRange range;
    std::uint64_t seed;  // the column's own
    std::function<Term(const std::string& name)> column;
    std::function<std::optional<std::int64_t>(const SerialQuestion&)> serial_bound;
};

Term compile(const Expression& expression, const Scope& scope);

bool is_generator(std::string_view name);

}  // namespace quarry::generate
