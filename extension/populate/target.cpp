#include "extension/populate/target.h"

extern "C" {
#include <access/genam.h>
#include <access/sysattr.h>
#include <access/xact.h>
#include <executor/executor.h>
#include <nodes/nodeFuncs.h>
#include <parser/parse_relation.h>
#include <rewrite/rewriteHandler.h>
#include <storage/lmgr.h>
#include <tcop/utility.h>
#include <utils/fmgroids.h>
}

namespace quarry::populate {
namespace {

Oid locked(Oid oid) {
    pg::call(LockRelationOid, oid, RowExclusiveLock);
    return oid;
}

// Of nextval('...') or of an identity. Raises PostgreSQL's errors.
Oid sequence_of(Expr* default_value) {
    const Node* node = strip_implicit_coercions(reinterpret_cast<Node*>(default_value));
    if (node != nullptr && IsA(node, NextValueExpr))
        return reinterpret_cast<const NextValueExpr*>(node)->seqid;
    const auto* call = reinterpret_cast<const FuncExpr*>(node);
    if (node == nullptr || !IsA(node, FuncExpr) || call->funcid != F_NEXTVAL) return InvalidOid;
    const auto* name = static_cast<const Const*>(linitial(call->args));
    return IsA(name, Const) && !name->constisnull ? DatumGetObjectId(name->constvalue) : InvalidOid;
}

// Raises PostgreSQL's errors.
Bitmapset* unique_columns(Relation table) {
    Bitmapset* columns = nullptr;
    const List* indexes = RelationGetIndexList(table);
    for (int i = 0; i < list_length(indexes); ++i) {
        Relation index = index_open(list_nth_oid(indexes, i), AccessShareLock);
        for (int key = 0; index->rd_index->indisunique && key < index->rd_index->indnkeyatts;
             ++key) {
            columns =
                bms_add_member(columns, std::max<int>(index->rd_index->indkey.values[key], 0));
        }
        index_close(index, AccessShareLock);
    }
    return columns;
}

}  // namespace

Target::Target(Oid oid, const std::vector<generate::ColumnText>& texts)
    : relation_(pg::open_table(locked(oid))) {
    if (relation_->rd_rel->relkind == RELKIND_MATVIEW) {
        throw Error(sqlstate::wrong_object_type,
                    {concat("cannot populate materialized view ", pg::name_of(relation()))});
    }
    read_columns(texts);
    for (const TargetColumn& column : columns_) {
        if (column.supplied()) supplied_.push_back(&column);
    }
    require_insert();
    if (pg::under_row_security(relation())) {
        throw Error(sqlstate::feature_not_supported,
                    {.message = concat("cannot populate ", pg::name_of(relation()),
                                       " under row-level security"),
                     .hint = "Use INSERT with quarry.generate() instead."});
    }
    pg::guard([&] {
        if (!relation_->rd_islocaltemp) PreventCommandIfReadOnly("quarry.populate()");
        PreventCommandIfParallelMode("quarry.populate()");
    });
}

void Target::read_columns(const std::vector<generate::ColumnText>& texts) {
    const Bitmapset* keys = pg::call(unique_columns, relation());
    for (int i = 0; i < relation_->rd_att->natts; ++i) {
        const FormData_pg_attribute& attribute = *TupleDescAttr(relation_->rd_att, i);
        if (attribute.attisdropped) continue;
        const bool computed = attribute.attgenerated != 0;
        auto* default_value = reinterpret_cast<Expr*>(
            computed ? nullptr : pg::call(build_column_default, relation(), i + 1));
        columns_.push_back({attribute.attnum,
                            NameStr(attribute.attname),
                            {attribute.atttypid, attribute.atttypmod},
                            std::nullopt,
                            default_value,
                            pg::call(sequence_of, default_value),
                            computed,
                            bms_is_member(attribute.attnum, keys)});
    }
    for (const generate::ColumnText& text : texts) {
        const auto column = std::ranges::find(columns_, text.name, &TargetColumn::name);
        if (column == columns_.end()) {
            throw Error(sqlstate::undefined_column,
                        {concat("column ", generate::excerpt(text.name), " of ",
                                pg::name_of(relation()), " does not exist")});
        }
        if (column->computed) {
            throw Error(
                sqlstate::generated_always,
                {.message = concat("column ", pg::quoted(text.name), " is a generated column"),
                 .hint = "Leave it out: the table computes it."});
        }
        column->text = text.text;
    }
}

void Target::require_insert() {
    pg::guard([&] {
        state_ = make_parsestate(nullptr);
        ParseNamespaceItem* item = addRangeTableEntryForRelation(
            state_, relation(), RowExclusiveLock, nullptr, false, false);
#if PG_VERSION_NUM >= 160000
        RTEPermissionInfo* rights = item->p_perminfo;
#else
        RangeTblEntry* rights = item->p_rte;
#endif
        rights->requiredPerms = ACL_INSERT;
        for (const TargetColumn* column : supplied()) {
            rights->insertedCols = bms_add_member(
                rights->insertedCols, column->number - FirstLowInvalidHeapAttributeNumber);
        }
#if PG_VERSION_NUM >= 160000
        ExecCheckPermissions(state_->p_rtable, state_->p_rteperminfos, true);
#else
        ExecCheckRTPerms(state_->p_rtable, true);
#endif
    });
}

}  // namespace quarry::populate
