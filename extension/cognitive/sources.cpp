#include "extension/cognitive/sources.h"

#include <map>
#include <set>

#include "extension/cognitive/sql.h"
#include "extension/source/key_columns.h"

extern "C" {
#include <utils/lsyscache.h>
}

namespace quarry::cognitive {
namespace {

using Place = std::pair<Oid, AttrNumber>;

// What each column refers to. Of several foreign keys, one to a source counts, and then the oldest:
// those to the partitions of a table come after that to the table.
std::map<Place, Place> foreign_keys(std::span<const SourceTable> tables) {
    const auto rank = [&](const ForeignKeyCacheInfo& key) {
        const bool outside = std::ranges::none_of(tables, [&](const SourceTable& table) {
            return RelationGetRelid(table.source.relation()) == key.confrelid;
        });
        return std::tuple(outside, key.nkeys, key.conoid);
    };
    std::map<Place, Place> targets;
    for (const SourceTable& table : tables) {
        const List* list = pg::call(RelationGetFKeyList, table.source.relation());
        std::vector<ForeignKeyCacheInfo> keys;
        keys.reserve(list_length(list));
        for (int i = 0; i < list_length(list); ++i) {
            keys.push_back(*static_cast<const ForeignKeyCacheInfo*>(list_nth(list, i)));
        }
        std::ranges::sort(keys, {}, rank);
        for (const ForeignKeyCacheInfo& key : keys) {
            for (int i = 0; i < key.nkeys; ++i) {
                targets.try_emplace({key.conrelid, key.conkey[i]}, key.confrelid, key.confkey[i]);
            }
        }
    }
    return targets;
}

// A key may itself refer to another. Of keys that do so in a circle, the least stands for all.
Place final_target(const std::map<Place, Place>& targets, Place place) {
    std::vector<Place> path{place};
    while (targets.contains(path.back())) {
        const Place next = targets.at(path.back());
        const auto again = std::ranges::find(path, next);
        if (again != path.end()) return *std::min_element(again, path.end());
        path.push_back(next);
    }
    return path.back();
}

// Tables go by their names, and by their schemas' too where those do not tell them apart.
class Namer {
public:
    explicit Namer(bool qualified) : qualified_(qualified) {}

    void add(Oid table) { namesakes_[pg::call(get_rel_name, table)].insert(table); }

