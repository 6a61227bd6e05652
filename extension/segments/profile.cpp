// quarry.segment_profile.
#include <cmath>

#include "extension/pg/excerpt.h"
#include "extension/pg/memory.h"
#include "extension/pg/query.h"
#include "extension/segments/model.h"

namespace quarry::segments {
namespace {

// One way in which a segment differs from all the rows, in deviations of those.
struct Trait {
    std::string summary;
    double difference = 0;
};

double share_of(std::uint64_t part, std::uint64_t whole) {
    return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

// Only none shows as 0%, and only all as 100%.
std::string percent(double share) {
    if (share > 0 && share < 0.005) return "under 1%";
    return share < 1 && share >= 0.995 ? "over 99%" : concat(std::round(100 * share), "%");
}

Trait share_trait(const std::string& what, double own, double overall) {
    const double deviation = std::sqrt(overall * (1 - overall));
    return {concat(what, " in ", percent(own), ", against ", percent(overall), " overall"),
            deviation > 0 ? (own - overall) / deviation : 0};
}

// To a hundredth of the column's deviation or finer, and a time to a round unit. A number keeps two
// digits, since a few wild values can make the deviation far larger than most.
std::string in_own_units(const Column& column, double value) {
    constexpr int kNoise = -6;  // a mean that is 0 but for rounding
    const source::ColumnType& type = *column.type;
    if (type.family == source::ColumnType::Family::time) {
        for (const double unit : {60e6, 1e6, 1e3}) {
            if (column.deviation < 100 * unit) continue;
            value = std::round(value / unit) * unit;
            break;
        }
    }
    if (!type.is_number()) return type.text(type.nearest(value));
    if (value == 0 || column.deviation == 0) return source::number_text(value);
    const double digits =
        std::floor(std::log10(std::abs(value))) - std::floor(std::log10(column.deviation)) + 3;
    return source::number_text(
        digits < kNoise ? 0 : source::rounded(value, std::max(static_cast<int>(digits), 2)));
}

// Of categories, the one that is most in excess. Missing values stand instead if they differ more.
Trait trait_of(const Column& column, const Distribution& own, std::uint64_t size,
               std::uint64_t rows) {
    std::optional<Trait> best;
    if (column.type->ordered() && own.missing < size) {
        best = {concat("mean ", in_own_units(column, own.mean), ", against ",
                       in_own_units(column, column.all.mean), " overall"),
                column.deviation > 0 ? (own.mean - column.all.mean) / column.deviation : 0};
    }
    for (std::size_t i = 0; i < column.values.size(); ++i) {
        const std::string value = pg::clipped(column.values[i]);
        Trait trait = share_trait(
            column.type->name == std::string_view("boolean") ? value : pg::literal(value),
            share_of(own.counts[i], size), share_of(column.all.counts[i], rows));
        if (!best || trait.difference > best->difference) best = std::move(trait);
    }
    Trait missing =
        share_trait("missing", share_of(own.missing, size), share_of(column.all.missing, rows));
    return best && missing.difference <= std::abs(best->difference) ? *best : missing;
}

}  // namespace

// (model)
QUARRY_FUNCTION(segment_profile) {
    const Model model = read_model(call[0]);
    pg::Rows rows(call);
    const pg::Scratch memory;
    for (int number = 0; const Segment& segment : model.segments) {
        pg::check_interrupts();
        const pg::Scratch::Use use(memory);
        std::vector<std::pair<Trait, const Column*>> traits;
        traits.reserve(model.columns.size());
        for (const Column& column : model.columns) {
            traits.emplace_back(
                trait_of(column, segment.columns[traits.size()], segment.size, model.rows),
                &column);
        }
        std::ranges::stable_sort(traits, std::greater(),
                                 [](const auto& one) { return std::abs(one.first.difference); });
        ++number;
        for (const auto& [trait, column] : traits) {
            const Datum name = pg::guard([&, text = column->name.c_str()] {
                return DirectFunctionCall1(namein, CStringGetDatum(text));
            });
            rows.add({Int32GetDatum(number), pg::bigint_datum(segment.size), name,
                      pg::text_datum(trait.summary), Float8GetDatum(trait.difference)});
        }
    }
    return pg::Rows::done();
}

}  // namespace quarry::segments
