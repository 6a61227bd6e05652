#include "extension/populate/shard_aggregate.h"

#include <algorithm>

#include "extension/pg/query.h"
#include "extension/pg/varlena.h"
#include "extension/shards/calls.h"
#include "extension/shards/key_text.h"

namespace quarry::shards {

std::string Aggregate::query(const std::string& name, const std::string& from) const {
    const auto cast = [](Oid type) {
        return concat("::", pg::call(format_type_be_qualified, type));
    };
    return concat("SELECT pg_catalog.", function, "(",
                  column ? pg::identifier(name) + cast(column->type) : "*", ")", cast(result),
                  " FROM ", from);
}

std::optional<std::vector<std::int64_t>> by_parts(Relation table, const Aggregate& aggregate,
                                                  const AskHere& ask_here) {
    if (pg::under_row_security(table)) return std::nullopt;
    std::vector<pg::OpenRelation> others = pg::tables_under(table);
    const std::vector<Shard> shards = take_shards(others);
    const auto is_foreign = [](const pg::OpenRelation& part) {
        return part->rd_rel->relkind == RELKIND_FOREIGN_TABLE;
    };
    if (shards.empty() || std::ranges::any_of(others, is_foreign)) return std::nullopt;

    const std::string name = aggregate.column ? aggregate.column->name : "";
    std::vector<Call> list;
    list.reserve(shards.size());
    for (const Shard& shard : shards) {
        list.push_back(
            {&shard, aggregate.query(aggregate.column ? shard.column(name) : "", shard.source)});
    }
    Calls calls(list);
    std::vector<std::int64_t> values;
    for (const pg::OpenRelation& part : others) {
        const Oid oid = RelationGetRelid(part.get());
        if (const auto value =
                ask_here(oid, aggregate.query(name, "ONLY " + pg::qualified_name(oid))))
            values.push_back(*value);
    }
    KeyText text(aggregate.result);
    for (std::size_t i = 0; i < list.size(); ++i) {
        if (const pg::Value value = calls.next(i))
            values.push_back(
                DatumGetInt64(text.read(std::string(pg::detoasted_bytes(*value))).value_or(0)));
    }
    calls.close();
    return values;
}

}  // namespace quarry::shards
