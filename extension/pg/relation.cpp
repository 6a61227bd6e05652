#include "extension/pg/relation.h"

#include <algorithm>
#include <vector>

#include "extension/pg/excerpt.h"
#include "extension/pg/heap.h"
#include "extension/pg/roles.h"
#include "extension/pg/vectors.h"

extern "C" {
#include <access/relation.h>
#include <access/sysattr.h>
#include <catalog/objectaddress.h>
#include <catalog/pg_authid.h>
#include <catalog/pg_constraint.h>
#include <catalog/pg_inherits.h>
#include <storage/bufmgr.h>
#include <utils/acl.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/rls.h>
#include <utils/snapmgr.h>
}

namespace quarry::pg {

std::vector<Column> columns_of(Relation relation) { return columns_of(relation->rd_att); }

std::vector<Column> columns_of(TupleDesc row) {
    std::vector<Column> columns;
    for (int i = 0; i < row->natts; ++i) {
        const FormData_pg_attribute& attribute = *TupleDescAttr(row, i);
        if (attribute.attisdropped) continue;
        columns.push_back({attribute.attnum, attribute.atttypid, NameStr(attribute.attname)});
    }
    return columns;
}

std::string listed(std::span<const Column> columns) {
    std::string list;
    for (const Column& column : columns)
        list += (list.empty() ? "" : ", ") + pg::quoted(column.name);
    return list;
}

Column column_at(Relation relation, AttrNumber number) {
    const FormData_pg_attribute& attribute = *TupleDescAttr(relation->rd_att, number - 1);
    return {number, attribute.atttypid, NameStr(attribute.attname)};
}

Column named_column(Relation relation, const std::string& name) {
    if (std::optional<Column> column = find_column(relation, name)) return *column;
    throw Error(sqlstate::undefined_column,
                {concat("column ", excerpt(name), " of ", name_of(relation), " does not exist")});
}

namespace {

constexpr ColumnKind kVectors{
    "vectors", "A vector column has type real[], float8[], numeric[], vector or halfvec.",
    [](Oid type) { return VectorReader::for_type(type).has_value(); }};

void deny(AclResult result, Relation relation) {
    guard([&] {
        aclcheck_error(result, get_relkind_objtype(relation->rd_rel->relkind),
                       RelationGetRelationName(relation));
    });
}

}  // namespace

OpenRelation::OpenRelation(Oid oid) : relation_(call(try_relation_open, oid, AccessShareLock)) {
    if (relation_ == nullptr) {
        throw Error(sqlstate::undefined_table,
                    {concat("relation with OID ", oid, " does not exist")});
    }
}

OpenRelation::~OpenRelation() {
    if (relation_ != nullptr) release([&] { relation_close(relation_, NoLock); });
}

OpenRelation open_table(Oid oid) {
    OpenRelation relation(oid);
    const std::string_view readable = "rpvmf";
    if (readable.find(relation->rd_rel->relkind) == std::string_view::npos) {
        throw Error(
            sqlstate::wrong_object_type,
            {concat(name_of(relation.get()), " is not a table, a view or a foreign table")});
    }
    if (RELATION_IS_OTHER_TEMP(relation.get())) {
        throw Error(sqlstate::feature_not_supported,
                    {"cannot access temporary tables of other sessions"});
    }
    return relation;
}

std::vector<OpenRelation> tables_under(Relation relation) {
    List* all = call(find_all_inheritors, RelationGetRelid(relation), AccessShareLock, nullptr);
    call(list_sort, all, list_oid_cmp);
    std::vector<OpenRelation> tables;
    for (int i = 0; i < list_length(all); ++i) {
        OpenRelation table(list_nth_oid(all, i));
        if (table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE &&
            !RELATION_IS_OTHER_TEMP(table.get())) {
            tables.push_back(std::move(table));
        }
    }
    return tables;
}

std::string quoted(std::string_view name) { return concat('"', name, '"'); }
std::string name_of(Relation relation) { return quoted(RelationGetRelationName(relation)); }

std::optional<Column> find_column(Relation relation, const std::string& name) {
    const std::vector<Column> columns = columns_of(relation);
    const auto found = std::ranges::find(columns, name, &Column::name);
    return found == columns.end() ? std::nullopt : std::optional(*found);
}

Column same_column(Relation table, const Column& named) {
    return {call(get_attnum, RelationGetRelid(table), named.name.c_str()), named.type, named.name};
}

Column vector_column(Relation relation, const ColumnArgument& given) {
    return column_of_kind(relation, given, kVectors);
}

Column column_of_kind(Relation relation, const ColumnArgument& given, const ColumnKind& kind) {
    if (given.name) {
        Column column = named_column(relation, *given.name);
        if (kind.holds(column.type)) return column;
        throw Error(
            sqlstate::datatype_mismatch,
            {.message = concat("column ", pg::quoted(column.name), " of ", name_of(relation),
                               " has type ", call(format_type_be, column.type)),
             .hint = kind.hint});
    }
    std::vector<Column> columns = columns_of(relation);
    std::erase_if(columns, [&](const Column& column) { return !kind.holds(column.type); });
    if (columns.size() == 1) return columns.front();
    if (columns.empty()) {
        throw Error(sqlstate::undefined_column,
                    {.message = concat(name_of(relation), " has no column of ", kind.plural),
                     .hint = kind.hint});
    }
    throw Error(sqlstate::ambiguous_column, {concat(name_of(relation), " has several columns of ",
                                                    kind.plural, ": ", listed(columns)),
                                             "", concat("Name one with ", given.argument, ".")});
}

std::optional<Column> default_key(Relation relation) {
    int member = 0;
    const bool single = guard([&] {
        Oid constraint = InvalidOid;
        return bms_get_singleton_member(
            get_primary_key_attnos(RelationGetRelid(relation), true, &constraint), &member);
    });
    if (!single) return find_column(relation, "id");
    const int number = member + FirstLowInvalidHeapAttributeNumber;
    return find_column(relation, NameStr(TupleDescAttr(relation->rd_att, number - 1)->attname));
}

Column key_column(Relation relation, const ColumnArgument& given) {
    if (given.name) return named_column(relation, *given.name);
    if (std::optional<Column> key = default_key(relation)) return *key;
    throw Error(
        sqlstate::undefined_column,
        {concat(name_of(relation), " has no one-column primary key and no column named \"id\""),
         concat("Its columns are ", listed(columns_of(relation)), "."),
         concat("Name the column to return with ", given.argument, ".")});
}

bool may_select(Relation relation, std::span<const AttrNumber> columns, Oid role) {
    const Oid oid = RelationGetRelid(relation);
    if (call(pg_class_aclcheck, oid, role, ACL_SELECT) == ACLCHECK_OK) return true;
    return std::ranges::all_of(columns, [&](AttrNumber column) {
        const AclResult result =
            column == 0 ? call(pg_attribute_aclcheck_all, oid, role, ACL_SELECT, ACLMASK_ALL)
                        : call(pg_attribute_aclcheck, oid, column, role, ACL_SELECT);
        return result == ACLCHECK_OK;
    });
}

void require_select(Relation relation, std::span<const AttrNumber> columns) {
    require_schema_of(relation);
    if (!may_select(relation, columns)) deny(ACLCHECK_NO_PRIV, relation);
}

void require_owner(Relation relation) {
    if (!call(has_privs_of_role, GetUserId(), relation->rd_rel->relowner)) {
        deny(ACLCHECK_NOT_OWNER, relation);
    }
}

bool under_row_security(Relation relation) {
    return call(check_enable_rls, RelationGetRelid(relation), InvalidOid, true) == RLS_ENABLED;
}

bool may_read_all_stats() { return call(has_privs_of_role, GetUserId(), ROLE_PG_READ_ALL_STATS); }

std::uint64_t size_of(Relation table) {
    const std::uint64_t own =
        std::uint64_t{call(RelationGetNumberOfBlocksInFork, table, MAIN_FORKNUM)} * BLCKSZ;
    const Oid toast = table->rd_rel->reltoastrelid;
    return OidIsValid(toast) ? own + size_of(OpenRelation(toast).get()) : own;
}

std::string text_of(Datum value, Oid type) {
    return guard([&] {
        Oid output = InvalidOid;
        bool is_varlena = false;
        getTypeOutputInfo(type, &output, &is_varlena);
        return OidOutputFunctionCall(output, value);
    });
}

std::string describe_row(Relation relation, const Column& key, Value value) {
    const std::string shown = value ? text_of(*value, key.type) : "null";
    return concat("Row (", key.name, ")=(", clipped(shown), ") of ", name_of(relation), ".");
}

std::string describe_row(Relation table, ItemPointerData tid) {
    const std::optional<Column> key = default_key(table);
    if (key && may_select(table, std::span(&key->number, 1)) && !under_row_security(table)) {
        HeapFetcher heap(table);
        if (heap.fetch(tid, SnapshotAny)) return describe_row(table, *key, heap.value(key->number));
    }
    return concat("Row (ctid)=((", ItemPointerGetBlockNumber(&tid), ",",
                  ItemPointerGetOffsetNumber(&tid), ")) of ", name_of(table), ".");
}

}  // namespace quarry::pg
