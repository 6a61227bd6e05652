// Finds a row's partition by its bounds, where the executor's routing would open it for inserts and
// fail for a row that has none.
#pragma once

#include "extension/generate/encoder.h"
#include "extension/pg/relation.h"

struct PartitionDescData;
struct PartitionKeyData;

namespace quarry::populate {

// Whether a B-tree's comparison function orders values as their Datums are, read as integers.
bool orders_as_integers(Oid function);

// For one level of partitions. Methods raise PostgreSQL's errors.
class PartitionRouter {
public:
    // What it prepares lives in the executor's state.
    PartitionRouter(Relation parent, EState* state);

    std::span<const Oid> partitions() const;

    // These give a place among the partitions, or -1. The first is for the state's scan tuple,
    // which has the parent's layout. The second takes a column for each of the parent's attributes.
    int place() const;
    void place(std::span<const generate::Datums> columns, std::span<const std::uint32_t> rows,
               int* places) const;

private:
    int place_of(Datum* values, bool* nulls) const;
    void search_bounds(const generate::Datums& keys, std::span<const std::uint32_t> rows,
                       int* places) const;

    PartitionKeyData* key_;
    EState* state_;
    const PartitionDescData* partitions_;
    List* expressions_;
    TupleTableSlot* row_;
    // Of ranges of one integer or time: the finite bounds, and the partition below each and above
    // the last.
    std::vector<std::int64_t> bounds_;
    std::vector<int> between_;
};

}  // namespace quarry::populate
