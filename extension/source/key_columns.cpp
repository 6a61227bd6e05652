#include "extension/source/key_columns.h"

#include <map>
#include <set>

#include "extension/pg/nodes.h"

extern "C" {
#include <access/genam.h>
#include <catalog/pg_constraint.h>
#include <parser/parsetree.h>
#include <rewrite/prs2lock.h>
}

namespace quarry::source {
namespace {

struct Origin {
    Oid table;
    AttrNumber column;
};

// The parser has marked each plain column of a view with the one that it comes from.
// Views can be defined in a circle, which the rewriter refuses later.
Origin origin_of(Relation relation, AttrNumber column, int levels = 100) {
    if (levels == 0) return {RelationGetRelid(relation), column};
    for (int i = 0; relation->rd_rules != nullptr && i < relation->rd_rules->numLocks; ++i) {
        const RewriteRule& rule = *relation->rd_rules->rules[i];
        if (rule.event != CMD_SELECT) continue;
        const TargetEntry* entry =
            get_tle_by_resno(linitial_node(Query, rule.actions)->targetList, column);
        if (entry == nullptr || !OidIsValid(entry->resorigtbl) || entry->resorigcol <= 0) break;
        const Origin origin{entry->resorigtbl, entry->resorigcol};
        return origin_of(pg::OpenRelation(origin.table).get(), origin.column, levels - 1);
    }
    return {RelationGetRelid(relation), column};
}

std::set<AttrNumber> primary_key_of(Oid table) {
    Oid constraint = InvalidOid;
    const Bitmapset* key = pg::call(get_primary_key_attnos, table, true, &constraint);
    std::set<AttrNumber> columns;
    for (int member = -1; (member = bms_next_member(key, member)) >= 0;)
        columns.insert(static_cast<AttrNumber>(member + FirstLowInvalidHeapAttributeNumber));
    return columns;
}

bool is_constrained(const Origin& origin) {
    const pg::OpenRelation table(origin.table);
    const List* references = pg::call(RelationGetFKeyList, table.get());
    for (const ForeignKeyCacheInfo* key : pg::items<ForeignKeyCacheInfo>(references)) {
        if (key->nkeys == 1 && key->conkey[0] == origin.column) return true;
    }
    const List* indexes = pg::call(RelationGetIndexList, table.get());
    for (int i = 0; i < list_length(indexes); ++i) {
        const pg::OpenRelation index(list_nth_oid(indexes, i));
        const FormData_pg_index& form = *index->rd_index;
        if (form.indisunique && form.indnkeyatts == 1 && form.indkey.values[0] == origin.column)
            return true;
    }
    return false;
}

// id, customer_id, "Customer ID", customerId or CustomerID, but not paid.
bool has_identifier_name(std::string_view name) {
    if (name.size() < 2 ||
        pg_strcasecmp(std::string(name.substr(name.size() - 2)).c_str(), "id") != 0)
        return false;
    const char before = name.size() == 2 ? '_' : name[name.size() - 3];
    return before == '_' || before == ' ' ||
           (before >= 'a' && before <= 'z' && name[name.size() - 2] == 'I');
}

}  // namespace

std::vector<pg::Column> key_columns(Relation relation) {
    const std::vector<pg::Column> columns = pg::columns_of(relation);
    std::vector<Origin> origins;
    std::map<Oid, std::set<AttrNumber>> present;
    for (const pg::Column& column : columns) {
        const Origin& origin = origins.emplace_back(origin_of(relation, column.number));
        present[origin.table].insert(origin.column);
    }
    for (auto& [table, numbers] : present) {
        std::set<AttrNumber> key = primary_key_of(table);
        if (!std::ranges::includes(numbers, key)) key.clear();
        numbers = std::move(key);
    }
    std::vector<pg::Column> keys;
    for (std::size_t i = 0; i < columns.size(); ++i) {
        if (present[origins[i].table].contains(origins[i].column)) keys.push_back(columns[i]);
    }
    if (!keys.empty()) return keys;
    if (std::optional<pg::Column> id = pg::find_column(relation, "id")) keys.push_back(*id);
    return keys;
}

// A view's column named id comes before a key that is traced.
std::optional<pg::Column> row_key(Relation relation) {
    if (std::optional<pg::Column> own = pg::default_key(relation)) return own;
    const std::vector<pg::Column> keys = key_columns(relation);
    return keys.size() == 1 ? std::optional(keys.front()) : std::nullopt;
}

bool looks_like_identifier(Relation relation, const pg::Column& column) {
    return has_identifier_name(column.name) || is_constrained(origin_of(relation, column.number));
}

}  // namespace quarry::source
