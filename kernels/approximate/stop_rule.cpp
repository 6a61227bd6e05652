#include "kernels/approximate/stop_rule.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace quarry::approximate {
namespace {

constexpr std::size_t kInputs = Progress().size();

// The share of the allowed misses that is left to the 1-bit codes.
constexpr double kBitMisses = 0.15;
// A smaller set is too noisy to set a bar.
constexpr std::size_t kMinWalks = 48;

// Newton's method, with a little ridge for inputs that do not vary.
Progress regress(std::span<const std::vector<Walk>> sets) {
    constexpr double kRidge = 0.01;
    Progress weights{};
    for (int iteration = 0; iteration < 25; ++iteration) {
        // The Hessian's upper triangle, with the gradient as a last column.
        std::array<std::array<double, kInputs + 1>, kInputs> system{};
        for (const Step& step :
             sets | std::views::join | std::views::transform(&Walk::steps) | std::views::join) {
            const double missed =
                1 / (1 + std::exp(-double{Calibration::Rule{weights, 0}.excess(step.progress)}));
            for (std::size_t i = 0; i < kInputs; ++i) {
                const double slope = missed * (1 - missed) * step.progress[i];
                for (std::size_t j = i; j < kInputs; ++j) system[i][j] += slope * step.progress[j];
                system[i][kInputs] += (1 - step.recall - missed) * step.progress[i];
            }
        }
        for (std::size_t i = 0; i < kInputs; ++i) {
            system[i][i] += kRidge;
            system[i][kInputs] -= kRidge * weights[i];
        }
        for (std::size_t i = 0; i < kInputs; ++i) {
            for (std::size_t row = i + 1; row < kInputs; ++row) {
                for (std::size_t j = row; j <= kInputs; ++j)
                    system[row][j] -= system[i][row] / system[i][i] * system[i][j];
            }
        }
        double largest = 0;
        for (std::size_t i = kInputs; i-- > 0;) {
            const double change = system[i][kInputs] / system[i][i];
            for (std::size_t row = 0; row < i; ++row)
                system[row][kInputs] -= system[row][i] * change;
            weights[i] += static_cast<float>(change);
            largest = std::max(largest, std::abs(change));
        }
        if (largest < 0.02) break;
    }
    return weights;
}

// What a set of walks would have given at any bar.
class Outcomes {
public:
    Outcomes(std::span<const Walk> walks, const Progress& weights)
        : walks_(walks), odds_(walks.size()) {
        for (std::size_t i = 0; i < walks.size(); ++i) {
            float least = INFINITY;
            for (const Step& step : walks[i].steps)
                odds_[i].push_back(
                    least = std::min(least, Calibration::Rule{weights, 0}.excess(step.progress)));
        }
    }

    struct Mean {
        double recall = 0;
        double error = 0;  // its standard error
        double lists = 0;
    };
    Mean at(float bar) const {
        Mean mean;
        const auto count = static_cast<double>(walks_.size());
        for (std::size_t i = 0; i < walks_.size(); ++i) {
            const auto stop = static_cast<std::size_t>(
                std::ranges::lower_bound(odds_[i], bar, std::greater()) - odds_[i].begin());
            const Step step =
                stop < odds_[i].size() ? walks_[i].steps[stop] : Step{{}, walks_[i].all_lists, 1};
            mean.recall += step.recall / count;
            mean.error += step.recall * step.recall / count;
            mean.lists += step.lists / count;
        }
        mean.error = std::sqrt(std::max(mean.error - mean.recall * mean.recall, 0.0) / count);
        return mean;
    }

private:
    std::span<const Walk> walks_;
    std::vector<std::vector<float>> odds_;  // the least log odds of a miss so far, at each step
};

}  // namespace

Calibration::Fit fit_stop_rule(std::span<const std::vector<Walk>> sets) {
    Calibration::Fit rule{regress(sets), {}, {}};
    const Outcomes plain(sets.front(), rule.weights);
    std::vector<Outcomes> hard;
    for (const std::vector<Walk>& set : sets.subspan(1)) {
        if (set.size() >= kMinWalks) hard.emplace_back(set, rule.weights);
    }
    for (std::size_t i = 0; i < Calibration::kTargets.size(); ++i) {
        const double allowed = (1 - kBitMisses) * (1 - Calibration::kTargets.at(i));
        const auto is_enough = [&](float bar) {
            const Outcomes::Mean own = plain.at(bar);
            return 1 - own.recall + own.error <= allowed &&
                   std::ranges::all_of(hard, [&](const Outcomes& set) {
                       return 1 - set.at(bar).recall <= allowed;
                   });
        };
        float low = -16;
        // Easy queries do better than they must, which is no reason to let hard ones do worse.
        auto high = static_cast<float>(std::log(allowed / (1 - allowed)));
        for (int halving = 0; halving < 10; ++halving) {
            const float middle = (low + high) / 2;
            (is_enough(middle) ? low : high) = middle;
        }
        rule.bars.at(i) = low;
        rule.probes.at(i) = static_cast<float>(plain.at(low).lists);
    }
    return rule;
}

}  // namespace quarry::approximate
