#include "extension/populate/appending.h"

#include <numeric>

#include "extension/pg/roles.h"
#include "extension/populate/query.h"
#include "extension/shards/aggregate.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <storage/lmgr.h>
#include <utils/acl.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
}

namespace quarry::populate {
namespace {

using generate::Type;

// Sessions that load ranges of one table end in any order, so they read and set it in turn. Their
// lock is on a subobject that nothing else locks.
void move_past(Oid sequence, std::int64_t key) {
    const FormData_pg_sequence options = options_of(sequence);
    const std::string query = "SELECT last_value FROM " + qualified_name(sequence);
    pg::call(LockDatabaseObject, RelationRelationId, sequence, uint16{1}, ExclusiveLock);
    const std::int64_t last = ask(query).value_or(key);
    if (options.seqincrement > 0 ? key >= last : key <= last) {
        pg::call(DirectFunctionCall2Coll, setval_oid, InvalidOid, ObjectIdGetDatum(sequence),
                 Int64GetDatum(std::clamp<int64>(key, options.seqmin, options.seqmax)));
    }
    pg::call(UnlockDatabaseObject, RelationRelationId, sequence, uint16{1}, ExclusiveLock);
}

template <typename Work>
auto as_owner(Oid table, const Work& work) {
    const pg::AsOwner owner(pg::OpenRelation(table)->rd_rel->relowner);
    return work();
}

// The aggregate's value, or one for each part if the table has shards. The caller has checked the
// table's privileges, which cover its parts.
std::vector<std::int64_t> ask_all(Relation table, const shards::Aggregate& aggregate) {
    const auto ask_part = [](Oid part, const std::string& query) {
        return as_owner(part, [&] { return ask(query); });
    };
    if (auto values = shards::by_parts(table, aggregate, ask_part)) return std::move(*values);
    const std::optional<std::int64_t> value = ask(aggregate.query(
        aggregate.column ? aggregate.column->name : "", qualified_name(RelationGetRelid(table))));
    return value ? std::vector{*value} : std::vector<std::int64_t>();
}

}  // namespace

bool may_move(Oid sequence) {
    return pg::call(pg_class_aclmask, sequence, GetUserId(), AclMode{ACL_SELECT | ACL_UPDATE},
                    ACLMASK_ALL) == (ACL_SELECT | ACL_UPDATE);
}

FormData_pg_sequence options_of(Oid sequence) {
    return pg::guard([&] {
        HeapTuple tuple = SearchSysCache1(SEQRELID, ObjectIdGetDatum(sequence));
        if (tuple == nullptr) elog(ERROR, "%s is not a sequence", get_rel_name(sequence));
        const FormData_pg_sequence options = *reinterpret_cast<Form_pg_sequence>(GETSTRUCT(tuple));
        ReleaseSysCache(tuple);
        return options;
    });
}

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

Sequences::Sequences(const Target& target) : target_(target) {
    for (std::size_t position = 0; const TargetColumn& column : target.columns) {
        if (column.supplied()) ++position;
        if (column.sequence == InvalidOid || generate::type_of(column.type.base) != Type::number)
            continue;
        if (column.supplied()) {
            watches_.push_back({position - 1, column.is_integer()});
        } else if (may_move(column.sequence)) {
            const bool descending = options_of(column.sequence).seqincrement < 0;
            if (const auto key = extreme(target, column, Type::number, descending))
                move_past(column.sequence, *key);
        }
    }
}

void Sequences::observe(std::span<const generate::Datums> columns, std::size_t rows) {
    for (Watch& watch : watches_) {
        if (!watch.integer) continue;
        const generate::Datums keys = columns[watch.position];
        for (std::size_t i = 0; i < rows; ++i) {
            if (keys.is_null(i)) continue;
            watch.least = std::min<std::int64_t>(watch.least, DatumGetInt64(keys.values[i]));
            watch.greatest = std::max<std::int64_t>(watch.greatest, DatumGetInt64(keys.values[i]));
        }
    }
}

void Sequences::finish() const {
    for (const Watch& watch : watches_) {
        const TargetColumn& column = *target_.supplied()[watch.position];
        const bool descending = options_of(column.sequence).seqincrement < 0;
        std::optional<std::int64_t> key;
        if (watch.least <= watch.greatest) key = descending ? watch.least : watch.greatest;
        if (!watch.integer) key = extreme(target_, column, Type::number, descending);
        if (!key) continue;
        if (may_move(column.sequence)) {
            move_past(column.sequence, *key);
            continue;
        }
        pg::guard([&] {
            ereport(WARNING, errcode(ERRCODE_WARNING),
                    errmsg("sequence \"%s\" was not moved past the new values of column \"%s\"",
                           get_rel_name(column.sequence), column.name.c_str()),
                    errhint("That needs SELECT and UPDATE on the sequence."));
        });
    }
}

}  // namespace quarry::populate
