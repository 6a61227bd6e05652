#include "extension/populate/write/index_inserts.h"

extern "C" {
#include <access/genam.h>
#include <access/itup.h>
#include <catalog/index.h>
#include <catalog/pg_am_d.h>
#include <executor/executor.h>
#include <utils/tuplesort.h>
}

namespace quarry::populate {
namespace {

constexpr std::size_t kMinBatchRows = 4096;
constexpr std::size_t kSortedRowBytes = 128;  // for a usual key

}  // namespace

// The executor passes over an index that is not ready, in this result's own description of it.
IndexInserts::IndexInserts(ResultRelInfo* table, EState* state, std::uint64_t existing,
                           std::size_t memory)
    : table_(table),
      state_(state),
      row_(pg::call(ExecInitExtraTupleSlot, state, table->ri_RelationDesc->rd_att,
                    &TTSOpsHeapTuple)),
      memory_(memory / table->ri_NumIndices),
      existing_(existing) {
    for (int i = 0; i < table->ri_NumIndices && memory_ >= kMinBatchRows * kSortedRowBytes; ++i) {
        Relation index = table->ri_IndexRelationDescs[i];
        IndexInfo* info = table->ri_IndexRelationInfo[i];
        if (index->rd_rel->relam != BTREE_AM_OID || !info->ii_ReadyForInserts ||
            info->ii_Predicate != NIL || info->ii_ExclusionOps != nullptr ||
            !index->rd_index->indimmediate)
            continue;
        info->ii_ReadyForInserts = false;
        sorted_.push_back({index, info});
    }
}

// A batch is no larger than the index, since ascending inserts leave the pages that they split half
// empty.
void IndexInserts::add(HeapTuple tuple) {
    CHECK_FOR_INTERRUPTS();
    ResetPerTupleExprContext(state_);
    MemoryContext outer = MemoryContextSwitchTo(state_->es_query_cxt);
    for (Sorted& own : sorted_) {
        if (own.batch != nullptr) continue;
        own.batch =
            tuplesort_begin_index_btree(table_->ri_RelationDesc, own.index, false, false,
                                        static_cast<int>(memory_ / kKiB), nullptr, TUPLESORT_NONE);
    }
    MemoryContextSwitchTo(GetPerTupleMemoryContext(state_));
    GetPerTupleExprContext(state_)->ecxt_scantuple = ExecStoreHeapTuple(tuple, row_, false);
#if PG_VERSION_NUM >= 160000
    ExecInsertIndexTuples(table_, row_, state_, false, false, nullptr, NIL, false);
#else
    ExecInsertIndexTuples(table_, row_, state_, false, false, nullptr, NIL);
#endif
    std::array<Datum, INDEX_MAX_KEYS> values;
    std::array<bool, INDEX_MAX_KEYS> nulls;
    for (const Sorted& own : sorted_) {
        FormIndexDatum(own.info, row_, state_, values.data(), nulls.data());
        tuplesort_putindextuplevalues(own.batch, own.index, &tuple->t_self, values.data(),
                                      nulls.data());
    }
    ExecClearTuple(row_);
    MemoryContextSwitchTo(outer);
    if (++waiting_ >=
        std::max<std::uint64_t>(kMinBatchRows,
                                std::min<std::uint64_t>(existing_, memory_ / kSortedRowBytes)))
        flush();
}

void IndexInserts::flush() {
    MemoryContext outer = MemoryContextSwitchTo(GetPerTupleMemoryContext(state_));
    std::array<Datum, INDEX_MAX_KEYS> values;
    std::array<bool, INDEX_MAX_KEYS> nulls;
    for (Sorted& own : sorted_) {
        if (own.batch == nullptr) continue;
        tuplesort_performsort(own.batch);
        while (IndexTuple entry = tuplesort_getindextuple(own.batch, true)) {
            CHECK_FOR_INTERRUPTS();
            ResetPerTupleExprContext(state_);
            index_deform_tuple(entry, own.index->rd_att, values.data(), nulls.data());
            index_insert(own.index, values.data(), nulls.data(), &entry->t_tid,
                         table_->ri_RelationDesc,
                         own.index->rd_index->indisunique ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO,
                         false, own.info);
        }
        tuplesort_end(std::exchange(own.batch, nullptr));
    }
    MemoryContextSwitchTo(outer);
    existing_ += std::exchange(waiting_, 0);
}

}  // namespace quarry::populate
