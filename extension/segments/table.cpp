#include "extension/segments/table.h"

#include <numeric>

#include "kernels/core/tile.h"

namespace quarry::segments {

using source::LeftOut;

Table::Table(Oid relation, const source::ColumnNames& names, client::Activity& activity)
    : rows_(std::make_shared<pg::Spill>(work_mem * kKiB)) {
    source::Source source(relation);
    const std::string name = pg::name_of(source.relation());
    const source::ChosenColumns chosen =
        source::choose_columns(source.relation(), names, "columns");
    left_out_ = chosen.left_out;
    const auto nothing_usable = [&] {
        return Error(sqlstate::undefined_column,
                     {concat(name, " has no column to segment by"),
                      names && names->empty() ? "columns is empty." : left_out_.sentences(),
                      source::kColumnTypesHint});
    };
    if (chosen.columns.empty()) throw nothing_usable();
    stored_columns_ = chosen.columns.size();
    source.select(source::numbers_of(chosen.columns));

    std::vector profiles = source::ColumnProfile::of(source.relation(), chosen, "columns");
    std::vector<source::NumberSummary> numbers(stored_columns_);
    std::vector<Cell> cells(stored_columns_);
    activity.begin("reading", source.estimated_rows());
    source.read([&](const source::Row& row) {
        for (std::size_t i = 0; i < cells.size(); ++i) {
            if (!profiles[i].type().ordered()) {
                cells[i] = profiles[i].add_category(row.values[i]);
                continue;
            }
            const pg::Value plain = profiles[i].add_ordered(row.values[i]);
            cells[i] = plain ? cell_of(profiles[i].type(), *plain) : NAN;
            if (!std::isnan(cells[i])) numbers[i].add(cells[i]);
        }
        rows_.append(pg::bytes_of(std::span(cells)));
        ++model_.rows;
        activity.step();
    });
    if (model_.rows == 0)
        throw Error(sqlstate::data_exception, {concat(name, " has no rows to segment")});

    const std::vector<bool> usable =
        source::ColumnProfile::usable(profiles, model_.rows, left_out_);
    for (std::size_t i = 0; i < usable.size(); ++i) {
        if (!usable[i]) continue;
        profiles[i].type().ordered() ? keep_ordered(profiles[i], i, numbers[i])
                                     : keep_categories(profiles[i], i);
    }
    if (kept_.empty()) throw nothing_usable();
    if (model_.dimensions() > kMaxDimensions) {
        throw Error(sqlstate::program_limit_exceeded,
                    {.message = concat("the columns of ", name, " make ", model_.dimensions(),
                                       " dimensions, but the limit is ", kMaxDimensions),
                     .hint = "Name fewer in columns."});
    }
    measure_deviations(numbers);
}

void Table::keep_ordered(const source::ColumnProfile& profile, std::size_t place,
                         const source::NumberSummary& numbers) {
    if (!numbers.varies() && (numbers.count == 0 || numbers.count == model_.rows))
        return left_out_.add(LeftOut::Reason::constant, profile.column());
    model_.columns.push_back(
        {profile.column().name, &profile.type(), {model_.rows - numbers.count, numbers.mean()}});
    kept_.push_back({place, {}});
}

// Only the commonest categories get a dimension.
void Table::keep_categories(const source::ColumnProfile& profile, std::size_t place) {
    constexpr std::size_t kMaxValues = 50;
    const source::Categories::Sorted found = profile.categories()->by_text();
    if (found.texts.size() + (profile.nulls() > 0 ? 1 : 0) < 2)
        return left_out_.add(LeftOut::Reason::constant, profile.column());
    std::vector<std::size_t> order(found.texts.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return found.rows[i]; });
    order.resize(std::min(order.size(), kMaxValues));

    Column column{profile.column().name, &profile.type(), {profile.nulls()}};
    std::vector<Cell> by_text(found.texts.size(), kOther);
    for (const std::size_t i : order) {
        by_text[i] = static_cast<Cell>(column.values.size());
        column.values.push_back(found.texts[i]);
        column.all.counts.push_back(found.rows[i]);
    }
    Kept kept{place, {NAN}};
    for (const std::uint32_t text : found.places) kept.cells.push_back(by_text[text]);
    model_.columns.push_back(std::move(column));
    kept_.push_back(std::move(kept));
}

// Around the mean, and in units of the range, so that squares neither cancel nor underflow.
void Table::measure_deviations(std::span<const source::NumberSummary> numbers) {
    std::vector<source::NumberSummary> scaled(kept_.size());
    const auto range = [&](std::size_t i) {
        const source::NumberSummary& own = numbers[kept_[i].place];
        return own.varies() ? own.most - own.least : 0;
    };
    read([&](std::span<const Cell> row) {
        for (std::size_t i = 0; i < row.size(); ++i) {
            if (range(i) > 0 && !std::isnan(row[i]))
                scaled[i].add((row[i] - model_.columns[i].all.mean) / range(i));
        }
    });
    for (std::size_t i = 0; i < kept_.size(); ++i)
        model_.columns[i].deviation = range(i) * std::sqrt(scaled[i].variance());
}

void Table::read(const std::function<void(std::span<const Cell>)>& receive) const {
    std::vector<Cell> row(kept_.size());
    rows_.for_each_chunk([&](std::string_view chunk) {
        for (; !chunk.empty(); chunk.remove_prefix(stored_columns_ * sizeof(Cell))) {
            pg::check_interrupts();
            for (std::size_t i = 0; const auto& [place, cells] : kept_) {
                std::memcpy(&row[i], &chunk[place * sizeof(Cell)], sizeof(Cell));
                if (!cells.empty()) row[i] = cells[static_cast<std::size_t>(row[i])];
                ++i;
            }
            receive(row);
        }
    });
}

}  // namespace quarry::segments
