#include "extension/populate/appending.h"

#include <numeric>

#include "extension/pg/query.h"
#include "extension/pg/roles.h"
#include "extension/populate/shard_aggregate.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <utils/acl.h>
}

namespace quarry::populate {
namespace {

using generate::Type;

template <typename Work>
auto as_owner(Oid table, const Work& work) {
    const pg::AsOwner owner(pg::OpenRelation(table)->rd_rel->relowner);
    return work();
}

// The aggregate's value, or one for each part if the table has shards. The caller has checked the
// table's privileges, which cover its parts.
std::vector<std::int64_t> ask_all(Relation table, const shards::Aggregate& aggregate) {
    const auto ask_part = [](Oid part, const std::string& query) {
        return as_owner(part, [&] { return pg::ask(query); });
    };
    if (auto values = shards::by_parts(table, aggregate, ask_part)) return std::move(*values);
    const std::optional<std::int64_t> value =
        pg::ask(aggregate.query(aggregate.column ? aggregate.column->name : "",
                                pg::qualified_name(RelationGetRelid(table))));
    return value ? std::vector{*value} : std::vector<std::int64_t>();
}

}  // namespace

// For a caller who may not read the table, its owner counts. Only a stored table is counted so,
// since a view or a foreign table has no public statistics.
std::int64_t count_rows(Oid table) {
    const pg::OpenRelation relation(table);
    const auto count = [&] {
        const auto counts = ask_all(relation.get(), {"count", std::nullopt, INT8OID});
        return std::reduce(counts.begin(), counts.end());
    };
    const char kind = relation->rd_rel->relkind;
    if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) ||
        pg::call(pg_class_aclcheck, table, GetUserId(), AclMode{ACL_SELECT}) == ACLCHECK_OK) {
        return count();
    }
    return as_owner(table, count);
}

std::optional<std::int64_t> extreme(const Target& target, const TargetColumn& column, Type type,
                                    bool least) {
    if (generate::type_of(column.type.base) != type || type == Type::interval ||
        !pg::may_select(target.relation(), std::array{column.number})) {
        return std::nullopt;
    }
    const std::vector<std::int64_t> values =
        ask_all(target.relation(),
                {least ? "min" : "max", pg::Column{column.number, column.type.base, column.name},
                 type == Type::number ? INT8OID : column.type.base});
    if (values.empty()) return std::nullopt;
    return least ? std::ranges::min(values) : std::ranges::max(values);
}

}  // namespace quarry::populate
