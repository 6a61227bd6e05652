#include "extension/cognitive/grants.h"

#include "extension/pg/query.h"
#include "extension/pg/relation.h"
#include "extension/pg/roles.h"

extern "C" {
#include <optimizer/optimizer.h>
#include <rewrite/rewriteHandler.h>
#include <utils/acl.h>
#include <utils/array.h>
#include <utils/builtins.h>
#include <utils/rls.h>
#include <utils/syscache.h>
}

namespace quarry::cognitive {
namespace {

// To check_enable_rls, the number of PUBLIC means the current user.
bool is_under_row_security(Relation relation, Oid role) {
    return role == ACL_ID_PUBLIC
               ? relation->rd_rel->relrowsecurity
               : pg::call(check_enable_rls, RelationGetRelid(relation), role, true) == RLS_ENABLED;
}

// Whether a role that may select from the relation is sure to get the rows that anyone gets. A
// foreign table answers by the user's mapping, and a view may ask who is reading.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the views, and checked
bool shows_all_rows(Oid oid, Oid role) {
    pg::call(check_stack_depth);
    const pg::OpenRelation relation(oid);
    if (is_under_row_security(relation.get(), role)) return false;
    if (relation->rd_rel->relkind != RELKIND_VIEW) {
        return std::ranges::none_of(pg::tables_under(relation.get()),
                                    [](const pg::OpenRelation& table) {
                                        return table->rd_rel->relkind == RELKIND_FOREIGN_TABLE;
                                    });
    }
    List* read = NIL;
    const bool varies = pg::guard([&] {
        auto* query = static_cast<Node*>(copyObjectImpl(get_view_query(relation.get())));
        List* functions = NIL;
        bool has_policies = false;
        extract_query_dependencies(query, &read, &functions, &has_policies);
        return contain_mutable_functions(query);
    });
    const bool as_reader = RelationHasSecurityInvoker(relation.get());
    for (int i = 0; !varies && i < list_length(read); ++i) {
        const Oid other = list_nth_oid(read, i);
        if (other == oid) continue;
        if (as_reader &&
            pg::call(pg_class_aclcheck, other, role, AclMode{ACL_SELECT}) != ACLCHECK_OK)
            return false;
        if (!shows_all_rows(other, role)) return false;
    }
    return !varies;
}

bool may_read(const SourceColumns& source, Oid role) {
    if (role != ACL_ID_PUBLIC && pg::call(superuser_arg, role)) return true;
    const pg::OpenRelation relation(source.relation);
    return pg::may_use_schema(RelationGetNamespace(relation.get()), role) &&
           pg::may_select(relation.get(), source.columns, role) &&
           shows_all_rows(source.relation, role);
}

// As GRANT would name them.
std::vector<std::string> grantees_without_access(Oid model,
                                                 std::span<const SourceColumns> sources) {
    const Oid owner = pg::OpenRelation(model)->rd_rel->relowner;
    const Acl* grants = pg::guard([&] {
        HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(model));
        bool none = false;
        const Datum value = SysCacheGetAttr(RELOID, tuple, Anum_pg_class_relacl, &none);
        const Acl* copy = none ? nullptr : DatumGetAclPCopy(value);
        ReleaseSysCache(tuple);
        return copy;
    });
    std::vector<std::string> names;
    if (grants == nullptr) return names;
    for (const AclItem& grant : std::span(ACL_DAT(grants), ACL_NUM(grants))) {
        const Oid role = grant.ai_grantee;
        if (role == owner || std::ranges::all_of(sources, [&](const SourceColumns& source) {
                return may_read(source, role);
            })) {
            continue;
        }
        const std::string name = role == ACL_ID_PUBLIC ? "PUBLIC" : pg::guard([&] {
            return quote_identifier(GetUserNameFromId(role, false));
        });
        if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
    return names;
}

}  // namespace

void review_grants(Oid model, std::span<const SourceColumns> sources, bool is_new) {
    const std::string roles = pg::joined(grantees_without_access(model, sources));
    if (roles.empty()) return;
    const std::string sql_name = pg::qualified_name(model);
    if (is_new) pg::run_query(concat("REVOKE ALL ON ", sql_name, " FROM ", roles));
    const std::string hint = concat(
        "The model holds its sources' values. ",
        is_new
            ? concat("To share them, run GRANT SELECT ON ", sql_name, " TO ", roles, ".")
            : concat("To keep them private, run REVOKE ALL ON ", sql_name, " FROM ", roles, "."));
    pg::notice(concat("model ", pg::quoted(pg::call(get_rel_name, model)),
                      is_new ? " is not granted to " : " stays granted to ", roles,
                      ", who may not be able to read all that it is made from"),
               hint.c_str());
}

}  // namespace quarry::cognitive
