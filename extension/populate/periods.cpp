#include "extension/populate/periods.h"

#include "extension/populate/default_generator.h"

namespace quarry::populate {
namespace {

// With a parent in the key, each of its rows has the slots to itself.
std::int64_t slots_needed(const Job& job, const UniqueKey& key) {
    std::int64_t parents = 1;
    for (const ForeignKey& parent : job.target.foreign_keys) {
        if (!parent.closing && !job.target.is_per(parent) &&
            contains(key.columns, parent.columns) && are_references(job.target, parent.columns))
            parents = std::max(parents, job.parent_rows(parent));
    }
    const std::int64_t rows =
        std::clamp<std::int64_t>(job.range().first + (job.rows - 1), 1, INT64_MAX / 20);
    // Rows that are rejected use up slots too.
    const bool lossy = job.target.unique_keys.size() > 2 || !job.target.predicated.empty() ||
                       std::ranges::any_of(job.rules.all, [](const Rule& rule) {
                           return rule.form != Rule::Form::steered;
                       });
    return std::min((lossy ? 20 : 2) * rows, 20 * ceil_div(rows, parents));
}

}  // namespace

std::map<std::size_t, std::string> slots_for(const Job& job, const UniqueKey& key,
                                             const Limits& limits, const Columns& open) {
    const TargetColumn& first = job.target.columns[key.period[0]];
    const bool is_range = key.period.size() == 1;
    const generate::ColumnType type =
        is_range ? generate::ColumnType(pg::call(get_range_subtype, first.type.base), -1)
                 : first.type;
    const std::optional<Grid> grid = Grid::of(type);
    if (!grid) return {};
    const bool is_number = grid->type == generate::Type::number;
    const std::int64_t least = is_number                            ? grid->steps(2)
                               : grid->type == generate::Type::date ? 2
                                                                    : 120;
    std::int64_t step = least;
    std::string start;
    if (contains(open, key.period[0])) {
        std::int64_t slots = 1;
        for (const UniqueKey& other : job.target.unique_keys) {
            if (other.period == key.period) slots = std::max(slots, slots_needed(job, other));
        }
        const Span window =
            DefaultGenerator{type, is_range ? Limits::of(type) : limits}.window().front();
        step = std::max<std::int64_t>(static_cast<std::int64_t>(window.size() / slots) / least, 1) *
               least;
        start = concat(grid->point(window.low), " + key(uniform_int(0, ", slots - 1, ")) * ",
                       grid->length(step));
    }
    // Shorter than the slot, so that it may include its end, and as long as a booking is.
    const std::int64_t unit =
        step > 8 * 3600 && grid->type > generate::Type::date ? 3600 : least / 2;
    const std::string length = concat("uniform_int(1, ", std::min<std::int64_t>(step / unit - 1, 7),
                                      ") * ", grid->length(unit));
    std::map<std::size_t, std::string> texts;
    if (!start.empty())
        texts[key.period[0]] = is_range ? concat("period(", start, ", ", length, ")") : start;
    if (!is_range && contains(open, key.period[1]) && (first.supplied() || !start.empty()))
        texts[key.period[1]] = concat(pg::identifier(first.name), " + ", length);
    return texts;
}

}  // namespace quarry::populate
