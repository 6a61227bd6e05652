#include "extension/populate/rejection_filter.h"

extern "C" {
#include <access/genam.h>
#include <access/nbtree.h>
#include <access/tableam.h>
#include <access/xact.h>
#include <catalog/index.h>
#include <catalog/partition.h>
#include <executor/executor.h>
#include <lib/bloomfilter.h>
#include <utils/datum.h>
#include <utils/partcache.h>
#include <utils/snapmgr.h>
}

namespace quarry::populate {
namespace {

// A filter has 16 bytes for each row up to this many, and 4 beyond, up to its limit. That does not
// follow a setting, so that the rows do not.
constexpr std::int64_t kRoomyRows = 1 << 20;
constexpr int kMaxPickedKilobytes = 256 * 1024;

struct IndexColumns {
    IndexColumns(const Target& target, Relation index, Relation table)
        : all(target.columns_in(pg::call(RelationGetIndexExpressions, index), table)),
          picking(target.columns_in(pg::call(RelationGetIndexPredicate, index), table)) {
        for (const AttrNumber number :
             std::span(index->rd_index->indkey.values, index->rd_index->indnkeyatts)) {
            if (number > 0)
                plain.push_back(
                    target.position(NameStr(TupleDescAttr(table->rd_att, number - 1)->attname)));
        }
        std::ranges::copy(plain, std::back_inserter(all));
    }

