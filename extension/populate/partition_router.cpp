#include "extension/populate/partition_router.h"

extern "C" {
#include <access/xact.h>
#include <executor/executor.h>
#include <partitioning/partbounds.h>
#include <partitioning/partdesc.h>
#include <utils/fmgroids.h>
#include <utils/partcache.h>
}

namespace quarry::populate {

bool orders_as_integers(Oid function) {
    return function == F_BTINT2CMP || function == F_BTINT4CMP || function == F_BTINT8CMP ||
           function == F_DATE_CMP || function == F_TIMESTAMP_CMP || function == F_TIMESTAMPTZ_CMP;
}

// A partition that is being detached counts as it does for an INSERT.
PartitionRouter::PartitionRouter(Relation parent, EState* state) : state_(state) {
    pg::guard([&] {
        key_ = RelationGetPartitionKey(parent);
        partitions_ = RelationGetPartitionDesc(parent, !IsolationUsesXactSnapshot());
        expressions_ = ExecPrepareExprList(key_->partexprs, state);
        row_ = ExecStoreAllNullTuple(
            MakeSingleTupleTableSlot(CreateTupleDescCopy(parent->rd_att), &TTSOpsVirtual));
    });
    if (key_->strategy != PARTITION_STRATEGY_RANGE || key_->partnatts > 1 || expressions_ != NIL ||
        !orders_as_integers(key_->partsupfunc[0].fn_oid) || partitions_->nparts == 0)
        return;
    const PartitionBoundInfoData& all = *partitions_->boundinfo;
    for (int i = 0; i <= all.ndatums; ++i) {
        const auto kind = i < all.ndatums ? all.kind[i][0] : PARTITION_RANGE_DATUM_MAXVALUE;
        if (kind == PARTITION_RANGE_DATUM_MINVALUE) continue;
        between_.push_back(all.indexes[i] < 0 ? all.default_index : all.indexes[i]);
        if (kind == PARTITION_RANGE_DATUM_MAXVALUE) break;
        bounds_.push_back(DatumGetInt64(all.datums[i][0]));
    }
}

std::span<const Oid> PartitionRouter::partitions() const {
    return {partitions_->oids, static_cast<std::size_t>(partitions_->nparts)};
}

int PartitionRouter::place_of(Datum* values, bool* nulls) const {
    if (partitions_->nparts == 0) return -1;
    PartitionBoundInfo bounds = partitions_->boundinfo;
    int found = -1;
    bool equal = false;
    if (key_->strategy == PARTITION_STRATEGY_HASH) {
        found = bounds->indexes[compute_partition_hash_value(key_->partnatts, key_->partsupfunc,
                                                             key_->partcollation, values, nulls) %
                                bounds->nindexes];
    } else if (std::count(nulls, nulls + key_->partnatts, true) > 0) {
        found = bounds->null_index;
    } else if (key_->strategy == PARTITION_STRATEGY_LIST) {
        const int place = partition_list_bsearch(key_->partsupfunc, key_->partcollation, bounds,
                                                 values[0], &equal);
        if (place >= 0 && equal) found = bounds->indexes[place];
    } else {
        found = bounds->indexes[1 + partition_range_datum_bsearch(key_->partsupfunc,
                                                                  key_->partcollation, bounds,
                                                                  key_->partnatts, values, &equal)];
    }
    return found < 0 ? bounds->default_index : found;
}

int PartitionRouter::place() const {
    ExprContext* context = GetPerTupleExprContext(state_);
    std::array<Datum, PARTITION_MAX_KEYS> values{};
    std::array<bool, PARTITION_MAX_KEYS> nulls{};
    for (int i = 0, expression = 0; i < key_->partnatts; ++i) {
        values[i] = key_->partattrs[i] != 0
                        ? slot_getattr(context->ecxt_scantuple, key_->partattrs[i], &nulls[i])
                        : ExecEvalExprSwitchContext(
                              static_cast<ExprState*>(list_nth(expressions_, expression++)),
                              context, &nulls[i]);
    }
    return place_of(values.data(), nulls.data());
}

void PartitionRouter::place(std::span<const generate::Datums> columns,
                            std::span<const std::uint32_t> rows, int* places) const {
    if (!bounds_.empty()) return search_bounds(columns[key_->partattrs[0] - 1], rows, places);
    if (expressions_ != NIL) {
        for (const std::uint32_t row : rows) {
            ResetPerTupleExprContext(state_);
            for (std::size_t i = 0; i < columns.size(); ++i) {
                row_->tts_values[i] = columns[i].values[row];
                row_->tts_isnull[i] = columns[i].is_null(row);
            }
            GetPerTupleExprContext(state_)->ecxt_scantuple = row_;
            places[row] = place();
        }
        return;
    }
    std::array<Datum, PARTITION_MAX_KEYS> values{};
    std::array<bool, PARTITION_MAX_KEYS> nulls{};
    for (const std::uint32_t row : rows) {
        for (int i = 0; i < key_->partnatts; ++i) {
            const generate::Datums& column = columns[key_->partattrs[i] - 1];
            values[i] = column.values[row];
            nulls[i] = column.is_null(row);
        }
        places[row] = place_of(values.data(), nulls.data());
    }
}

// All rows take each step of a binary search together, without branches, so that none waits for
// another.
void PartitionRouter::search_bounds(const generate::Datums& keys,
                                    std::span<const std::uint32_t> rows, int* places) const {
    const std::int64_t* bounds = bounds_.data();
    const auto step = [&](int probe, int stride) {
        for (const std::uint32_t row : rows)
            places[row] += stride & -static_cast<int>(bounds[places[row] + probe] <=
                                                      DatumGetInt64(keys.values[row]));
    };
    for (const std::uint32_t row : rows) places[row] = 0;
    for (int left = static_cast<int>(bounds_.size()); left > 1; left -= left / 2)
        step(left / 2, left / 2);
    step(0, 1);
    for (const std::uint32_t row : rows)
        places[row] =
            keys.is_null(row) ? partitions_->boundinfo->default_index : between_[places[row]];
}

}  // namespace quarry::populate
