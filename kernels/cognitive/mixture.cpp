#include "kernels/cognitive/mixture.h"

#include <array>
#include <numbers>
#include <numeric>

#include "kernels/cognitive/relations.h"

namespace quarry::cognitive {
namespace {

constexpr std::array<std::uint32_t, 4> kMixtures{1, 3, 6, 32};
constexpr std::size_t kMinComponentRows = 16;  // on average

// A few rounds of k-means only. More would let a cluster of anomalies win a component of its own.
constexpr int kRounds = 2;

// For the same reason a component's share counts twice.
constexpr double kSharePower = 2;

// Each component also gets so many rows that are spread like the whole sample.
constexpr double kPriorRows = 16;
constexpr double kMinDeviation = 0.1;

// That of the whole table is at least a standard normal's. In a column that is nearly all zeros it
// is far less, and a 1 would cost more than anything else that a row could do.
constexpr double kMinWholeDeviation = 0.8;

// A number costs at most this much more in a component than in the whole table. A normal's tail
// would have one misplaced number outweigh all the other columns, and those get the blame.
constexpr float kMaxMisfit = 7;

// The largest conflict costs this many times what parts the 99th percentile of the rows' surprise
// from its median. A fixed cost would be lost in the noise of a table with many columns.
constexpr double kConflictSpreads = 8;

using Costs = std::array<float, kMaxComponents>;

// Calls visit(first component, end) for each mixture.
template <typename Visit>
void for_each_mixture(const TableProfile& table, const Visit& visit) {
    for (std::size_t first = 0; const std::uint32_t size : table.mixtures) {
        visit(first, first + size);
        first += size;
    }
}

float rarity_of(const ColumnProfile& column, std::uint32_t rows) {
    const float place = std::log2(static_cast<float>(rows));
    const auto below = static_cast<std::size_t>(place);
    if (below + 1 >= column.rarities.size()) return column.rarities.back();
    return std::lerp(column.rarities[below], column.rarities[below + 1],
                     place - static_cast<float>(below));
}

// The mean cost of a column's values, under each component.
Costs costs_of(const ColumnProfile& column, RowValues values) {
    const std::size_t components = column.means.size();
    const float share = 1 / static_cast<float>(values.size());
    Costs sums{};
    for (const RowValue& value : values) {
        const float* costs = &column.costs[column.class_of(value) * components];
        if (value.is_number()) {
            const float score = column.scale.score(value.as_number());
            const auto cost_in = [&](std::size_t k) {
                const float error = score - column.means[k];
                return costs[k] + error * error * column.precisions[k];
            };
            const float most = cost_in(0) + kMaxMisfit;
            for (std::size_t k = 0; k < components; ++k)
                sums[k] += share * std::min(cost_in(k), most);
        } else {
            const float rarity = rarity_of(column, value.rows);
            for (std::size_t k = 0; k < components; ++k)
                sums[k] += share * std::max(0.0F, costs[k] + rarity);
        }
    }
    return sums;
}

struct Posterior {
    double surprise = 0;
    std::size_t columns = 0;
    Costs weights{};  // they add up to 1 over all the mixtures
};

Posterior posterior_of(const TableProfile& table, RowValues row) {
    Posterior result;
    Costs totals{};
    std::ranges::copy(table.component_costs, totals.begin());
    for_each_column(row, [&](std::uint32_t column, RowValues values) {
        if (!table.columns[column].seen) return;
        const Costs own = costs_of(table.columns[column], values);
        for (std::size_t k = 0; k < kMaxComponents; ++k) totals[k] += own[k];
        ++result.columns;
    });
    const auto mixtures = static_cast<float>(table.mixtures.size());
    for_each_mixture(table, [&](std::size_t first, std::size_t end) {
        constexpr float kNegligible = 20;
        const float least = *std::min_element(totals.begin() + first, totals.begin() + end);
        float sum = 0;
        for (std::size_t k = first; k < end; ++k) {
            if (totals[k] - least < kNegligible)
                sum += result.weights[k] = std::exp(least - totals[k]);
        }
        for (std::size_t k = first; k < end; ++k) result.weights[k] /= sum * mixtures;
        result.surprise += std::max(0.0F, least - std::log(sum)) / mixtures;
    });
    return result;
}

class Fitter {
public:
    Fitter(TableProfile& table, std::span<const std::vector<RowValue>> sample, Executor& executor)
        : table_(table), executor_(executor), tallies_(table.columns.size()) {
        for (const std::uint32_t most : kMixtures) {
            components_ += table.mixtures.emplace_back(
                std::clamp<std::size_t>(sample.size() / kMinComponentRows, 1, most));
        }
        for (const std::vector<RowValue>& values : sample) {
            executor.checkpoint();
            Row& row = rows_.emplace_back();
            for_each_column(values, [&](std::uint32_t number, RowValues own) {
                const ColumnProfile& column = table.columns[number];
                for (const RowValue& value : own) {
                    row.items.push_back(
                        {number, static_cast<std::uint32_t>(column.class_of(value)),
                         value.is_number() ? column.scale.score(value.as_number()) : 0,
                         1 / static_cast<float>(own.size())});
                }
            });
        }
    }