    Columns plain;
    Columns all;  // with those of its expressions
    Columns picking;
};

bool any_is(const Keys& keys, const Columns& columns, Use use) {
    return std::ranges::any_of(columns,
                               [&](std::size_t column) { return keys.uses[column] == use; });
}

}  // namespace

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
    add_picked(target, keys);
    sort_distinct(columns_);
    for (auto& [oid, leaf] : leaves_) {
        prepare(leaf, target);
        pg::guard([&] {
            for (Probe& probe : leaf.probes) {
                if (probe.info->ii_ExclusionOps == nullptr &&
                    IndexSummary::pays(probe.index.get(), probing.existing, probing.rows))
                    probe.summary.read(leaf.table.get(), probe.index.get(), snapshot_,
                                       probing.existing / std::ssize(leaves_));
            }
        });
    }
    for (auto& [oid, parent] : parents_) prepare(parent, target);
    if (checks_.empty() && picked_.empty()) return;
    prepare(root_.emplace(Leaf{pg::OpenRelation(target.oid()), {}}), target);
    for (Picked& picked : picked_) {
        pg::guard([&] {
            picked.probe.info = BuildIndexInfo(picked.probe.index.get());
            picked.probe.predicate = ExecPrepareQual(picked.probe.info->ii_Predicate, state_);
            picked.keys =
                bloom_create(std::max(8 * std::clamp<std::int64_t>(probing.rows, 1, kRoomyRows),
                                      2 * std::min<std::int64_t>(probing.rows, INT32_MAX)),
                             kMaxPickedKilobytes, 0);
        });
    }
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

void RejectionFilter::add_probes(Leaf& leaf, const Target& target, const Keys& keys,
                                 const Columns& fresh) {
    Relation table = leaf.table.get();
    if (pg::call(RelationGetNumberOfBlocksInFork, table, MAIN_FORKNUM) == 0) return;
    const List* indexes = pg::call(RelationGetIndexList, table);
    for (int i = 0; i < list_length(indexes); ++i) {
        pg::OpenRelation index(list_nth_oid(indexes, i));
        const FormData_pg_index& form = *index->rd_index;
        if (!form.indisvalid ||
            !(form.indisunique ? index->rd_rel->relam == BTREE_AM_OID : form.indisexclusion))
            continue;
        const IndexColumns own(target, index.get(), table);
        if ((form.indisunique && overlap(own.plain, fresh)) || any_is(keys, own.all, Use::unknown))
            continue;
        Probe probe{{sqlstate::unique_violation, RelationGetRelationName(index.get()),
                     !own.picking.empty()},
                    std::move(index),
                    overlap(own.all, keys.closing)};
        probe.asks_predicate =
            !any_is(keys, own.picking, Use::unknown) && !overlap(own.picking, keys.closing);
        if (own.all.empty() && (own.picking.empty() || !probe.asks_predicate)) continue;
        std::ranges::copy(own.all, std::back_inserter(columns_));
        if (probe.asks_predicate) std::ranges::copy(own.picking, std::back_inserter(columns_));
        leaf.probes.push_back(std::move(probe));
    }
}

// A line that is made again has other digits, which its siblings may have.
void RejectionFilter::add_picked(const Target& target, const Keys& keys) {
    const List* indexes = pg::call(RelationGetIndexList, target.relation());
    for (int i = 0; i < list_length(indexes); ++i) {
        pg::OpenRelation index(list_nth_oid(indexes, i));
        IndexColumns own(target, index.get(), target.relation());
        const auto numbers_lines = [&](std::size_t column) {
            return target.columns[column].expression().name.function == generate::kLineNumber;
        };
        const auto never_repeats = [&](std::size_t column) {
            return keys.uses[column] == Use::distinct &&
                   !is_call(target.columns[column].expression(), "profile");
        };
        const bool retried = target.per && (keys.passes_over() || !leaves_.empty()) &&
                             std::ranges::none_of(own.plain, numbers_lines);
        if (!index->rd_index->indisunique || index->rd_index->indisexclusion ||
            (own.picking.empty() && !retried) || std::ranges::any_of(own.plain, never_repeats))
            continue;
        std::ranges::copy(own.picking, std::back_inserter(own.all));
        if (any_is(keys, own.all, Use::unknown) || overlap(own.all, keys.closing)) continue;
        std::ranges::copy(own.all, std::back_inserter(columns_));
        picked_.push_back(
            {{{sqlstate::unique_violation, RelationGetRelationName(index.get()), true},
              std::move(index),
              false}});
    }
}

void RejectionFilter::prepare(Leaf& leaf, const Target& target) {
    Relation table = leaf.table.get();
    for (const std::size_t column : columns_)
        leaf.numbers.push_back(pg::named_column(table, target.columns[column].name).number);
    pg::guard([&] {
        leaf.row =
            ExecStoreAllNullTuple(ExecInitExtraTupleSlot(state_, table->rd_att, &TTSOpsVirtual));
        if (table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
            leaf.router = std::make_unique<PartitionRouter>(table, state_);
        if (leaf.probes.empty()) return;
        leaf.found = table_slot_create(table, &state_->es_tupleTable);
        for (Probe& probe : leaf.probes) prepare(probe, table);
    });
}

// Raises PostgreSQL's errors.
void RejectionFilter::prepare(Probe& probe, Relation table) {
    Relation index = probe.index.get();
    probe.info = BuildIndexInfo(index);
    const bool excludes = probe.info->ii_ExclusionOps != nullptr;
    if (!excludes) BuildSpeculativeIndexInfo(index, probe.info);
    if (probe.asks_predicate) probe.predicate = ExecPrepareQual(probe.info->ii_Predicate, state_);
    const int count = probe.info->ii_NumIndexKeyAttrs;
    probe.keys = static_cast<ScanKey>(palloc(count * sizeof(ScanKeyData)));
    for (int i = 0; i < count; ++i) {
        ScanKeyEntryInitialize(
            &probe.keys[i], 0, static_cast<AttrNumber>(i + 1),
            excludes ? probe.info->ii_ExclusionStrats[i] : BTEqualStrategyNumber, InvalidOid,
            index->rd_indcollation[i],
            (excludes ? probe.info->ii_ExclusionProcs : probe.info->ii_UniqueProcs)[i], 0);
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

// Returns whether the row can conflict with another.
bool RejectionFilter::form_key(const Probe& probe, const Leaf& leaf, Datum* values,
                               bool* nulls) const {
    if (!ExecQual(probe.predicate, GetPerTupleExprContext(state_))) return false;
    FormIndexDatum(probe.info, leaf.row, state_, values, nulls);
    return probe.info->ii_NullsNotDistinct ||
           std::count(nulls, nulls + probe.info->ii_NumIndexKeyAttrs, true) == 0;
}

bool RejectionFilter::repeats(Picked& picked) const {
    std::array<Datum, INDEX_MAX_KEYS> values;
    std::array<bool, INDEX_MAX_KEYS> nulls;
    picked.last_counts = root_ && form_key(picked.probe, *root_, values.data(), nulls.data());
    if (!picked.last_counts) return false;
    for (int i = 0; i < picked.probe.info->ii_NumIndexKeyAttrs; ++i) {
        const FormData_pg_attribute& form = *TupleDescAttr(picked.probe.index->rd_att, i);
        picked.last[i] = nulls[i]        ? UINT64_MAX
                         : form.attbyval ? values[i]
                                         : datum_image_hash(values[i], false, form.attlen);
    }
    return !bloom_lacks_element(picked.keys, picked.bytes(), picked.size());
}

bool RejectionFilter::is_taken(const Probe& probe, const Leaf& leaf) const {
    std::array<Datum, INDEX_MAX_KEYS> values;
    std::array<bool, INDEX_MAX_KEYS> nulls;
    if (!form_key(probe, leaf, values.data(), nulls.data()) ||
        !probe.summary.may_have(values.data(), nulls.data()))
        return false;
    const int count = probe.info->ii_NumIndexKeyAttrs;
    for (int i = 0; i < count; ++i) {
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
        const PartitionRouter& router = *parent->second.router;
        const int place = router.place();
        table = place < 0 ? InvalidOid : router.partitions()[place];
    }
    const auto leaf = leaves_.find(table);
    return leaf != leaves_.end() ? probe(row, leaf->second, closing) : nullptr;
}

const Refusal* RejectionFilter::refusal(Row row) {
    if (root_) {
        ResetPerTupleExprContext(state_);
        store(row, *root_);
    }
    // One that no row passes so stays in front, and is the one that an error names.
    for (auto& check : checks_) {
        if (ExecCheck(check.second, GetPerTupleExprContext(state_))) continue;
        std::swap(check, checks_.front());
        return &checks_.front().first;
    }
    for (Picked& picked : picked_) {
        if (repeats(picked)) return &picked.probe.refusal;
    }
    if (const Refusal* taken = probe(row, false)) return taken;
    for (Picked& picked : picked_) {
        if (picked.last_counts) bloom_add_element(picked.keys, picked.bytes(), picked.size());
    }
    return nullptr;
}

const Refusal* RejectionFilter::closing_refusal(Row row) { return probe(row, true); }

}  // namespace quarry::populate
