// Puts a column's numbers on a scale that is free of their unit, and that no outlier can flatten.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <span>
#include <vector>

namespace quarry::cognitive {

struct Scale {
    double mean = 0;
    double deviation = 1;
    std::vector<double> quantiles = {};  // ascending; none if it has seen no number
    std::vector<float> ranks = {};       // of each, with the mean 0 and the variance 1
    float spread = 1;                    // of the blend that position() makes

    // From finite numbers, in ascending order.
    static Scale fit(std::span<const double> sorted);

    // The z-score, which turns into its logarithm far out. So it keeps rising, and stays a float.
    float score(double value) const {
        constexpr double kLinear = 5;
        const double z = std::clamp((value - mean) / deviation, -1e100, 1e100);
        return static_cast<float>(kLinear * std::asinh(z / kLinear));
    }

    // Ranks tell crowded values apart, and the score keeps the magnitude of the others.
    float position(double value) const {
        constexpr float kRankShare = 0.4F;
        if (quantiles.empty()) return 0;
        const auto above = std::ranges::upper_bound(quantiles, value) - quantiles.begin();
        float rank = above == 0 ? ranks.front() : ranks[above - 1];
        if (above > 0 && above < std::ssize(quantiles)) {
            const double low = quantiles[above - 1];
            const double part = (value - low) / (quantiles[above] - low);
            if (std::isfinite(part)) rank += static_cast<float>(part) * (ranks[above] - rank);
        }
        return (kRankShare * rank + (1 - kRankShare) * score(value)) / spread;
    }
};

inline Scale Scale::fit(std::span<const double> sorted) {
    constexpr std::size_t kSteps = 32;
    Scale scale;
    if (sorted.empty()) return scale;
    const auto count = static_cast<double>(sorted.size());

    // Winsorizes a hundredth at each end, unless that leaves only one value.
    std::size_t cut = sorted.size() < 20 ? 0 : std::max<std::size_t>(sorted.size() / 100, 1);
    if (sorted[cut] == sorted.rbegin()[static_cast<std::ptrdiff_t>(cut)]) cut = 0;
    const double low = sorted[cut];
    const double high = sorted[sorted.size() - 1 - cut];
    const double half = high / 2 - low / 2;  // which cannot overflow
    if (half >= DBL_MIN) {
        const double middle = low / 2 + high / 2;
        double sum = 0;
        double squares = 0;
        for (const double value : sorted) {
            const double own = (std::clamp(value, low, high) - middle) / half;
            sum += own / count;
            squares += own * own / count;
        }
        scale.mean = middle + sum * half;
        scale.deviation = std::max(std::sqrt(std::max(squares - sum * sum, 0.0)) * half, DBL_MIN);
    } else {
        scale.mean = low;
        scale.deviation = std::abs(low) > 1e-300 ? std::abs(low) / 100 : 1;
    }

    for (std::size_t step = 0; step <= kSteps; ++step) {
        const double value = sorted[(sorted.size() - 1) * step / kSteps];
        if (step > 0 && value == scale.quantiles.back()) continue;
        const auto equal = std::ranges::equal_range(sorted, value);
        const auto twice_rank = (equal.begin() - sorted.begin()) + (equal.end() - sorted.begin());
        scale.quantiles.push_back(value);
        scale.ranks.push_back(
            static_cast<float>((static_cast<double>(twice_rank) / count - 1) * std::sqrt(3.0)));
    }
    double squares = 0;
    for (const double value : sorted) {
        const double own = scale.position(std::clamp(value, low, high));
        squares += own * own / count;
    }
    if (squares > 1e-6) scale.spread = static_cast<float>(std::sqrt(squares));
    return scale;
}

}  // namespace quarry::cognitive
