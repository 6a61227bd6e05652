#include "extension/populate/finishing.h"

#include "extension/pg/nodes.h"
#include "extension/populate/check_search.h"
#include "extension/populate/default_generator.h"
#include "extension/populate/lifecycle.h"

extern "C" {
#include <optimizer/optimizer.h>
}

namespace quarry::populate {
namespace {

constexpr double kOptionalNulls = 0.1;
constexpr double kLiveRows = 0.95;

// A column with a default is seldom left NULL, and frameworks always set the times of a row's
// making and change.
double null_share(const Target& target, std::size_t position) {
    const TargetColumn& column = target.columns[position];
    if (column.not_null || use_of(column) == Use::constant) return 0;
    const std::string name = snake_case(column.name);
    const bool is_event =
        is_moment(generate::type_of(column.type.base)) || name.find("_by") != std::string::npos;
    if (is_event && marks_an_end(name)) return kLiveRows;
    const auto needs_it = [&](const ForeignKey& key) {
        return contains(key.columns, position) && (key.columns.size() > 1 || key.closing);
    };
    const bool expected = name.starts_with("created") || name.starts_with("updated") ||
                          name.starts_with("inserted") || marks_an_end(name);
    return column.key || column.foreseen || column.default_value != nullptr || expected ||
                   std::ranges::any_of(target.foreign_keys, needs_it)
               ? 0
               : kOptionalNulls;
}

// Whether the rule holds for any NULL, as a comparison does.
bool passes_nulls(const Rule& rule) {
    const auto forbids = [](Node* node) {
        return IsA(node, NullTest) && pg::as<NullTest>(node)->nulltesttype == IS_NOT_NULL;
    };
    return rule.form != Rule::Form::other && !rule.name.empty() &&
           !pg::guard([&] { return pg::any_node(rule.expression, forbids); });
}

}  // namespace

void finish_generators(Target& target, Rules& rules, const Job& job, const Columns& chosen,
                       Style style) {
    const bool lifelike = style == Style::lifelike;
    const std::optional<std::size_t> first_time =
        lifelike ? order_times(target, rules, chosen) : std::nullopt;
    std::map<std::size_t, double> null_shares;
    for (const std::size_t column : chosen)
        null_shares[column] = lifelike ? null_share(target, column) : 0;
    const Columns settled = satisfy_checks(target, rules, null_shares);

    // These columns get no NULL, and nor do those that they are made from.
    Columns strict = settled;
    for (const Rule& rule : rules.all) {
        if (!passes_nulls(rule)) std::ranges::copy(rule.columns, std::back_inserter(strict));
    }
    for (const std::size_t column : target.all_columns()) {
        const bool picks_partition = rules.preferred[column].spans != rules.limits[column].spans ||
                                     rules.preferred[column].values != rules.limits[column].values;
        if (target.columns[column].not_null || picks_partition || !contains(chosen, column))
            strict.push_back(column);
    }
    const std::vector<generate::Name> read = target.read_by(strict);
    for (const auto& [position, share] : null_shares) {
        TargetColumn& column = target.columns[position];
        if (share > 0 && column.supplied() && !contains(strict, position) &&
            !std::ranges::binary_search(read, generate::Name{column.name}) &&
            may_be_null(target, position))
            column.text = concat("nullable(", column.shown(), ", ", generate::shown(share), ")");
    }
    if (first_time && !contains(settled, *first_time)) {
        TargetColumn& column = target.columns[*first_time];
        const std::string before = column.shown();
        follow_parents(target, job, *first_time);
        if (column.text != before && before.starts_with("nullable("))
            column.text = concat("nullable(", column.shown(), ", ",
                                 generate::shown(null_shares[*first_time]), ")");
    }

    // A schema's plan must give the same rows when it is run again, with nothing left to choose.
    for (Rule& rule : rules.all) {
        if (rule.form == Rule::Form::other && rule.expression != nullptr &&
            (lifelike || overlap(rule.columns, settled)) &&
            !pg::call(contain_volatile_functions, pg::as<Node>(rule.expression)))
            rule.form = Rule::Form::known;
    }
}

}  // namespace quarry::populate
