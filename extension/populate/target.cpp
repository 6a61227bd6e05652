#include "extension/populate/target.h"

#include <numeric>

#include "extension/pg/nodes.h"
#include "extension/pg/roles.h"

extern "C" {
#include <access/genam.h>
#include <access/htup_details.h>
#include <access/sysattr.h>
#include <access/xact.h>
#include <catalog/pg_type.h>
#include <executor/executor.h>
#include <nodes/nodeFuncs.h>
#include <optimizer/optimizer.h>
#include <parser/parse_relation.h>
#include <rewrite/rewriteHandler.h>
#include <storage/lmgr.h>
#include <tcop/utility.h>
#include <utils/acl.h>
#include <utils/fmgroids.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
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

bool is_temporal([[maybe_unused]] const FormData_pg_constraint& constraint) {
#if PG_VERSION_NUM >= 180000
    return constraint.conperiod;
#else
    return false;
#endif
}

std::string column_name(Oid table, AttrNumber number) {
    return pg::call(get_attname, table, number, false);
}

}  // namespace

FormData_pg_constraint constraint_row(Oid oid) {
    return pg::guard([&] {
        HeapTuple tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(oid));
        if (tuple == nullptr) elog(ERROR, "cache lookup failed for constraint %u", oid);
        const FormData_pg_constraint row = *reinterpret_cast<Form_pg_constraint>(GETSTRUCT(tuple));
        ReleaseSysCache(tuple);
        return row;
    });
}

generate::Expression TargetColumn::expression() const {
    return generate::for_column(name, [&] { return generate::parse(text.value_or("NULL")); });
}

NullableDatum TargetColumn::evaluate_default() const {
    NullableDatum result{0, true};
    if (default_value == nullptr) return result;
    pg::guard([&] {
        result.value = ExecEvalExpr(ExecInitExpr(expression_planner(default_value), nullptr),
                                    CreateStandaloneExprContext(), &result.isnull);
    });
    return result;
}

Target::Target(Oid oid, Access access)
    : relation_(pg::open_table(access == Access::write ? locked(oid) : oid)) {
    read_columns();
    read_indexes(relation());
    read_foreign_keys(relation());
    if (partitioned()) {
        for (const pg::OpenRelation& leaf : leaves_of(*this)) {
            read_indexes(leaf.get());
            read_foreign_keys(leaf.get());
            read_checks(leaf.get());
        }
    }
    std::ranges::stable_sort(unique_keys, {},
                             [](const UniqueKey& key) { return key.columns.size(); });
    std::ranges::stable_sort(foreign_keys, {}, &ForeignKey::name);
}

void Target::read_columns() {
    for (const pg::Column& column : pg::columns_of(relation())) {
        const FormData_pg_attribute& attribute =
            *TupleDescAttr(relation_->rd_att, column.number - 1);
        const bool computed = attribute.attgenerated != 0;
        auto* default_value = reinterpret_cast<Expr*>(
            computed ? nullptr : pg::call(build_column_default, relation(), int{column.number}));
        bool not_null = attribute.attnotnull;
        pg::guard([&] {
            for (Oid type = column.type; get_typtype(type) == TYPTYPE_DOMAIN;) {
                HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
                not_null |= reinterpret_cast<Form_pg_type>(GETSTRUCT(tuple))->typnotnull;
                type = reinterpret_cast<Form_pg_type>(GETSTRUCT(tuple))->typbasetype;
                ReleaseSysCache(tuple);
            }
        });
        columns.push_back({column.number,
                           column.name,
                           {column.type, attribute.atttypmod},
                           default_value,
                           pg::call(sequence_of, default_value),
                           computed,
                           not_null});
    }
}

// Rows of a temporal key cannot overlap if its other columns differ.
void Target::read_indexes(Relation table) {
    const List* indexes = pg::call(RelationGetIndexList, table);
    for (int i = 0; i < list_length(indexes); ++i) {
        const pg::OpenRelation index(list_nth_oid(indexes, i));
        const FormData_pg_index& form = *index->rd_index;
        if (!form.indisunique && !form.indisexclusion) continue;
        Columns own = columns_in(pg::call(RelationGetIndexExpressions, index.get()), table);
        for (int key = 0; key < form.indnkeyatts - (form.indisunique && form.indisexclusion);
             ++key) {
            if (form.indkey.values[key] <= 0) continue;
            own.push_back(position(column_name(RelationGetRelid(table), form.indkey.values[key])));
        }
        for (const std::size_t column : Columns(own)) {
            if (!columns[column].computed) continue;
            std::erase(own, column);
            const Node* formula =
                pg::call(build_column_default, relation(), int{columns[column].number});
            for (const std::size_t input : columns_in(formula, relation())) own.push_back(input);
        }
        sort_distinct(own);
        constrained.emplace(RelationGetRelationName(index.get()), own);
        const Columns picking = columns_in(pg::call(RelationGetIndexPredicate, index.get()), table);
        std::ranges::copy(picking, std::back_inserter(predicated));
        if (!form.indisunique) {
            read_exclusion(index.get(), table);
        } else if (!own.empty()) {
            add_unique_key({RelationGetRelationName(index.get()), own, !picking.empty()});
        }
    }
}