    Origin origin(Place place) const {
        Origin origin{"", pg::call(get_attname, place.first, place.second, false)};
        if (!qualified_) return origin;
        const std::string name = pg::call(get_rel_name, place.first);
        origin.table = quoted_if(name, ".");
        if (namesakes_.at(name).size() == 1) return origin;
        const char* schema =
            pg::call(get_namespace_name_or_temp, pg::call(get_rel_namespace, place.first));
        origin.table.insert(0, quoted_if(schema, ".") + '.');
        return origin;
    }

private:
    bool qualified_;
    std::map<std::string, std::set<Oid>> namesakes_;
};

bool lists(const source::ColumnNames& names, const std::string& name) {
    return names && std::ranges::count(*names, name) > 0;
}

// A model reveals its key, so one that is only traced through a view is not added to `columns`.
std::optional<pg::Column> key_for(Relation relation, const SourceArguments& arguments,
                                  const Namer& namer) {
    if (arguments.key_column) return pg::named_column(relation, *arguments.key_column);
    std::optional<pg::Column> key = source::row_key(relation);
    if (!key || pg::default_key(relation)) return key;
    const std::string name = namer.origin({RelationGetRelid(relation), key->number}).name();
    const bool wanted = !arguments.columns || lists(arguments.columns, name);
    return wanted && !lists(arguments.text_columns, name) ? key : std::nullopt;
}

}  // namespace

Sources::Sources(const SourceArguments& arguments) : bins_(arguments.bins) {
    Namer namer(arguments.qualified);
    for (const Oid oid : std::set(arguments.tables.begin(), arguments.tables.end())) {
        tables_.push_back({source::Source(oid)});
        namer.add(oid);
    }
    const std::map<Place, Place> targets = foreign_keys(tables_);
    std::set<Place> linked;
    for (const auto& [from, to] : targets) {
        linked.insert({from, to});
        namer.add(to.first);
    }

    struct Planned {
        ModelColumn column;
        bool settled = true;
    };
    std::map<std::string, Planned> planned;
    std::vector<std::pair<std::string, std::string>> fed;  // by each field, and by its NULL
    std::set<std::string> all_names;
    for (SourceTable& table : tables_) {
        Relation relation = table.source.relation();
        const std::optional<pg::Column> key = key_for(relation, arguments, namer);
        const std::vector<pg::Column> keys = source::key_columns(relation);
        for (const pg::Column& column : pg::columns_of(relation)) {
            const Place place{RelationGetRelid(relation), column.number};
            Origin origin = namer.origin(place);
            table.name = origin.table;
            origin.key = key && key->number == column.number;
            const std::string own = *all_names.insert(origin.name()).first;
            const bool names_rows = origin.key || linked.contains(place);
            const bool words = lists(arguments.text_columns, own);
            const bool needed = origin.key || words || (arguments.qualified && names_rows);
            if (arguments.columns && !needed && !lists(arguments.columns, own)) continue;
            if (words && names_rows) {
                throw Error(
                    sqlstate::invalid_parameter_value,
                    {.message = concat("column ", pg::quoted(column.name), " of ",
                                       pg::name_of(relation), " is a key, and so cannot be text"),
                     .hint = "Leave it out of text_columns."});
            }

            const std::string target =
                arguments.qualified ? namer.origin(final_target(targets, place)).name() : own;
            const ValueReader reader(column.type, names_rows);
            const Kind kind = words ? Kind::words : reader.kind();
            // An array of integers holds ids, as a basket does.
            const bool holds_ids =
                reader.is_integer() &&
                (reader.is_array() ||
                 std::ranges::count(keys, column.number, &pg::Column::number) > 0 ||
                 source::looks_like_identifier(relation, column));
            const bool may_have_bins = is_ordered(kind) && !holds_ids;
            const bool may_be_text =
                !arguments.text_columns && reader.is_string() && !reader.is_array();
            planned.try_emplace(own, Planned{{own, kind}});
            Planned& plan = planned.try_emplace(target, Planned{{target, kind}}).first->second;
            if (target == own) plan.column.kind = kind;
            plan.column.origins.push_back(origin);
            plan.settled = names_rows || !(may_have_bins || may_be_text);
            plan.column.measured = !names_rows && may_have_bins;
            if (origin.key) table.key = table.fields.size();
            table.attributes.push_back(column.number);
            table.fields.push_back({reader, 0, 0});
            fed.emplace_back(target, own);
        }
    }

    for (const source::ColumnNames& names : {arguments.columns, arguments.text_columns}) {
        for (const std::string& name : names.value_or(std::vector<std::string>())) {
            if (all_names.contains(name)) continue;
            if (!arguments.qualified) pg::named_column(tables_.front().source.relation(), name);
            throw Error(sqlstate::undefined_column,
                        {.message = concat("no source has a column ", pg::excerpt(name)),
                         .hint = "Write each as table.column."});
        }
    }
    for (auto& [name, plan] : planned) {
        std::ranges::sort(plan.column.origins, {}, &Origin::name);
        columns_.push_back(std::move(plan.column));
        settled_.push_back(plan.settled);
    }
    const auto number_of = [&](const std::string& name) {
        return static_cast<std::uint32_t>(
            std::ranges::lower_bound(columns_, name, {}, &ModelColumn::name) - columns_.begin());
    };
    for (std::size_t i = 0; SourceTable & table : tables_) {
        table.source.select(table.attributes);
        for (Field& field : table.fields) {
            field.column = number_of(fed[i].first);
            field.null_column = number_of(fed[i++].second);
        }
    }
}

std::uint64_t Sources::estimated_rows() const {
    std::uint64_t rows = 0;
    for (const SourceTable& table : tables_) {
        rows += table.source.estimated_rows();
    }
    return rows;
}

}  // namespace quarry::cognitive