    void run() {
        for (std::size_t k = 0; k < components_; ++k)
            rows_[k % rows_.size()].components.push_back(k);
        tally();
        for (int round = 0; round < kRounds; ++round) {
            assign();
            tally();
        }
        for_each_member([](Tally& tally, const Item& item, std::size_t k, bool is_number) {
            if (is_number)
                tally.deviations[k] += item.share * std::abs(item.score - tally.means[k]);
        });
        std::vector<double> sizes(components_);
        for (const Row& row : rows_) {
            for (const std::size_t k : row.components) ++sizes[k];
        }
        for (const double size : sizes) {
            table_.component_costs.push_back(static_cast<float>(
                kSharePower * std::log(static_cast<double>(rows_.size()) / std::max(size, 1e-3))));
        }
        for (std::size_t column = 0; column < tallies_.size(); ++column) {
            if (table_.columns[column].seen) set_costs(table_.columns[column], tallies_[column]);
        }
    }

private:
    struct Item {
        std::uint32_t column;
        std::uint32_t own_class;
        float score;
        float share;
    };
    struct Row {
        std::vector<Item> items;
        std::vector<std::size_t> components;  // its own, in each mixture
    };
    // A column's values in each component.
    struct Tally {
        std::vector<Costs> classes;
        Costs all{};
        Costs means{};
        Costs deviations{};  // the sum of the absolute ones
    };

    template <typename Visit>
    void for_each_member(const Visit& visit) {
        for (const Row& row : rows_) {
            executor_.checkpoint();
            for (const Item& item : row.items) {
                const bool is_number = item.own_class == table_.columns[item.column].numbers();
                for (const std::size_t k : row.components)
                    visit(tallies_[item.column], item, k, is_number);
            }
        }
    }

    void tally() {
        for (std::size_t column = 0; column < tallies_.size(); ++column)
            tallies_[column] = {std::vector<Costs>(table_.columns[column].classes())};
        for_each_member([](Tally& tally, const Item& item, std::size_t k, bool is_number) {
            tally.all[k] += item.share;
            const float count = tally.classes[item.own_class][k] += item.share;
            if (is_number) tally.means[k] += (item.score - tally.means[k]) * item.share / count;
        });
    }

    // By the Euclidean distance of the scores and of one-hot classes, less what no choice changes.
    void assign() {
        std::vector<std::vector<Costs>> distances;
        for (const Tally& tally : tallies_) {
            std::vector<Costs>& own = distances.emplace_back(tally.classes.size());
            for (std::size_t k = 0; k < components_; ++k) {
                const float all = std::max(tally.all[k], 1e-9F);
                float squares = 0;
                for (const Costs& counts : tally.classes)
                    squares += counts[k] * counts[k] / all / all;
                for (std::size_t i = 0; i < own.size(); ++i)
                    own[i][k] = squares - 2 * tally.classes[i][k] / all;
            }
        }
        for (Row& row : rows_) {
            executor_.checkpoint();
            Costs sums{};
            for (const Item& item : row.items) {
                const Costs& of_class = distances[item.column][item.own_class];
                const Costs& means = tallies_[item.column].means;
                const float counts =
                    item.own_class == table_.columns[item.column].numbers() ? 1 : 0;
                for (std::size_t k = 0; k < kMaxComponents; ++k) {
                    const float error = item.score - means[k];
                    sums[k] += item.share * (of_class[k] + counts * error * error);
                }
            }
            row.components.clear();
            for_each_mixture(table_, [&](std::size_t first, std::size_t end) {
                row.components.push_back(
                    std::min_element(sums.begin() + first, sums.begin() + end) - sums.begin());
            });
        }
    }

