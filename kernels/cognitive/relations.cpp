#include "kernels/cognitive/relations.h"

#include <array>
#include <numeric>
#include <set>

namespace quarry::cognitive {
namespace {

// Each column picks this many others, by their mutual information in nats.
constexpr std::size_t kPartners = 3;
constexpr double kMinInformation = 0.05;

// Of the largest conflict that the sample can show, this share is put down to chance.
constexpr double kChanceShare = 0.55;

// A rectangle must also hold the bins next to a cell, or in a tight relation every row that just
// misses its bin would conflict. Two bins with more than this share of the rows are far apart.
constexpr float kAdjacentShare = 0.25F;

using Cell = std::uint8_t;
constexpr Cell kNoCell = 255;

// The common tokens, the other tokens, and then the bins.
Cell cell_of(const ColumnProfile& column, RowValues values) {
    if (values.size() != 1 || !column.seen) return kNoCell;
    if (!values[0].is_number())
        return static_cast<Cell>(std::min(column.class_of(values[0]), column.common.size()));
    const auto bin = std::ranges::upper_bound(column.edges, values[0].as_number());
    return static_cast<Cell>(column.common.size() + 1 + (bin - column.edges.begin()));
}

// A column in the sample.
struct Axis {
    std::uint32_t number;
    const ColumnProfile* column;
    std::vector<Cell> cells;  // by row
};

class ContingencyTable {
public:
    ContingencyTable(const Axis& down, const Axis& across)
        : columns_{down.column, across.column},
          margins_{std::vector<float>(down.column->cells()),
                   std::vector<float>(across.column->cells())},
          counts_(margins_[0].size() * width()) {
        for (std::size_t row = 0; row < down.cells.size(); ++row) {
            if (down.cells[row] != kNoCell && across.cells[row] != kNoCell)
                ++counts_[down.cells[row] * width() + across.cells[row]];
        }
        for_each_count([&](Place place, float count) {
            for (const int side : {0, 1}) margins_[side][place[side]] += count;
            total_ += count;
        });
    }

    // Less what chance would give. logs[n] is n ln n.
    double information(std::span<const double> logs) const {
        double sum = logs[static_cast<std::size_t>(total_)];
        for (const std::uint32_t count : counts_) sum += logs[count];
        double freedom = 1;
        for (const std::vector<float>& margin : margins_) {
            for (const float count : margin) sum -= logs[static_cast<std::size_t>(count)];
            freedom *= static_cast<double>(std::ssize(margin) - std::ranges::count(margin, 0) - 1);
        }
        return (sum - freedom / 2) / std::max(total_, 1.0F);
    }

    std::string conflicts() const {
        const std::array<std::vector<double>, 2> places = places_of_cells();
        const Cells down = cells_of(0, places[0]);
        const Cells across = cells_of(1, places[1]);
        const std::vector<float> ratios = emptiest_rectangles(down, across);
        // An empty rectangle can have half of each column's rows.
        const double largest = std::log(total_ / 4 + 1);
        const std::size_t size = across.order.size();
        std::string levels(counts_.size(), ColumnPair::kNoConflict);
        for (std::size_t i = 0; i < ratios.size(); ++i) {
            const double beyond =
                std::max(std::log(ratios[i]) / largest - kChanceShare, 0.0) / (1 - kChanceShare);
            levels[down.order[i / size] * width() + across.order[i % size]] = static_cast<char>(
                ColumnPair::kNoConflict + std::lround(beyond * ColumnPair::kLevels));
        }
        return levels;
    }

private:
    using Place = std::array<std::size_t, 2>;
    struct Cells {
        std::vector<std::size_t> order;
        // For each of those, the first and the last place that a rectangle must have to hold it.
        std::vector<std::size_t> firsts;
        std::vector<std::size_t> lasts;
    };

    std::size_t width() const { return margins_[1].size(); }

    template <typename Visit>
    void for_each_count(const Visit& visit) const {
        for (std::size_t i = 0; i < margins_[0].size(); ++i) {
            for (std::size_t j = 0; j < width(); ++j)
                visit(Place{i, j}, static_cast<float>(counts_[i * width() + j]));
        }
    }