void Target::add_unique_key(UniqueKey key) {
    for (const std::size_t column : key.columns) columns[column].key = true;
    const auto same = std::ranges::find(unique_keys, key.columns, &UniqueKey::columns);
    if (same == unique_keys.end()) {
        unique_keys.push_back(std::move(key));
    } else if (same->partial && !key.partial) {
        *same = std::move(key);
    }
}

// Leaving out the parts with other operators only makes the key stricter.
void Target::read_exclusion(Relation index, Relation table) {
    Oid* operators = nullptr;
    Oid* functions = nullptr;
    uint16* strategies = nullptr;
    pg::guard([&] { RelationGetExclusionInfo(index, &operators, &functions, &strategies); });
    const List* expressions = pg::call(RelationGetIndexExpressions, index);
    UniqueKey key{RelationGetRelationName(index), {}};
    for (int part = 0, computed = 0; part < index->rd_index->indnkeyatts; ++part) {
        const AttrNumber number = index->rd_index->indkey.values[part];
        Node* expression = number == 0 ? pg::as<Node>(list_nth(expressions, computed++)) : nullptr;
        Columns own;
        if (number > 0) own.push_back(position(column_name(RelationGetRelid(table), number)));
        const std::string_view symbol = pg::call(get_opname, operators[part]);
        if (symbol == "=")
            std::ranges::copy(number > 0 ? own : columns_in(expression, table),
                              std::back_inserter(key.columns));
        if (symbol != "&&" || !key.period.empty()) continue;
        if (number > 0 && columns[own[0]].computed)
            expression = pg::call(build_column_default, table, int{number});
        if (expression != nullptr && IsA(expression, FuncExpr)) {
            own.clear();
            for (const Node* end : pg::items<Node>(pg::as<FuncExpr>(expression)->args))
                std::ranges::copy(columns_in(end, table), std::back_inserter(own));
        }
        const Oid type =
            expression != nullptr ? pg::call(exprType, expression) : columns[own[0]].type.base;
        if (pg::call(type_is_range, type) && own.size() == (expression != nullptr ? 2 : 1))
            key.period = own;
    }
    if (!key.period.empty()) key.columns.push_back(key.period[0]);
    sort_distinct(key.columns);
    key.partial = key.period.empty();
    if (!key.columns.empty()) add_unique_key(std::move(key));
}

// A key to a partitioned table has a constraint for each of its partitions too.
void Target::read_foreign_keys(Relation table) {
    const auto* keys = static_cast<const List*>(
        pg::guard([&] { return copyObjectImpl(RelationGetFKeyList(table)); }));
    for (int i = 0; i < list_length(keys); ++i) {
        const auto& found = *static_cast<const ForeignKeyCacheInfo*>(list_nth(keys, i));
        const FormData_pg_constraint row = constraint_row(found.conoid);
        if (row.conparentid != InvalidOid &&
            constraint_row(row.conparentid).conrelid == row.conrelid)
            continue;
        ForeignKey key{.name = NameStr(row.conname),
                       .constraint = row.oid,
                       .parent = row.confrelid,
                       .columns = {},
                       .parent_columns = {},
                       .operators = {found.conpfeqop, found.conpfeqop + found.nkeys},
                       .match_full = row.confmatchtype == FKCONSTR_MATCH_FULL,
                       .deferrable = row.condeferrable,
                       .checkable = table == relation() && row.convalidated && !is_temporal(row),
                       .closing = row.confrelid == oid()};
        for (int place = 0; place < found.nkeys; ++place) {
            key.columns.push_back(position(column_name(found.conrelid, found.conkey[place])));
            key.parent_columns.push_back(column_name(found.confrelid, found.confkey[place]));
            if (key.closing) columns[position(key.parent_columns.back())].awaited = true;
        }
        const auto same = [&](const ForeignKey& other) {
            return other.parent == key.parent && other.columns == key.columns &&
                   other.parent_columns == key.parent_columns;
        };
        if (std::ranges::none_of(foreign_keys, same)) foreign_keys.push_back(std::move(key));
    }
}

