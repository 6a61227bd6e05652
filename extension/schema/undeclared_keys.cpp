#include "extension/schema/undeclared_keys.h"

#include "extension/populate/default_generator.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <utils/lsyscache.h>
}

namespace quarry::schema {

// Beside a column such as owner_type, it may refer to any table.
Oid likely_parent(const populate::Target& child, const populate::TargetColumn& column) {
    const std::string name = populate::snake_case(column.name);
    if (!name.ends_with("_id") || name.size() < 4 || column.sequence != InvalidOid)
        return InvalidOid;
    const std::string thing = name.substr(0, name.size() - 3);
    const auto tells_type = [&](const populate::TargetColumn& other) {
        return populate::snake_case(other.name) == thing + "_type";
    };
    if (std::ranges::any_of(child.columns, tells_type)) return InvalidOid;
    // As in "User" for userId.
    std::string capital = column.name.substr(0, column.name.size() - 2);
    capital[0] = static_cast<char>(pg_ascii_toupper(capital[0]));
    for (const std::string& table :
         {thing + 's', thing, thing + "es", thing.substr(0, thing.size() - 1) + "ies", capital,
          capital + 's'}) {
        const Oid oid =
            table.size() < NAMEDATALEN
                ? pg::call(get_relname_relid, table.c_str(), RelationGetNamespace(child.relation()))
                : InvalidOid;
        const char kind = pg::call(get_rel_relkind, oid);
        if (oid == child.oid() || (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE))
            continue;
        const pg::OpenRelation parent(oid);
        const std::optional<pg::Column> key = pg::default_key(parent.get());
        if (!key || (key->name != "id" && key->name != column.name) ||
            !pg::may_select(parent.get(), std::array{key->number}))
            continue;
        const generate::ColumnType type(key->type,
                                        TupleDescAttr(parent->rd_att, key->number - 1)->atttypmod);
        const bool fits =
            pg::is_integer(type.base)
                ? column.is_integer() && (column.type.base != INT2OID || type.base == INT2OID)
                : type.base == column.type.base &&
                      column.type.length().value_or(INT32_MAX) >= type.length().value_or(INT32_MAX);
        if (fits) return oid;
    }
    return InvalidOid;
}

}  // namespace quarry::schema