    // By reciprocal averaging: a token goes to the mean place of the
    // values that it occurs with. Bins stay as they are.
    std::array<std::vector<double>, 2> places_of_cells() const {
        constexpr int kRounds = 16;
        std::array<std::vector<double>, 2> places;
        for (const int side : {0, 1}) {
            places[side].resize(margins_[side].size());
            std::iota(places[side].begin(), places[side].end(), 0);
        }
        for (int round = 0; round < 2 * kRounds; ++round) {
            const int side = round % 2;
            if (!columns_[side]->edges.empty()) continue;
            std::ranges::fill(places[side], 0);
            for_each_count([&](Place at, double count) {
                if (count == 0) return;
                places[side][at[side]] +=
                    places[1 - side][at[1 - side]] * count / margins_[side][at[side]];
            });
        }
        return places;
    }

    // Those that have rows, less that of the other tokens, which have nothing in common.
    Cells cells_of(int side, std::span<const double> places) const {
        const std::vector<float>& margin = margins_[side];
        std::vector<std::size_t> order;
        for (std::size_t cell = 0; cell < margin.size(); ++cell) {
            if (margin[cell] > 0 && cell != columns_[side]->common.size()) order.push_back(cell);
        }
        std::ranges::stable_sort(order, {}, [&](std::size_t cell) { return places[cell]; });
        Cells cells{order, {}, {}};
        const auto are_adjacent = [&](std::size_t a, std::size_t b) {
            return std::min(a, b) > columns_[side]->common.size() &&
                   margin[a] + margin[b] < kAdjacentShare * total_;
        };
        for (std::size_t i = 0; i < order.size(); ++i) {
            cells.firsts.push_back(i > 0 && are_adjacent(order[i - 1], order[i]) ? i - 1 : i);
            cells.lasts.push_back(
                i + 1 < order.size() && are_adjacent(order[i], order[i + 1]) ? i + 1 : i);
        }
        return cells;
    }

    // For each cell, the largest (expected + 1) / (observed + 1) of the rectangles that hold it.
    std::vector<float> emptiest_rectangles(const Cells& down, const Cells& across) const {
        const std::size_t size = across.order.size();
        std::vector<float> best(down.order.size() * size);
        for (std::size_t top = 0; top < down.order.size(); ++top) {
            std::vector<float> observed(size);
            float share = 0;
            for (std::size_t bottom = top; bottom < down.order.size(); ++bottom) {
                share += margins_[0][down.order[bottom]] / total_;
                const std::uint32_t* counts = &counts_[down.order[bottom] * width()];
                for (std::size_t j = 0; j < size; ++j)
                    observed[j] += static_cast<float>(counts[across.order[j]]);
                const std::vector<float> band = emptiest_runs(observed, share, across);
                for (std::size_t i = top; i <= bottom; ++i) {
                    if (down.firsts[i] < top || down.lasts[i] > bottom) continue;
                    for (std::size_t j = 0; j < size; ++j)
                        best[i * size + j] = std::max(best[i * size + j], band[j]);
                }
            }
        }
        return best;
    }

    // The same within one band of the table, which has `share` of the rows.
    std::vector<float> emptiest_runs(std::span<const float> observed, float share,
                                     const Cells& across) const {
        const std::size_t size = across.order.size();
        std::vector<float> best(size);
        std::vector<float> ratios(size + 1);  // by where a run ends, or ends at the earliest
        for (std::size_t left = 0; left < size; ++left) {
            float expected = 1;
            float seen = 1;
            for (std::size_t right = left; right < size; ++right) {
                expected += share * margins_[1][across.order[right]];
                seen += observed[right];
                ratios[right] = expected / seen;
            }
            for (std::size_t j = size; j-- > left;) {
                ratios[j] = std::max(ratios[j], ratios[j + 1]);
                if (across.firsts[j] >= left) best[j] = std::max(best[j], ratios[across.lasts[j]]);
            }
        }
        return best;
    }