    // A class costs what the component takes from its share, or gives. Rarity is added to that.
    // Component 0 has all the rows.
    void set_costs(ColumnProfile& column, const Tally& tally) const {
        for (const Costs& counts : tally.classes) {
            const double usual = std::max(counts[0], 0.5F) / tally.all[0];
            for (std::size_t k = 0; k < components_; ++k) {
                const double own = (counts[k] + kPriorRows * usual) / (tally.all[k] + kPriorRows);
                column.costs.push_back(static_cast<float>(std::log(usual / own)));
            }
        }
        const Costs& numbers = tally.classes[column.numbers()];
        const double usual = tally.deviations[0] / std::max(numbers[0], 1.0F);
        const float rarity = std::log(tally.all[0] / std::max(numbers[0], 0.5F));
        std::vector<double> deviations;
        for (std::size_t k = 0; k < components_; ++k) {
            const double own = deviations.emplace_back(
                std::max((tally.deviations[k] + kPriorRows * usual) / (numbers[k] + kPriorRows),
                         k == 0 ? kMinWholeDeviation : kMinDeviation));
            column.means.push_back(tally.means[k]);
            // A normal's variance is its mean absolute deviation squared, times pi / 2.
            column.precisions.push_back(static_cast<float>(1 / (std::numbers::pi * own * own)));
        }
        for_each_mixture(table_, [&](std::size_t first, std::size_t end) {
            const double least = *std::min_element(&deviations[first], &deviations[end - 1] + 1);
            for (std::size_t k = first; k < end; ++k) {
                float& cost = column.costs[column.numbers() * components_ + k];
                cost = std::max(0.0F, cost + rarity) +
                       static_cast<float>(std::log(deviations[k] / least));
            }
        });
    }

    TableProfile& table_;
    Executor& executor_;
    std::size_t components_ = 0;
    std::vector<Row> rows_;
    std::vector<Tally> tallies_;  // by column
};

}  // namespace

void fit_mixtures(TableProfile& table, std::span<const std::vector<RowValue>> sample,
                  Executor& executor) {
    Fitter(table, sample, executor).run();
    std::vector<double> totals;
    for (const std::vector<RowValue>& row : sample) {
        executor.checkpoint();
        totals.push_back(posterior_of(table, row).surprise);
    }
    std::ranges::sort(totals);
    const double spread = totals[(totals.size() - 1) * 99 / 100] - totals[(totals.size() - 1) / 2];
    table.conflict_cost =
        static_cast<float>(kConflictSpreads * std::max(spread, 1.0) / (2 * ColumnPair::kLevels));

    std::vector<double> counts(table.columns.size());
    for (const std::vector<RowValue>& row : sample) {
        executor.checkpoint();
        for (const auto& [column, nats] : surprises_of(table, row)) {
            float& mean = table.columns[column].usual;
            mean += static_cast<float>((capped_surprise(nats) - mean) / ++counts[column]);
        }
    }
}

// A column has its expected cost. What is left comes of the components' being small, and is shared.
std::vector<Surprise> surprises_of(const TableProfile& table, RowValues row) {
    const Posterior posterior = posterior_of(table, row);
    const std::vector<int> conflicts = conflicts_of(table, row);
    std::vector<Surprise> all;
    double left = posterior.surprise;
    for_each_column(row, [&](std::uint32_t column, RowValues values) {
        if (!table.columns[column].seen) return;
        const Costs costs = costs_of(table.columns[column], values);
        double nats = 0;
        for (std::size_t k = 0; k < kMaxComponents; ++k) nats += posterior.weights[k] * costs[k];
        all.push_back({column, nats + double{table.conflict_cost} * conflicts[column]});
        left -= nats;
    });
    for (Surprise& own : all) own.nats += std::max(left, 0.0) / static_cast<double>(all.size());
    return all;
}

double commonality_of(const TableProfile& table, RowValues row) {
    const Posterior posterior = posterior_of(table, row);
    if (posterior.columns == 0) return 1;
    const std::vector<int> conflicts = conflicts_of(table, row);
    const double surprise =
        posterior.surprise +
        table.conflict_cost * std::accumulate(conflicts.begin(), conflicts.end(), 0.0);
    return 1 / (1 + surprise / static_cast<double>(posterior.columns));
}

}  // namespace quarry::cognitive
