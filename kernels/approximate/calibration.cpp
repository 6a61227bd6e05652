#include "kernels/approximate/calibration.h"

#include <algorithm>
#include <cmath>

namespace quarry::approximate {
namespace {

std::size_t row_for(std::uint32_t depth) {
    constexpr auto& kDepths = Calibration::kDepths;
    return static_cast<std::size_t>(
        std::min(std::ranges::lower_bound(kDepths, depth), kDepths.end() - 1) - kDepths.begin());
}

float look_up(const Calibration::ByTarget& row, Calibration::Goal goal) {
    constexpr auto& kTargets = Calibration::kTargets;
    const auto above =
        static_cast<std::size_t>(std::clamp(std::ranges::lower_bound(kTargets, goal.recall),
                                            kTargets.begin() + 1, kTargets.end() - 1) -
                                 kTargets.begin());
    const double share =
        (goal.recall - kTargets.at(above - 1)) / (kTargets.at(above) - kTargets.at(above - 1));
    return std::lerp(row.at(above - 1), row.at(above),
                     static_cast<float>(std::clamp(share, 0.0, 1.0)));
}

Calibration::Rule rule_of(const Calibration::Fit& fit, Calibration::Goal goal) {
    return {fit.weights, fit.probes.back() == 0 ? -INFINITY : look_up(fit.bars, goal)};
}

}  // namespace

Calibration::Rule Calibration::usual_rule(Goal goal) const {
    return rule_of(usual.at(row_for(goal.depth)), goal);
}

// The trials only imitate a drift, so it is allowed half the misses.
Calibration::Rule Calibration::drifted_rule(Goal goal) const {
    return rule_of(drifted.at(row_for(goal.depth)), {(1 + goal.recall) / 2, goal.depth});
}

float Calibration::typical_probes(Goal goal) const {
    return look_up(usual.at(row_for(goal.depth)).probes, goal);
}

double normal_quantile(double probability) {
    double low = 0;
    for (int halvings = 0; halvings < 12; ++halvings) {
        const double middle = low + std::ldexp(4, -halvings);
        if (std::erfc(middle / std::sqrt(2.0)) / 2 >= 1 - probability) low = middle;
    }
    return low;
}

}  // namespace quarry::approximate
