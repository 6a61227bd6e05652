// Builds a B-tree without a sort, from a heap whose keys ascend. Both functions raise PostgreSQL's
// errors.
#pragma once

#include <optional>

#include "extension/pg/guard.h"

namespace quarry::populate {

// Whether the index has integers and times alone, which ascend on the table's first page.
bool looks_ordered(Relation table, Relation index);

// Into the index's empty file. Returns the number of entries, or nothing if a key is out of order
// after all: the file is then spoilt. No other transaction may have rows in the table.
std::optional<std::uint64_t> build_ordered(Relation table, Relation index);

}  // namespace quarry::populate
