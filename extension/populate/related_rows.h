// What generators read of other rows: a parent's columns, and aggregates of children.
#pragma once

#include "extension/populate/lines.h"

namespace quarry::populate {

struct Job;

// Of a name that is not plain. Throws if it means nothing in this table.
generate::ColumnType type_of(const Target& target, const generate::Name& name);

// One for each parent and each child that the names read. Rows that can be remade take no memory.
// Other tables are read or computed now, and are kept within `memory` bytes together, and in a
// temporary file beyond that. `lines` are the job's own, if it has any.
std::vector<generate::Supply> related_rows(const Job& job, std::span<const generate::Name> names,
                                           ChildLines* lines, std::size_t memory);

}  // namespace quarry::populate
