#include "extension/storage/catalog.h"

#include "extension/pg/roles.h"
#include "extension/pg/vectors.h"
#include "extension/storage/options.h"
#include "extension/storage/pages.h"

extern "C" {
#include <access/amapi.h>
#include <access/htup_details.h>
#include <access/sysattr.h>
#include <access/transam.h>
#include <access/xlog.h>
#include <catalog/index.h>
#include <catalog/partition.h>
#include <catalog/pg_inherits.h>
#include <catalog/pg_type.h>
#include <common/hashfn.h>
#include <optimizer/optimizer.h>
#include <pgstat.h>
#include <storage/lmgr.h>
#include <storage/predicate.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/snapmgr.h>
#include <utils/syscache.h>
}

namespace quarry::index {
namespace {

bool has_pages(Relation index) {
    return index->rd_rel->relkind == RELKIND_INDEX && !RELATION_IS_OTHER_TEMP(index) &&
           (RelationIsPermanent(index) || !RecoveryInProgress());
}

// A table is locked before its index, everywhere.
void lock_table_of(Oid index) {
    const Oid table = pg::call(IndexGetRelation, index, true);
    if (table != InvalidOid) pg::call(LockRelationOid, table, AccessShareLock);
}

void add_leaves(Oid oid, std::vector<pg::OpenRelation>& leaves) {
    std::vector<Oid> waiting{oid};
    while (!waiting.empty()) {
        const Oid next = waiting.back();
        waiting.pop_back();
        lock_table_of(next);
        pg::OpenRelation index(next);
        const List* children = pg::call(find_inheritance_children, next, NoLock);
        for (int i = 0; i < list_length(children); ++i) {
            waiting.push_back(list_nth_oid(children, i));
        }
        if (has_pages(index.get()) && index->rd_index->indisvalid) {
            leaves.push_back(std::move(index));
        }
    }
}

}  // namespace

bool is_quarry_index(Relation index) {
    if (index->rd_index == nullptr) return false;
    return pg::call(GetIndexAmRoutineByAmId, index->rd_rel->relam, false)->amoptions ==
           parse_options;
}

// A family is the root of the partitions, and the name of the indexed column.
Memo& memo_of(Relation index) {
    if (index->rd_amcache != nullptr) return *static_cast<Memo*>(index->rd_amcache);
    return *pg::guard([&] {
        Memo memo;
        const Oid table = index->rd_index->indrelid;
        if (const List* above =
                get_rel_relispartition(table) ? get_partition_ancestors(table) : NIL) {
            const AttrNumber column = index->rd_index->indkey.values[0];
            const char* name = column != 0 ? get_attname(table, column, false) : "";
            memo.family = std::uint64_t{llast_oid(above)} << 32 | string_hash(name, NAMEDATALEN);
        }
        index->rd_amcache = MemoryContextAlloc(index->rd_indexcxt, sizeof memo);
        return new (index->rd_amcache) Memo(memo);
    });
}

bool holds_tensors(Relation index) {
    return index->rd_opcintype[0] != FLOAT4ARRAYOID && !holds_pgvectors(index);
}

bool holds_pgvectors(Relation index) { return pg::is_pgvector_type(index->rd_opcintype[0]); }

Metric metric_of(Relation index) {
    const Oid type = index->rd_opcintype[0];
    for (int16 strategy = 1; const Metric metric : kMetrics) {
        if (pg::call(get_opfamily_member, index->rd_opfamily[0], type, type, strategy++) !=
            InvalidOid)
            return metric;
    }
    throw Error(sqlstate::feature_not_supported,
                {concat("the operator class of index ", pg::name_of(index), " has no distance")});
}

std::vector<pg::OpenRelation> indexes_on(Relation table, AttrNumber column) {
    std::vector<pg::OpenRelation> found;
    const List* all = pg::call(RelationGetIndexList, table);
    for (int i = 0; i < list_length(all); ++i) {
        pg::OpenRelation index(list_nth_oid(all, i));
        if (index->rd_index->indisvalid && index->rd_index->indkey.values[0] == column &&
            is_quarry_index(index.get())) {
            found.push_back(std::move(index));
        }
    }
    return found;
}

bool covers_table(Relation table, Relation index) {
    if (!has_pages(index) || !RelationIsPopulated(table)) return false;
    const bool is_whole = pg::guard([&] {
        // An index built over broken HOT chains lacks versions that older snapshots see.
        const bool too_new =
            index->rd_index->indcheckxmin &&
            !TransactionIdPrecedes(HeapTupleHeaderGetXmin(index->rd_indextuple->t_data),
                                   TransactionXmin);
        return !too_new && RelationGetIndexPredicate(index) == NIL &&
               !ReindexIsProcessingIndex(RelationGetRelid(index));
    });
    return is_whole && !(is_quarry_index(index) && is_outdated(index));
}

std::vector<pg::OpenRelation> covering_indexes(Relation table, AttrNumber column) {
    std::vector<pg::OpenRelation> found;
    for (pg::OpenRelation& index : indexes_on(table, column)) {
        if (covers_table(table, index.get())) found.push_back(std::move(index));
    }
    return found;
}

void count_scan(Relation index) {
    pg::guard([&] { pgstat_count_index_scan(index); });
}

void begin_whole_scan(Relation table, Relation index) {
    pg::guard([&] {
        PredicateLockRelation(table, GetActiveSnapshot());
        PredicateLockRelation(index, GetActiveSnapshot());
    });
}

std::optional<int> included_position(Relation index, AttrNumber column) {
    for (int i = 1; i < index->rd_index->indnatts; ++i) {
        if (index->rd_index->indkey.values[i] == column) return i - 1;
    }
    return std::nullopt;
}

// The rows of a partial index also tell of the columns that its predicate reads.
bool may_count_rows(Relation index) {
    // The caller has the table's lock, and decides how long to keep it.
    const pg::OpenRelation table(index->rd_index->indrelid);
    pg::call(UnlockRelationOid, index->rd_index->indrelid, AccessShareLock);

    // As it was written: simplifying it would run its functions.
    const Bitmapset* read = pg::guard([&] {
        bool none = false;
        const Datum predicate =
            SysCacheGetAttr(INDEXRELID, index->rd_indextuple, Anum_pg_index_indpred, &none);
        Bitmapset* found = nullptr;
        if (!none)
            pull_varattnos(static_cast<Node*>(stringToNode(TextDatumGetCString(predicate))), 1,
                           &found);
        return found;
    });
    std::vector<AttrNumber> columns{index->rd_index->indkey.values[0]};
    for (int member = -1; (member = bms_next_member(read, member)) >= 0;)
        columns.push_back(static_cast<AttrNumber>(member + FirstLowInvalidHeapAttributeNumber));
    return pg::may_use_schema_of(table.get()) && pg::may_select(table.get(), columns) &&
           !pg::under_row_security(table.get());
}

NamedIndex open_named_index(Oid oid, void (*check)(Relation index)) {
    lock_table_of(oid);
    NamedIndex named{pg::OpenRelation(oid), {}};
    if (!is_quarry_index(named.index.get())) {
        throw Error(sqlstate::wrong_object_type,
                    {.message = concat(pg::name_of(named.index.get()), " is not a quarry index"),
                     .hint = "Pass the name of an index that was created with USING quarry."});
    }
    check(named.index.get());
    add_leaves(oid, named.leaves);
    return named;
}

}  // namespace quarry::index
