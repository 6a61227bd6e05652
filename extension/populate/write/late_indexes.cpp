#include "extension/populate/write/late_indexes.h"

#include "extension/job/workers.h"
#include "extension/pg/memory.h"
#include "extension/pg/nodes.h"
#include "extension/populate/write/ordered_btree.h"

extern "C" {
#include <access/amapi.h>
#include <access/genam.h>
#include <access/htup_details.h>
#include <access/multixact.h>
#include <access/table.h>
#include <access/visibilitymap.h>
#include <catalog/index.h>
#include <catalog/indexing.h>
#include <catalog/pg_am_d.h>
#include <catalog/pg_language_d.h>
#include <catalog/pg_proc.h>
#include <catalog/storage_xlog.h>
#include <commands/vacuum.h>
#include <storage/bufmgr.h>
#include <storage/lmgr.h>
#include <storage/predicate.h>
#include <storage/smgr.h>
#include <utils/acl.h>
#include <utils/inval.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
}

namespace quarry::populate {
namespace {

// A sort takes as long as reading its table so many times.
constexpr std::uint64_t kScansPerSort = 4;

// These raise PostgreSQL's errors.

bool is_compiled(Oid function) {
    HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
    if (tuple == nullptr) elog(ERROR, "cache lookup failed for function %u", function);
    const Oid language = reinterpret_cast<Form_pg_proc>(GETSTRUCT(tuple))->prolang;
    ReleaseSysCache(tuple);
    return language == INTERNALlanguageId || language == ClanguageId;
}

bool is_users(Oid function) { return function >= FirstNormalObjectId && !is_compiled(function); }

// A rebuild runs as the table's owner and, from 17 on, under another search_path than an INSERT
// does. What a user wrote in SQL or a procedural language may depend on both.
bool runs_users_code(Relation index) {
    const int functions = IndexRelationGetNumberOfKeyAttributes(index) * index->rd_indam->amsupport;
    return std::ranges::any_of(std::span(index->rd_support, functions), is_users) ||
           calls_users_code(RelationGetIndexExpressions(index)) ||
           calls_users_code(RelationGetIndexPredicate(index));
}

// Whether build_together() can take it.
bool is_shareable(Relation index) {
    return index->rd_rel->relam == BTREE_AM_OID && !index->rd_index->indisexclusion &&
           !pg::any_node(RelationGetIndexExpressions(index), &pg::calls_leader_only) &&
           !pg::any_node(RelationGetIndexPredicate(index), &pg::calls_leader_only);
}

bool is_plain(Oid oid) {
    Relation index = index_open(oid, NoLock);
    const bool plain = index->rd_index->indisvalid && index->rd_index->indimmediate &&
                       index->rd_refcnt == 1 && !runs_users_code(index);
    index_close(index, NoLock);
    return plain;
}

// A table that is in use has a reference beside those of the target and of its leaves.
bool lock_all(Relation root, const Leaves& leaves) {
    List* tables = NIL;
    List* indexes = NIL;
    const auto lock = [](List*& locked, Oid oid, LOCKMODE mode) {
        if (!ConditionalLockRelationOid(oid, mode)) return false;
        locked = lappend_oid(locked, oid);
        return true;
    };
    const auto claim = [&](const pg::OpenRelation& leaf) {
        if ((leaf.get() != root && leaf->rd_refcnt > 1) ||
            !lock(tables, RelationGetRelid(leaf.get()), ShareLock) ||
            RelationGetNumberOfBlocks(leaf.get()) > 0)
            return false;
        const List* own = RelationGetIndexList(leaf.get());
        for (int i = 0; i < list_length(own); ++i) {
            if (!lock(indexes, list_nth_oid(own, i), AccessExclusiveLock) ||
                !is_plain(list_nth_oid(own, i)))
                return false;
        }
        return true;
    };
    if (std::ranges::all_of(leaves, claim)) return true;
    for (int i = 0; i < list_length(indexes); ++i)
        UnlockRelationOid(list_nth_oid(indexes, i), AccessExclusiveLock);
    for (int i = 0; i < list_length(tables); ++i)
        UnlockRelationOid(list_nth_oid(tables, i), ShareLock);
    return false;
}

void reindex(Oid index) {
    ReindexParams parameters{};
#if PG_VERSION_NUM >= 170000
    reindex_index(nullptr, index, false, get_rel_persistence(index), &parameters);
#else
    reindex_index(index, false, get_rel_persistence(index), &parameters);
#endif
    CommandCounterIncrement();
}

// What REINDEX does before and after an access method's build, which a worker cannot.
void give_empty_file(Relation index) {
    TransferPredicateLocksToHeapRelation(index);
#if PG_VERSION_NUM >= 160000
    RelationSetNewRelfilenumber(index, index->rd_rel->relpersistence);
#else
    RelationSetNewRelfilenode(index, index->rd_rel->relpersistence);
#endif
    if (index->rd_rel->relpersistence != RELPERSISTENCE_UNLOGGED) return;
    smgrcreate(RelationGetSmgr(index), INIT_FORKNUM, false);
#if PG_VERSION_NUM >= 160000
    log_smgrcreate(&index->rd_locator, INIT_FORKNUM);
#else
    log_smgrcreate(&index->rd_node, INIT_FORKNUM);
#endif
    index->rd_indam->ambuildempty(index);
}

void note_size(Relation relation, double rows) {
    BlockNumber visible = 0;
    BlockNumber frozen = 0;
    const bool is_table = relation->rd_rel->relkind == RELKIND_RELATION;
    if (is_table) visibilitymap_count(relation, &visible, &frozen);
    vac_update_relstats(relation, RelationGetNumberOfBlocks(relation), rows, visible,
#if PG_VERSION_NUM >= 180000
                        frozen,
#endif
                        is_table, InvalidTransactionId, InvalidMultiXactId, nullptr, nullptr, true);
}

// ---- Builds that any process may run

struct Build {
    Oid table;
    Oid index;
    int memory;  // kB, for a sort
    std::optional<OrderedBuild> ordered = std::nullopt;
    std::atomic<bool> taken = false;
    std::optional<IndexBuildResult> result = std::nullopt;
};

// No setting may be changed in parallel mode, so the variable of maintenance_work_mem is.
void run_builds(std::span<Build> builds) {
    struct Share {
        int whole = maintenance_work_mem;
        ~Share() { maintenance_work_mem = whole; }
    };
    const Share share;
    for (Build& build : builds) {
        if (build.ordered ? build.ordered->is_taken() : build.taken.exchange(true)) continue;
        maintenance_work_mem = build.memory;
        const pg::Scratch memory;
        const pg::Scratch::Use use(memory);
        const pg::OpenRelation table(build.table);
        const pg::OpenRelation index(build.index);
        pg::guard([&] {
            if (build.ordered) return build.ordered->write_leaves(table.get(), index.get());
            build.result =
                *index->rd_indam->ambuild(table.get(), index.get(), BuildIndexInfo(index.get()));
        });
    }
}

QUARRY_WORKER(build_indexes) {
    const auto count = worker.arguments().get<std::size_t>();
    run_builds({reinterpret_cast<Build*>(worker.shared()), count});
}

struct Wanted {
    Relation table;
    Oid index;
    bool ordered;
    std::uint64_t work;  // as the bytes that a scan reads in that time
    std::optional<IndexBuildResult> result = std::nullopt;
};

std::uint64_t work_of(auto&& builds) {
    std::uint64_t sum = 0;
    for (const Wanted& wanted : builds) sum += wanted.work;
    return sum;
}

// Whether the first is a sort that the others would wait for. PostgreSQL's own parallel build takes
// about half as long as one process.
bool is_better_alone(std::span<const Wanted> builds, unsigned processes) {
    const std::span others = builds.subspan(1);
    const std::uint64_t next_sort = others.empty() || others[0].ordered ? 0 : others[0].work;
    return !builds[0].ordered &&
           builds[0].work / 2 > std::max(next_sort, work_of(others) / processes);
}

// The sorts come largest first. They share maintenance_work_mem, as those of one parallel build do,
// in parts that suit their sizes.
void build_together(std::span<Wanted> all, unsigned helpers) {
    for (const Wanted& wanted : all)
        pg::call(give_empty_file, pg::OpenRelation(wanted.index).get());
    pg::call(CommandCounterIncrement);
    std::optional<client::Workers> workers;
    std::vector<Build> own(helpers == 0 ? all.size() : 0);
    if (helpers > 0) workers.emplace("build_indexes", helpers, all.size() * sizeof(Build));
    const std::span builds(workers ? reinterpret_cast<Build*>(workers->shared()) : own.data(),
                           all.size());
    const auto is_sort = [](const Wanted& wanted) { return !wanted.ordered; };
    const double at_once =
        std::max(1.0, static_cast<double>(work_of(all | std::views::filter(is_sort) |
                                                  std::views::take(helpers + 1))));
    for (std::size_t i = 0; const Wanted& wanted : all) {
        const double share = std::min(static_cast<double>(wanted.work) / at_once, 1.0);
        Build& build = *new (&builds[i++])
                           Build{RelationGetRelid(wanted.table), wanted.index,
                                 std::max(static_cast<int>(share * maintenance_work_mem), 1024)};
        if (!wanted.ordered) continue;
        const pg::OpenRelation index(wanted.index);
        pg::guard([&] { build.ordered.emplace(wanted.table, index.get()); });
    }
    if (workers) {
        workers->launch(
            nullptr, [&](protocol::Writer& out) { out.put(all.size()); },
            [](std::size_t, protocol::Message&) {});
    }
    run_builds(builds);
    if (workers) workers->finish();
    for (std::size_t i = 0; Build & build : builds) {
        if (build.ordered) {
            const pg::OpenRelation index(build.index);
            if (const auto entries = pg::guard([&] { return build.ordered->finish(index.get()); }))
                build.result = {static_cast<double>(*entries), static_cast<double>(*entries)};
        }
        all[i++].result = build.result;
    }
}

}  // namespace

// Any cast to a domain counts, since the domain's checks may call such a function.
bool calls_users_code(void* expression) {
    return pg::any_node(expression, [](Node* node) {
        return IsA(node, CoerceToDomain) || pg::calls_function(node, &is_users);
    });
}

void set_indexes_valid(const Leaves& leaves, bool valid) {
    pg::guard([&] {
        Relation catalog = table_open(IndexRelationId, RowExclusiveLock);
        for (const pg::OpenRelation& leaf : leaves) {
            const List* indexes = RelationGetIndexList(leaf.get());
            for (int i = 0; i < list_length(indexes); ++i) {
                const Oid index = list_nth_oid(indexes, i);
                HeapTuple row = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(index));
                if (row == nullptr) elog(ERROR, "cache lookup failed for index %u", index);
                reinterpret_cast<Form_pg_index>(GETSTRUCT(row))->indisvalid = valid;
                CatalogTupleUpdate(catalog, &row->t_self, row);
            }
            CacheInvalidateRelcache(leaf.get());
        }
        table_close(catalog, RowExclusiveLock);
        CommandCounterIncrement();
    });
}

