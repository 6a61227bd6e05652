// Building an empty table's indexes after its rows are in, which is several times as fast.
#pragma once

#include "extension/populate/locking.h"

namespace quarry::populate {

// Whether the load may leave the indexes to build_indexes(). If so, it has locked writers out of
// the table and readers out of the indexes. It never waits for a lock.
bool claim_indexes(Relation table, Locking locking);

void build_indexes(Relation table);

}  // namespace quarry::populate
