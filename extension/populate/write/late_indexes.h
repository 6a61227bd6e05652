// Builds the indexes of an empty table after its load, which is quicker than inserting into them.
#pragma once

#include <deque>

#include "extension/pg/relation.h"
#include "extension/populate/write/locking.h"

namespace quarry::populate {

using Leaves = std::deque<pg::OpenRelation>;

// Whether the load may leave the indexes to build_indexes(). If so, it has locked writers out of
// all the table's leaves and readers out of their indexes. It never waits for a lock.
bool claim_indexes(Relation table, const Leaves& leaves, Locking locking);

// While they are not valid, no plan reads them. Other sessions never see that state.
void set_indexes_valid(const Leaves& leaves, bool valid);

// Whether it calls a function in SQL or a procedural language that is not built in. Raises
// PostgreSQL's errors.
bool calls_users_code(void* expression);

// B-trees are built side by side, by parallel workers. The leaves may be of several tables.
void build_indexes(const Leaves& leaves);

}  // namespace quarry::populate