    std::array<const ColumnProfile*, 2> columns_;
    std::array<std::vector<float>, 2> margins_;
    std::vector<std::uint32_t> counts_;
    float total_ = 0;
};

// By their salts, so that nothing depends on the order of the columns.
std::vector<Axis> axes_of(const TableProfile& table,
                          std::span<const std::vector<RowValue>> sample) {
    std::vector<Axis> axes;
    axes.reserve(table.columns.size());
    for (const ColumnProfile& column : table.columns) {
        axes.push_back({static_cast<std::uint32_t>(axes.size()), &column,
                        std::vector<Cell>(column.seen ? sample.size() : 0, kNoCell)});
    }
    for (std::size_t row = 0; row < sample.size(); ++row) {
        for_each_column(sample[row], [&](std::uint32_t column, RowValues values) {
            axes[column].cells[row] = cell_of(table.columns[column], values);
        });
    }
    std::erase_if(axes, [](const Axis& axis) { return axis.cells.empty(); });
    std::ranges::sort(axes, {}, [](const Axis& axis) { return axis.column->salt; });
    return axes;
}

// A column's best so far, as their information and their places among the axes.
using Partners = std::set<std::pair<double, std::size_t>>;

float relatedness_of(std::span<const Axis> axes, std::span<const Partners> partners,
                     std::span<const double> logs) {
    double told = 0;
    double entropy = 0;
    for (std::size_t i = 0; i < axes.size(); ++i) {
        if (std::ranges::count(axes[i].cells, kNoCell) > 0) return 1;
        told += partners[i].empty() ? 0 : partners[i].rbegin()->first;
        entropy += ContingencyTable(axes[i], axes[i]).information(logs);
    }
    return entropy > told ? static_cast<float>(told / entropy) : 1;
}

}  // namespace

void fit_relations(TableProfile& table, std::span<const std::vector<RowValue>> sample,
                   Executor& executor) {
    const std::vector<Axis> axes = axes_of(table, sample);
    std::vector<double> logs(sample.size() + 1);
    for (std::size_t n = 1; n < logs.size(); ++n) logs[n] = static_cast<double>(n) * std::log(n);

    std::vector<Partners> partners(axes.size());
    for (std::size_t a = 0; a < axes.size(); ++a) {
        executor.checkpoint();
        for (std::size_t b = a + 1; b < axes.size(); ++b) {
            const double information = ContingencyTable(axes[a], axes[b]).information(logs);
            if (information < kMinInformation) continue;
            for (const auto& [own, other] : {std::pair(a, b), std::pair(b, a)}) {
                partners[own].emplace(information, other);
                if (partners[own].size() > kPartners) partners[own].erase(partners[own].begin());
            }
        }
    }
    table.relatedness = relatedness_of(axes, partners, logs);

    std::set<std::pair<std::size_t, std::size_t>> pairs;
    for (std::size_t own = 0; own < axes.size(); ++own) {
        for (const auto& [information, other] : partners[own])
            pairs.insert(std::minmax(own, other));
    }
    for (const auto& [a, b] : pairs) {
        executor.checkpoint();
        std::string conflicts = ContingencyTable(axes[a], axes[b]).conflicts();
        if (conflicts.find_first_not_of(ColumnPair::kNoConflict) == conflicts.npos) continue;
        table.columns[axes[a].number].relations.push_back({axes[b].number, std::move(conflicts)});
    }
}

std::vector<int> conflicts_of(const TableProfile& table, RowValues row) {
    std::vector<Cell> cells(table.columns.size(), kNoCell);
    for_each_column(row, [&](std::uint32_t column, RowValues values) {
        cells[column] = cell_of(table.columns[column], values);
    });
    std::vector<int> sums(table.columns.size());
    for (std::size_t column = 0; column < cells.size(); ++column) {
        if (cells[column] == kNoCell) continue;
        for (const auto& [other, conflicts] : table.columns[column].relations) {
            if (cells[other] == kNoCell) continue;
            const char level =
                conflicts[cells[column] * table.columns[other].cells() + cells[other]];
            sums[column] += level - ColumnPair::kNoConflict;
            sums[other] += level - ColumnPair::kNoConflict;
        }
    }
    return sums;
}

}  // namespace quarry::cognitive
