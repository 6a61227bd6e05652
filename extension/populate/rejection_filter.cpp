#include "extension/populate/rejection_filter.h"

extern "C" {
#include <access/genam.h>
#include <access/nbtree.h>
#include <access/tableam.h>
#include <access/xact.h>
#include <catalog/index.h>
#include <catalog/partition.h>
#include <executor/executor.h>
#include <utils/partcache.h>
#include <utils/snapmgr.h>
}

namespace quarry::populate {

RejectionFilter::RejectionFilter(const Target& target, const Keys& keys, const Probing& probing)
    : state_(pg::call(CreateExecutorState)), target_(target.oid()) {
    for (const Rule* rule : keys.rejecting) {
        checks_.emplace_back(Refusal{sqlstate::check_violation, rule->name}, pg::guard([&] {
                                 return ExecPrepareCheck(lappend(NIL, rule->expression), state_);
                             }));
        std::ranges::copy(rule->columns, std::back_inserter(columns_));
    }
    if (probing.wanted && !target.unique_keys.empty()) {
        for (pg::OpenRelation& table : leaves_of(target)) {
            if (table->rd_rel->relkind != RELKIND_RELATION) continue;
            Leaf leaf{std::move(table), {}};
            add_probes(leaf, target, keys, probing.fresh);
            if (!leaf.probes.empty())
                leaves_.emplace(RelationGetRelid(leaf.table.get()), std::move(leaf));
        }
    }
    // It sees no row of this load, and so it rejects the same rows when keys are precomputed.
    if (!leaves_.empty()) {
        snapshot_ = pg::guard([] {
            CommandCounterIncrement();
            return RegisterSnapshot(GetLatestSnapshot());
        });
    }
    bool routes = target.partitioned();
    for (const auto& [oid, leaf] : leaves_) {
        if (!target.partitioned()) break;
        for (Oid parent = oid; parent != target_;) {
            parent = pg::call(get_partition_parent, parent, true);
            if (!parents_.contains(parent))
                parents_.emplace(parent, Leaf{pg::OpenRelation(parent), {}});
        }
        const List* bounds = pg::call(RelationGetPartitionQual, leaf.table.get());
        for (const std::size_t column : target.columns_in(bounds, leaf.table.get())) {
            routes &= keys.uses[column] != Use::unknown && !contains(keys.closing, column);
            columns_.push_back(column);
        }
    }
    if (!routes) parents_.clear();
    sort_distinct(columns_);
    for (auto& [oid, leaf] : leaves_) prepare(leaf, target);
    for (auto& [oid, parent] : parents_) prepare(parent, target);
    if (!checks_.empty()) prepare(root_.emplace(Leaf{pg::OpenRelation(target.oid()), {}}), target);
}

RejectionFilter::~RejectionFilter() {
    pg::release([&] {
        for (const auto& [oid, leaf] : leaves_) {
            ExecClearTuple(leaf.found);
            for (const Probe& probe : leaf.probes) index_endscan(probe.scan);
        }
        ExecResetTupleTable(state_->es_tupleTable, false);
        FreeExecutorState(state_);
        UnregisterSnapshot(snapshot_);
    });
}

// A partial index is asked whatever its predicate, which at worst passes over a row that could
// stay.
void RejectionFilter::add_probes(Leaf& leaf, const Target& target, const Keys& keys,
                                 const Columns& fresh) {
    Relation table = leaf.table.get();
    if (pg::call(RelationGetNumberOfBlocksInFork, table, MAIN_FORKNUM) == 0) return;
    const List* indexes = pg::call(RelationGetIndexList, table);
    for (int i = 0; i < list_length(indexes); ++i) {
        pg::OpenRelation index(list_nth_oid(indexes, i));
        const FormData_pg_index& form = *index->rd_index;
        if (!form.indisunique || !form.indisvalid || index->rd_rel->relam != BTREE_AM_OID) continue;
        Columns own = target.columns_in(pg::call(RelationGetIndexExpressions, index.get()), table);
        bool needed = true;
        for (const AttrNumber number : std::span(form.indkey.values, form.indnkeyatts)) {
            if (number == 0) continue;
            own.push_back(
                target.position(NameStr(TupleDescAttr(table->rd_att, number - 1)->attname)));
            needed &= !contains(fresh, own.back());
        }
        bool closing = false;
        for (const std::size_t column : own) {
            needed &= keys.uses[column] != Use::unknown;
            closing |= contains(keys.closing, column);
        }
        if (!needed || own.empty()) continue;
        std::ranges::copy(own, std::back_inserter(columns_));
        Refusal refusal{sqlstate::unique_violation, RelationGetRelationName(index.get())};
        leaf.probes.push_back({std::move(refusal), std::move(index), closing});
    }
}

void RejectionFilter::prepare(Leaf& leaf, const Target& target) {
    Relation table = leaf.table.get();
    for (const std::size_t column : columns_)
        leaf.numbers.push_back(pg::named_column(table, target.columns[column].name).number);
    pg::guard([&] {
        leaf.row =
            ExecStoreAllNullTuple(ExecInitExtraTupleSlot(state_, table->rd_att, &TTSOpsVirtual));
        if (table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE) leaf.router.emplace(table, state_);
        if (leaf.probes.empty()) return;
        leaf.found = table_slot_create(table, &state_->es_tupleTable);
        for (Probe& probe : leaf.probes) prepare(probe, table);
    });
}

// Raises PostgreSQL's errors.
void RejectionFilter::prepare(Probe& probe, Relation table) {
    Relation index = probe.index.get();
    probe.info = BuildIndexInfo(index);
    BuildSpeculativeIndexInfo(index, probe.info);
    const int count = probe.info->ii_NumIndexKeyAttrs;
    probe.keys = static_cast<ScanKey>(palloc(count * sizeof(ScanKeyData)));
    for (int i = 0; i < count; ++i) {
        ScanKeyEntryInitialize(&probe.keys[i], 0, static_cast<AttrNumber>(i + 1),
                               BTEqualStrategyNumber, InvalidOid, index->rd_indcollation[i],
                               probe.info->ii_UniqueProcs[i], 0);
    }
#if PG_VERSION_NUM >= 180000
    probe.scan = index_beginscan(table, index, snapshot_, nullptr, count, 0);
#else
    probe.scan = index_beginscan(table, index, snapshot_, count, 0);
#endif
}

void RejectionFilter::store(Row row, const Leaf& leaf) const {
    for (std::size_t i = 0; const std::size_t column : columns_) {
        const int place = leaf.numbers[i++] - 1;
        leaf.row->tts_values[place] = row[column].value;
        leaf.row->tts_isnull[place] = row[column].isnull;
    }
    GetPerTupleExprContext(state_)->ecxt_scantuple = leaf.row;
}

bool RejectionFilter::is_taken(const Probe& probe, const Leaf& leaf) const {
    std::array<Datum, INDEX_MAX_KEYS> values;
    std::array<bool, INDEX_MAX_KEYS> nulls;
    FormIndexDatum(probe.info, leaf.row, state_, values.data(), nulls.data());
    const int count = probe.info->ii_NumIndexKeyAttrs;
    for (int i = 0; i < count; ++i) {
        if (nulls[i] && !probe.info->ii_NullsNotDistinct) return false;
        probe.keys[i].sk_argument = values[i];
        probe.keys[i].sk_flags = nulls[i] ? SK_ISNULL | SK_SEARCHNULL : 0;
    }
    // A scan keeps what it allocates, as a btree's does on meeting a dead row.
    MemoryContext outer = MemoryContextSwitchTo(state_->es_query_cxt);
    index_rescan(probe.scan, probe.keys, count, nullptr, 0);
    const bool taken = index_getnext_slot(probe.scan, ForwardScanDirection, leaf.found);
    MemoryContextSwitchTo(outer);
    return taken;
}

const Refusal* RejectionFilter::probe(Row row, const Leaf& leaf, bool closing) {
    ResetPerTupleExprContext(state_);
    store(row, leaf);
    for (const Probe& probe : leaf.probes) {
        if (probe.closing == closing && is_taken(probe, leaf)) return &probe.refusal;
    }
    return nullptr;
}

const Refusal* RejectionFilter::probe(Row row, bool closing) {
    if (parents_.empty()) {
        for (const auto& [oid, leaf] : leaves_) {
            if (const Refusal* refusal = probe(row, leaf, closing)) return refusal;
        }
        return nullptr;
    }
    Oid table = target_;
    for (auto parent = parents_.find(table); parent != parents_.end();
         parent = parents_.find(table)) {
        store(row, parent->second);
        table = parent->second.router->partition();
    }
    const auto leaf = leaves_.find(table);
    return leaf != leaves_.end() ? probe(row, leaf->second, closing) : nullptr;
}

const Refusal* RejectionFilter::refusal(Row row) {
    if (root_) {
        ResetPerTupleExprContext(state_);
        store(row, *root_);
    }
    for (const auto& [refusal, check] : checks_) {
        if (!ExecCheck(check, GetPerTupleExprContext(state_))) return &refusal;
    }
    return probe(row, false);
}

const Refusal* RejectionFilter::closing_refusal(Row row) { return probe(row, true); }

}  // namespace quarry::populate
