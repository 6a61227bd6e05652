#include "extension/cognitive/profiles.h"

#include "extension/pg/json.h"

namespace quarry::cognitive {
namespace {

// Calls visit(name, field). Each column repeats its table's fields, so that any may be deleted.
template <typename Table, typename Column, typename Visit>
void for_each_field(Table& table, Column& column, const Visit& visit) {
    visit("rows", table.rows);
    visit("width", table.width);
    visit("hashed", table.hashed);
    visit("variance", table.variance);
    visit("meaning", table.meaning);
    visit("mixtures", table.mixtures);
    visit("component_costs", table.component_costs);
    visit("conflict_cost", table.conflict_cost);
    visit("seen", column.seen);
    if (!column.seen) return;
    visit("common", column.common);
    visit("mean", column.scale.mean);
    visit("deviation", column.scale.deviation);
    visit("quantiles", column.scale.quantiles);
    visit("ranks", column.scale.ranks);
    visit("spread", column.scale.spread);
    visit("shares", column.shares);
    visit("places", column.places);
    visit("weights", column.weights);
    visit("means", column.means);
    visit("precisions", column.precisions);
    visit("costs", column.costs);
    visit("rarities", column.rarities);
    visit("usual", column.usual);
    visit("edges", column.edges);
}

template <typename Field>
void write_field(pg::JsonText& out, const Field& field) {
    if constexpr (std::is_same_v<Field, bool>) {
        out.boolean(field);
    } else if constexpr (std::is_integral_v<Field>) {
        out.count(field);
    } else if constexpr (std::is_floating_point_v<Field>) {
        out.number(field);
    } else {
        out.open('[');
        for (const auto element : field) write_field(out, element);
        out.close(']');
    }
}

template <typename Field>
void read_field(const pg::Json& json, Field& field) {
    if constexpr (std::is_same_v<Field, bool>) {
        field = json.boolean();
    } else if constexpr (std::is_integral_v<Field>) {
        const std::string digits = json.string_or_number();
        if (std::from_chars(digits.data(), digits.data() + digits.size(), field).ec != std::errc())
            throw json.error("is out of range");
    } else if constexpr (std::is_floating_point_v<Field>) {
        field = json.number<Field>();
    } else {
        field.clear();
        json.for_each_element([&](const pg::Json& own) { read_field(own, field.emplace_back()); });
    }
}

}  // namespace

std::string profile_json(const Profiles& profiles, std::span<const ModelColumn> columns,
                         std::size_t column) {
    pg::JsonText out;
    out.open('[');
    for (const auto& [name, table] : profiles) {
        if (table.rows == 0 ||
            std::ranges::count(columns[column].origins, name, &Origin::table) == 0)
            continue;
        out.open('{').key("table").string(name);
        for_each_field(table, table.columns[column], [&](const char* key, const auto& field) {
            write_field(out.key(key), field);
        });
        out.key("relations").open('{');
        for (const auto& [other, conflicts] : table.columns[column].relations)
            out.key(columns[other].name).string(conflicts);
        out.close('}').close('}');
    }
    return out.close(']').text();
}

void read_profile(Datum json, std::span<const ModelColumn> columns, std::size_t column,
                  Profiles& profiles) {
    const pg::Json all(
        json, [](const std::string& fault) -> Error { throw std::invalid_argument(fault); });
    all.for_each_element([&](const pg::Json& part) {
        TableProfile& table = profiles[part["table"].string()];
        table.columns.resize(columns.size());
        table.columns[column].salt = hash_of(columns[column].name);
        for_each_field(table, table.columns[column],
                       [&](const char* key, auto& field) { read_field(part[key], field); });
        part["relations"].for_each_member([&](const pg::Json& name, const pg::Json& conflicts) {
            const auto other = std::ranges::find(columns, name.string(), &ModelColumn::name);
            if (other == columns.end()) return;
            table.columns[column].relations.push_back(
                {static_cast<std::uint32_t>(other - columns.begin()), conflicts.string()});
        });
    });
}

}  // namespace quarry::cognitive
