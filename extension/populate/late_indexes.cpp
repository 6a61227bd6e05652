#include "extension/populate/late_indexes.h"

#include "extension/pg/nodes.h"

extern "C" {
#include <access/amapi.h>
#include <access/genam.h>
#include <access/htup_details.h>
#include <catalog/index.h>
#include <catalog/pg_language_d.h>
#include <catalog/pg_proc.h>
#include <storage/bufmgr.h>
#include <storage/lmgr.h>
#include <storage/predicate.h>
#include <utils/acl.h>
#include <utils/syscache.h>
}

namespace quarry::populate {
namespace {

// These raise PostgreSQL's errors.

bool is_compiled(Oid function) {
    HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
    if (tuple == nullptr) elog(ERROR, "cache lookup failed for function %u", function);
    const Oid language = reinterpret_cast<Form_pg_proc>(GETSTRUCT(tuple))->prolang;
    ReleaseSysCache(tuple);
    return language == INTERNALlanguageId || language == ClanguageId;
}

// A rebuild runs as the table's owner and, from 17 on, under another search_path than an INSERT
// does. What a user wrote in SQL or a procedural language may depend on both, and a domain's checks
// may call it.
bool runs_users_code(Relation index) {
    const int functions = IndexRelationGetNumberOfKeyAttributes(index) * index->rd_indam->amsupport;
    const auto is_users = [](Oid function) {
        return function >= FirstNormalObjectId && !is_compiled(function);
    };
    const auto calls_users = [&](Node* node) {
        return IsA(node, CoerceToDomain) || pg::calls_function(node, is_users);
    };
    return std::ranges::any_of(std::span(index->rd_support, functions), is_users) ||
           pg::any_node(RelationGetIndexExpressions(index), calls_users) ||
           pg::any_node(RelationGetIndexPredicate(index), calls_users);
}

bool is_plain(Oid oid) {
    Relation index = index_open(oid, NoLock);
    const bool plain = index->rd_index->indisvalid && index->rd_index->indimmediate &&
                       index->rd_refcnt == 1 && !runs_users_code(index);
    index_close(index, NoLock);
    return plain;
}

bool lock_all(Relation table) {
    if (!ConditionalLockRelation(table, ShareLock)) return false;
    const List* indexes = RelationGetIndexList(table);
    int locked = 0;
    bool usable = RelationGetNumberOfBlocks(table) == 0;
    while (usable && locked < list_length(indexes)) {
        const Oid index = list_nth_oid(indexes, locked);
        usable = ConditionalLockRelationOid(index, AccessExclusiveLock);
        if (usable) ++locked;
        usable = usable && is_plain(index);
    }
    if (usable) return true;
    while (locked > 0) UnlockRelationOid(list_nth_oid(indexes, --locked), AccessExclusiveLock);
    UnlockRelation(table, ShareLock);
    return false;
}

}  // namespace

// They are taken only for a caller who could take them by TRUNCATE.
bool claim_indexes(Relation table, Locking locking) {
    return pg::guard([&] {
        return RelationGetIndexList(table) != NIL && RelationGetNumberOfBlocks(table) == 0 &&
               may_lock(table, locking) &&
               pg_class_aclcheck(RelationGetRelid(table), GetUserId(), ACL_TRUNCATE) ==
                   ACLCHECK_OK &&
               lock_all(table);
    });
}

// Rebuilding moves the indexes' predicate locks to the table, where the new rows must meet them.
void build_indexes(Relation table) {
    pg::guard([&] {
        ReindexParams parameters{};
#if PG_VERSION_NUM >= 170000
        reindex_relation(nullptr, RelationGetRelid(table), REINDEX_REL_CHECK_CONSTRAINTS,
                         &parameters);
#else
        reindex_relation(RelationGetRelid(table), REINDEX_REL_CHECK_CONSTRAINTS, &parameters);
#endif
        CheckForSerializableConflictIn(table, nullptr, InvalidBlockNumber);
    });
}

}  // namespace quarry::populate
