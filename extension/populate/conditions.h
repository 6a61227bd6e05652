// Reads one condition into limits on columns. Generated values are not NULL unless they must be, so
// IS NOT NULL holds.
#pragma once

#include "extension/populate/limits.h"

namespace quarry::populate {

// With now() and the like as constants, and each NOT moved inward.
Node* simplified(const void* expression);
// Null unless that makes it a value other than NULL.
const Const* constant_of(const void* expression);

// Where `x symbol value` holds; everywhere, if the value is not the same in each row.
Spans spans_beside(const Grid& grid, std::string_view symbol, const Expr* value);

// What a condition asks of the columns. Unless its form is `steered`, that is not all of it.
struct Reading {
    Rule::Form form = Rule::Form::steered;
    std::map<std::size_t, Limits> columns = {};
    std::vector<Comparison> comparisons = {};
};

// Of an OR, one branch is enough for a domain, and for a CHECK whose others are NULL tests.
// Partitions allow what all do together, and each gets rows if a column takes the values that any
// of them names.
enum class Branches : std::uint8_t { first, all, any };

Reading read_condition(const Target& target, const Node* condition,
                       Branches branches = Branches::first);
// The domain's value is column 0.
Reading read_domain_check(const generate::ColumnType& domain, const Node* check);

}  // namespace quarry::populate
