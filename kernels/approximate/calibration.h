// What an approximate search needs to reach a recall, measured at build on some of the rows.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "kernels/vector/distance.h"

namespace quarry::approximate {

// Indexes store these numbers.
enum class Method : std::uint32_t { exact = 0, lists = 1, lsh = 2 };

inline constexpr std::array kMethodNames{"exact", "lists", "lsh"};

inline constexpr std::uint32_t kMaxIndexBits = 1024;

// Indexes store this, so its tables are part of their format.
struct Calibration {
    static constexpr std::array<std::uint32_t, 8> kDepths{1, 4, 10, 16, 32, 64, 112, 150};
    static constexpr std::array<double, 14> kTargets{0.5,  0.6,  0.7,  0.8,  0.85, 0.9,  0.92,
                                                     0.94, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995};

    // With 512 queries a recall's standard error is under 0.01. With few it says too little.
    static constexpr std::uint32_t kQueries = 512;
    static constexpr std::uint32_t kMinQueries = 100;

    std::uint32_t queries = 0;  // 0 if there is no calibration

    // For lists, how many to probe. For signatures, Reach::deviations.
    std::array<std::array<float, kTargets.size()>, kDepths.size()> needs{};

    // Well beyond every query's distance at that depth, as comparable() gives it.
    std::array<float, kDepths.size()> farthest{};

    struct Goal {
        double recall;
        double depth;  // past the last of kDepths, it counts as that
    };

    // Nothing for a recall that was not measured.
    std::optional<double> need(Goal goal) const;
    double farthest_at(double depth) const;
};

// A distance without the query's length in it.
inline double comparable(Metric metric, double distance, Vector query) {
    return metric == Metric::ip ? distance / norm(query) : distance;
}

// The number of deviations that a normal value stays below with this probability; at least 0.
double normal_quantile(double probability);

}  // namespace quarry::approximate
