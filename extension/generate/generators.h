// Compiles the expression of one column.
#pragma once

#include <functional>

#include "extension/generate/range.h"
#include "extension/generate/storage.h"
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

    // Of a reference with the shape of a live one. As in pg_stats, and 0 if it has none.
    double n_distinct = 0;
    std::vector<double> shares = {};       // of the most frequent parents
    std::vector<std::string> common = {};  // their keys, if they are named
};

struct Scope {
    Terms terms;
    std::optional<ColumnType> type;  // of the column
    RowRange range;
    std::uint64_t seed;  // the column's own
    std::function<Term(const Name&)> column;
    std::function<std::optional<std::int64_t>(const SerialQuestion&)> serial_bound;
    std::function<Register(const Pick&)> pick;  // for key(), which of its values, from 0
    std::function<std::int64_t(const std::string& table)> row_count;  // may be null
};

Term compile(const Expression& expression, const Scope& scope);

bool is_generator(std::string_view name);
std::string generator_names();  // for messages

// What is left of an expression without any nullable() around it.
const Expression& without_nulls(const Expression& expression);
bool is_call(const Expression& expression, std::string_view generator);

// Of a call; null if it is not given.
const Expression* argument_of(const Expression& call, std::size_t position, std::string_view name);

// The first so many characters of a text in the server's encoding.
std::vector<Spelling::Letter> letters_of(std::string_view text, std::size_t most = SIZE_MAX);
Register spell(Builder& builder, const Spelling& spelling, Register number);

}  // namespace quarry::generate
