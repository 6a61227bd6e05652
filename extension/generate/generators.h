// Compiles the expression of one column.
#pragma once

#include <functional>

#include "extension/generate/range.h"
#include "extension/generate/term.h"
#include "kernels/generate/spelling.h"

namespace quarry::generate {

// What a serial() that fills a column by itself must start beyond.
struct SerialQuestion {
    Type type;
    bool descending;
    bool start_given;
};

// What key() and reference() ask of the table, which alone knows its keys and its parents.
struct Pick {
    std::int64_t values = 0;  // how many key() has; 0 for reference()
    double skew = 0;
};

struct Scope {
    Terms terms;
    std::int64_t tick;  // the least step of time that the column keeps, in its type's unit
    RowRange range;
    std::uint64_t seed;  // the column's own
    std::function<Term(const std::string& name)> column;
    std::function<std::optional<std::int64_t>(const SerialQuestion&)> serial_bound;
    std::function<Register(const Pick&)> pick;  // for key(), which of its values, from 0
};

Term compile(const Expression& expression, const Scope& scope);

bool is_generator(std::string_view name);

// What is left of an expression without any nullable() around it.
const Expression& without_nulls(const Expression& expression);
bool is_call(const Expression& expression, std::string_view generator);

Register spell(Builder& builder, const Spelling& spelling, Register number);

}  // namespace quarry::generate
