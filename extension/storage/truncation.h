// Gives the end of an index's file back, where VACUUM has emptied all the segments that lie there.
#pragma once

#include "extension/pg/server.h"

namespace quarry::index {

// It waits until the transaction commits, since a parallel VACUUM cannot take the lock before. Like
// a table's truncation, it is left out if anyone else is using the index then.
void truncate_at_commit(Relation index);

}  // namespace quarry::index