void Target::read_checks(Relation partition) {
    const TupleConstr* rules = partition->rd_att->constr;
    if (rules == nullptr) return;
    for (const ConstrCheck& check : std::span(rules->check, rules->num_check)) {
        if (!constrained.contains(check.ccname))
            constrained.emplace(check.ccname,
                                columns_in(pg::call(stringToNode, check.ccbin), partition));
    }
}

std::size_t Target::position(const std::string& name) const {
    auto found = std::ranges::find(columns, name, &TargetColumn::name);
    if (found == columns.end())
        found = std::ranges::find(columns, pg::named_column(relation(), name).number,
                                  &TargetColumn::number);
    return found - columns.begin();
}

Columns Target::columns_in(const void* expression, Relation table) const {
    Bitmapset* numbers = nullptr;
    pg::call(pull_varattnos, static_cast<Node*>(const_cast<void*>(expression)), Index{1}, &numbers);
    Columns found;
    for (int member = -1; (member = bms_next_member(numbers, member)) >= 0;) {
        const auto number = static_cast<AttrNumber>(member + FirstLowInvalidHeapAttributeNumber);
        if (number > 0) found.push_back(position(column_name(RelationGetRelid(table), number)));
    }
    return found;
}

bool Target::in_foreign_key(std::size_t column) const {
    return std::ranges::any_of(
        foreign_keys, [&](const ForeignKey& key) { return contains(key.columns, column); });
}

const ForeignKey& Target::foreign_key_of(const std::string& column) const {
    const std::size_t own = position(column);
    const ForeignKey* narrowest = nullptr;
    for (const ForeignKey& key : foreign_keys) {
        if (contains(key.columns, own) &&
            (narrowest == nullptr || key.columns.size() < narrowest->columns.size()))
            narrowest = &key;
    }
    if (narrowest != nullptr) return *narrowest;
    throw generate::invalid(concat(pg::quoted(column), " is in no foreign key"),
                            "Give it the generator reference(parent => 'table').");
}

bool Target::forbids_null(const Columns& some) const {
    return std::ranges::any_of(some, [&](std::size_t column) { return columns[column].not_null; });
}

bool Target::may_insert(const TargetColumn& column) const {
    return pg::call(pg_class_aclcheck, oid(), GetUserId(), AclMode{ACL_INSERT}) == ACLCHECK_OK ||
           pg::call(pg_attribute_aclcheck, oid(), column.number, GetUserId(),
                    AclMode{ACL_INSERT}) == ACLCHECK_OK;
}

Columns Target::all_columns() const {
    Columns all(columns.size());
    std::iota(all.begin(), all.end(), 0);
    return all;
}

std::vector<const TargetColumn*> Target::supplied() const {
    std::vector<const TargetColumn*> found;
    for (const TargetColumn& column : columns) {
        if (column.supplied()) found.push_back(&column);
    }
    return found;
}

std::size_t Target::place_of(const TargetColumn& column) const {
    return static_cast<std::size_t>(
        std::count_if(columns.data(), &column, std::mem_fn(&TargetColumn::supplied)));
}

ParseState* Target::require_insert() const {
    pg::require_schema_of(relation());
    if (relation_->rd_rel->relkind == RELKIND_MATVIEW) {
        throw Error(sqlstate::wrong_object_type,
                    {concat("cannot populate materialized view ", pg::name_of(relation()))});
    }
    std::vector<const TargetColumn*> inserted;
    for (const TargetColumn& column : columns) {
        if (column.supplied() || (!column.computed && column.default_value == nullptr))
            inserted.push_back(&column);
    }
    ParseState* checked = pg::guard([&] {
        ParseState* state = make_parsestate(nullptr);
        ParseNamespaceItem* item = addRangeTableEntryForRelation(
            state, relation(), RowExclusiveLock, nullptr, false, false);
#if PG_VERSION_NUM >= 160000
        RTEPermissionInfo* rights = item->p_perminfo;
#else
        RangeTblEntry* rights = item->p_rte;
#endif
        rights->requiredPerms = ACL_INSERT;
        for (const TargetColumn* column : inserted) {
            rights->insertedCols = bms_add_member(
                rights->insertedCols, column->number - FirstLowInvalidHeapAttributeNumber);
        }
#if PG_VERSION_NUM >= 160000
        ExecCheckPermissions(state->p_rtable, state->p_rteperminfos, true);
#else
        ExecCheckRTPerms(state->p_rtable, true);
#endif
        return state;
    });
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
    return checked;
}

std::vector<pg::OpenRelation> leaves_of(const Target& target) {
    if (target.partitioned()) return pg::tables_under(target.relation());
    std::vector<pg::OpenRelation> itself;
    itself.emplace_back(target.oid());
    return itself;
}

}  // namespace quarry::populate
