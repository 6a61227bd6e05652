// What an evolution is asked for, and what it returns.
#pragma once

#include <optional>

#include "kernels/core/reduction_strategy.h"
#include "kernels/trees/tree.h"

namespace quarry::trees {

inline constexpr std::uint32_t kMaxPopulation = 4096;

struct Options {
    std::optional<double> complexity = std::nullopt;  // none for the default
    std::uint32_t max_depth = kMaxDepth;
    std::uint32_t population = 64;
    std::uint32_t max_generations = 10000;
    std::uint32_t patience = 100;
    std::optional<double> seconds = std::nullopt;
    reduction::Strategy strategy = reduction::Strategy::automatic;
};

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
    double complexity = 0;
    double fitness = 0;
};

}  // namespace quarry::trees