// They are taken only for a caller who could take them by TRUNCATE.
bool claim_indexes(Relation table, const Leaves& leaves, Locking locking) {
    return pg::guard([&] {
        const auto has_index = [](const auto& leaf) {
            return RelationGetIndexList(leaf.get()) != NIL;
        };
        const auto is_free = [&](const auto& leaf) {
            return RelationGetNumberOfBlocks(leaf.get()) == 0 && may_lock(leaf.get(), locking);
        };
        return std::ranges::any_of(leaves, has_index) && std::ranges::all_of(leaves, is_free) &&
               pg_class_aclcheck(RelationGetRelid(table), GetUserId(), ACL_TRUNCATE) ==
                   ACLCHECK_OK &&
               lock_all(table, leaves);
    });
}

// Rebuilding moves the indexes' predicate locks to the table, where the new rows must meet them.
void build_indexes(const Leaves& leaves) {
    std::vector<Wanted> together;
    std::vector<Oid> alone;
    for (const pg::OpenRelation& leaf : leaves) {
        const BlockNumber pages =
            pg::call(RelationGetNumberOfBlocksInFork, leaf.get(), MAIN_FORKNUM);
        const List* indexes = pages == 0 ? NIL : pg::call(RelationGetIndexList, leaf.get());
        for (int i = 0; i < list_length(indexes); ++i) {
            const pg::OpenRelation index(list_nth_oid(indexes, i));
            const Oid oid = RelationGetRelid(index.get());
            if (!pg::call(is_shareable, index.get())) {
                alone.push_back(oid);
                continue;
            }
            const bool ordered = pg::call(looks_ordered, leaf.get(), index.get());
            together.push_back({leaf.get(), oid, ordered,
                                std::uint64_t{pages} * BLCKSZ * (ordered ? 1 : kScansPerSort)});
        }
    }
    // Sorts go first, since all processes can share whichever ordered build is left.
    std::ranges::stable_sort(
        together, {}, [](const Wanted& wanted) { return std::pair(wanted.ordered, ~wanted.work); });
    const bool temporary =
        std::ranges::any_of(leaves, [](const auto& leaf) { return leaf->rd_islocaltemp; });
    const unsigned helpers = client::Workers::wanted(work_of(together), temporary);
    std::span rest(together);
    while (!rest.empty() && is_better_alone(rest, helpers + 1)) rest = rest.subspan(1);
    if (!rest.empty())
        build_together(
            rest, rest.back().ordered ? helpers : std::min<unsigned>(helpers, rest.size() - 1));
    // Another access method's build may plan a query, which reads all B-trees.
    for (const Wanted& wanted : together) {
        if (!wanted.result) {
            pg::call(reindex, wanted.index);
            continue;
        }
        pg::call(note_size, pg::OpenRelation(wanted.index).get(), wanted.result->index_tuples);
        pg::call(note_size, wanted.table, wanted.result->heap_tuples);
    }
    pg::call(CommandCounterIncrement);
    for (const Oid index : alone) pg::call(reindex, index);
    for (const pg::OpenRelation& leaf : leaves)
        pg::call(CheckForSerializableConflictIn, leaf.get(), nullptr, InvalidBlockNumber);
}

}  // namespace quarry::populate
