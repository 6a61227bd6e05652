// What it takes to add rows after those that a table has: their number, and its keys.
#pragma once

#include "extension/populate/target.h"

namespace quarry::populate {

// It needs no privilege: the statistics views tell anyone as much.
std::int64_t count_rows(Oid table);

// The number after which so many further rows are numbered, once the caller's generators are named.
// It is the table's count or, where that would take far longer than the rows, no less than it.
std::int64_t rows_before(const Target& target, std::int64_t rows);

// The column's greatest value or, for a descending serial, its least. Nothing if it has none, if it
// is of another type than the serial, or if the caller may not read it.
std::optional<std::int64_t> extreme(const Target& target, const TargetColumn& column,
                                    generate::Type type, bool least);

}  // namespace quarry::populate
