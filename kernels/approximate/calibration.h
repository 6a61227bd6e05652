// When a search of lists may stop. A logistic regression tells, from how far the search has come,
// the share of the k nearest rows that it should expect in the lists that it has not read. Each
// index has its own, fitted to trial queries (calibrator.h).
#pragma once

#include <array>
#include <cstdint>
#include <numeric>

#include "kernels/core/portable.h"

namespace quarry::approximate {

// The regression's inputs. progress_of() in probing.h defines them, and they have no unit.
using Progress = std::array<float, 11>;

// Indexes store this, so its tables are part of their format.
struct Calibration {
    // Fewer rows than the first tell too little, so a search always keeps as many.
    static constexpr std::array<std::uint32_t, 6> kDepths{10, 16, 32, 64, 112, 150};
    static constexpr std::array<double, 14> kTargets{0.5,  0.6,  0.7,  0.8,  0.85, 0.9,  0.92,
                                                     0.94, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995};
    using ByTarget = std::array<float, kTargets.size()>;

    struct Fit {
        Progress weights;
        ByTarget bars;
        ByTarget probes;  // the lists that the first set of its trials read, on average
    };

    static constexpr std::uint32_t kQueries = 384;
    static constexpr std::uint32_t kMinQueries = 100;

    std::uint32_t queries = 0;  // rows that were held out; 0 if nothing was measured

    std::array<Fit, kDepths.size()> usual{};
    // For a query whose neighbours have come since the training, and may lie far from any centroid.
    std::array<Fit, kDepths.size()> drifted{};

    struct Goal {
        double recall;
        std::uint32_t depth;  // past the last of kDepths, it counts as that
    };

    struct Rule {
        Progress weights;
        float bar;

        // By how much the log odds of a miss are too high. A search stops once this is 0 or less.
        QUARRY_PORTABLE float excess(const Progress& progress) const {
            return std::inner_product(weights.begin(), weights.end(), progress.begin(), -bar);
        }
    };
    // Without a measurement these never stop a search.
    Rule usual_rule(Goal goal) const;
    Rule drifted_rule(Goal goal) const;
    float typical_probes(Goal goal) const;
};

// The number of deviations that a normal value stays below with this probability; at least 0.
double normal_quantile(double probability);

}  // namespace quarry::approximate
