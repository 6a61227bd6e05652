// What an evolution is asked for, and what it returns.
#pragma once

#include <optional>

#include "kernels/core/reduction_strategy.h"
#include "kernels/trees/tree.h"

namespace quarry::trees {

inline constexpr std::uint32_t kMostPopulation = 4096;

struct Options {
    double complexity = 0;
    std::uint32_t max_depth = kMostDepth;
    std::uint32_t population = 64;
    std::uint32_t max_generations = 10000;
    std::uint32_t patience = 1000;
    std::optional<double> seconds = std::nullopt;
    reduction::Strategy strategy = reduction::Strategy::automatic;
};

// A leaf must win back a share of the errors that a single leaf makes, so that a rare class is
// still worth finding, and more than a row or so, which chance would give it. With many classes,
// a small class must be able to pay for a leaf of its own.
inline double default_complexity(std::span<const std::uint64_t> class_rows) {
    double rows = 0;
    for (const std::uint64_t count : class_rows) rows += static_cast<double>(count);
    const double errors = 1 - static_cast<double>(std::ranges::max(class_rows)) / rows;
    const double share = std::min(0.004, 0.25 / static_cast<double>(class_rows.size()));
    return std::max(share * errors, std::min(1.5, rows * errors / 8) / rows);
}

enum class Stop : std::uint8_t { optimal, patience, max_generations, time_limit };

struct Effort {
    Stop stop = Stop::optimal;
    std::uint32_t generations = 0;
    std::uint64_t offspring = 0;
    std::uint64_t counted = 0;  // the offspring that got an exact fitness
    std::uint64_t passes = 0;
};

struct Outcome {
    Tree tree;
    Effort effort;
};

}  // namespace quarry::trees
