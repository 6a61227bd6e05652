#include "extension/populate/appending.h"

#include <numeric>

#include "extension/pg/query.h"
#include "extension/pg/roles.h"
#include "extension/populate/shard_aggregate.h"

extern "C" {
#include <access/htup_details.h>
#include <catalog/pg_am_d.h>
#include <catalog/pg_type_d.h>
#include <storage/bufmgr.h>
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

// A table of more pages is not counted for the sake of a few rows.
constexpr BlockNumber kMaxCountedPages = 1000;

// The line pointers that a heap could have up to its last. They only grow as rows are appended.
std::int64_t last_place(Relation table, BlockNumber pages) {
    if (pages == 0) return 0;
    return pg::guard([&] {
        const Buffer buffer = ReadBuffer(table, pages - 1);
        LockBuffer(buffer, BUFFER_LOCK_SHARE);
        const std::int64_t used = PageGetMaxOffsetNumber(BufferGetPage(buffer));
        UnlockReleaseBuffer(buffer);
        return std::int64_t{pages - 1} * MaxHeapTuplesPerPage + used;
    });
}

// Whether rows may be numbered on from a place beyond the count: no key or generator counts on it.
bool may_skip_numbers(const Target& target) {
    const auto counts_rows = [](const generate::Expression& part) {
        return std::ranges::any_of(std::array{"serial", "shuffle", "key", "timeline"},
                                   [&](const char* name) { return is_call(part, name); });
    };
    const auto has_room = [&](std::size_t column) {
        const TargetColumn& own = target.columns[column];
        return own.type.base == UUIDOID || own.type.base == TEXTOID || own.type.length() >= 36 ||
               (own.sequence != InvalidOid && own.type.base == INT8OID);
    };
    return std::ranges::none_of(target.columns,
                                [&](const TargetColumn& column) {
                                    return any_part(column.expression(), counts_rows);
                                }) &&
           std::ranges::none_of(target.helpers,
                                [&](const auto& helper) {
                                    return any_part(generate::parse(helper.text), counts_rows);
                                }) &&
           std::ranges::all_of(target.unique_keys, [&](const UniqueKey& key) {
               return std::ranges::any_of(key.columns, has_room);
           });
}

}  // namespace

// The span of an integer key is the count if the key has no gaps, and its index gives that at once.
std::int64_t rows_before(const Target& target, std::int64_t rows) {
    std::int64_t pages = 0;
    std::int64_t places = 0;
    for (const pg::OpenRelation& leaf : leaves_of(target)) {
        if (leaf->rd_rel->relkind == RELKIND_PARTITIONED_TABLE) continue;
        if (leaf->rd_rel->relam != HEAP_TABLE_AM_OID || leaf->rd_rel->relhassubclass)
            return count_rows(target.oid());
        const BlockNumber own = pg::call(RelationGetNumberOfBlocksInFork, leaf.get(), MAIN_FORKNUM);
        pages += own;
        places += last_place(leaf.get(), own);
    }
    if (pages <= kMaxCountedPages || rows > pages) return count_rows(target.oid());
    const auto refers = [&](const UniqueKey& key) {
        return std::ranges::any_of(target.foreign_keys, [&](const ForeignKey& parent) {
            return contains(parent.columns, key.columns);
        });
    };
    if (std::ranges::any_of(target.unique_keys, refers)) return count_rows(target.oid());
    for (const UniqueKey& key : target.unique_keys) {
        const TargetColumn& column = target.columns[key.columns[0]];
        if (key.columns.size() > 1 || key.partial || !column.is_integer() || !column.not_null)
            continue;
        const auto least = extreme(target, column, Type::number, true);
        const auto greatest = extreme(target, column, Type::number, false);
        if (least && greatest && __int128_t{*greatest} - *least < places)
            return *greatest - *least + 1;
    }
    return may_skip_numbers(target) ? places : count_rows(target.oid());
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

}  // namespace quarry::populate
