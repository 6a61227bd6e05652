// Finds a row's partition by its bounds, where the executor's routing would open it for inserts and
// fail for a row that has none.
#pragma once

#include "extension/pg/relation.h"

struct PartitionDescData;

namespace quarry::populate {

// For one level of partitions. Both functions raise PostgreSQL's errors.
class PartitionRouter {
public:
    // What it prepares lives in the executor's state.
    PartitionRouter(Relation parent, EState* state);

    // For the state's scan tuple, which has the parent's layout. InvalidOid if it has no partition.
    Oid partition() const;

private:
    Relation parent_;
    EState* state_;
    const PartitionDescData* partitions_;
    List* expressions_;
};

}  // namespace quarry::populate
