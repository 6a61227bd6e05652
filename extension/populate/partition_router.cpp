#include "extension/populate/partition_router.h"

extern "C" {
#include <executor/executor.h>
#include <partitioning/partbounds.h>
#include <partitioning/partdesc.h>
#include <utils/partcache.h>
}

namespace quarry::populate {

PartitionRouter::PartitionRouter(Relation parent, EState* state)
    : parent_(parent),
      state_(state),
      partitions_(RelationGetPartitionDesc(parent, true)),
      expressions_(ExecPrepareExprList(RelationGetPartitionKey(parent)->partexprs, state)) {}

Oid PartitionRouter::partition() const {
    if (partitions_->nparts == 0) return InvalidOid;
    PartitionKey key = RelationGetPartitionKey(parent_);
    ExprContext* context = GetPerTupleExprContext(state_);
    std::array<Datum, PARTITION_MAX_KEYS> values{};
    std::array<bool, PARTITION_MAX_KEYS> nulls{};
    for (int i = 0, expression = 0; i < key->partnatts; ++i) {
        values[i] = key->partattrs[i] != 0
                        ? slot_getattr(context->ecxt_scantuple, key->partattrs[i], &nulls[i])
                        : ExecEvalExprSwitchContext(
                              static_cast<ExprState*>(list_nth(expressions_, expression++)),
                              context, &nulls[i]);
    }

    PartitionBoundInfo bounds = partitions_->boundinfo;
    int found = -1;
    bool equal = false;
    if (key->strategy == PARTITION_STRATEGY_HASH) {
        found = bounds->indexes[compute_partition_hash_value(key->partnatts, key->partsupfunc,
                                                             key->partcollation, values.data(),
                                                             nulls.data()) %
                                bounds->nindexes];
    } else if (std::ranges::count(nulls, true) > 0) {
        found = bounds->null_index;
    } else if (key->strategy == PARTITION_STRATEGY_LIST) {
        const int place =
            partition_list_bsearch(key->partsupfunc, key->partcollation, bounds, values[0], &equal);
        if (place >= 0 && equal) found = bounds->indexes[place];
    } else {
        found = bounds->indexes[1 + partition_range_datum_bsearch(
                                        key->partsupfunc, key->partcollation, bounds,
                                        key->partnatts, values.data(), &equal)];
    }
    if (found < 0) found = bounds->default_index;
    return found < 0 ? InvalidOid : partitions_->oids[found];
}

}  // namespace quarry::populate
