// How threads share a reduction object.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/core/cache_size.h"
#include "kernels/core/portable.h"

namespace quarry::reduction {

enum class Strategy : std::uint8_t {
    automatic,
    replication,
    full_locking,
    optimized_locking,
    cache_locking,
    atomics
};

inline constexpr std::array kStrategies{Strategy::automatic,     Strategy::replication,
                                        Strategy::full_locking,  Strategy::optimized_locking,
                                        Strategy::cache_locking, Strategy::atomics};

// As quarry.reduction_strategy spells it.
constexpr const char* name_of(Strategy strategy) {
    constexpr std::array names{"auto",          "replication", "full_locking", "optimized_locking",
                               "cache_locking", "atomics"};
    return names[static_cast<std::size_t>(strategy)];
}

// What an algorithm knows of an object before it folds anything.
struct Plan {
    std::size_t cells = 0;
    Strategy strategy = Strategy::automatic;
    unsigned threads = 1;

    // Replication makes no more copies than fit, and threads then wait for one. The cells and their
    // locks are allocated whatever this says.
    std::size_t memory_bytes = SIZE_MAX;

    std::uint64_t folds = UINT64_MAX;  // about how many values one pass folds
    std::size_t run_cells = 1;         // about how many of them come in one run
};

// Never `automatic`. The limits come from the sweep in docs/reduction.md.
inline Strategy choose(const Plan& plan, std::size_t cell_bytes) {
    // Each copy but the first is more to clear and merge, which costs about what a fold saves on
    // this many of its bytes.
    constexpr std::size_t kBytesPerFold = 8;

    if (plan.strategy != Strategy::automatic) return plan.strategy;
    if (plan.threads == 1) return Strategy::replication;
    const std::size_t bytes = plan.cells * cell_bytes * plan.threads;
    const std::size_t further = bytes - plan.cells * cell_bytes;
    const bool copies_pay = bytes <= plan.memory_bytes && further / kBytesPerFold <= plan.folds;
    if (plan.run_cells > 1) return copies_pay ? Strategy::replication : Strategy::cache_locking;
    // A single fold that misses the cache waits for memory either way, and copies only add misses.
    return copies_pay && bytes < last_cache_bytes() ? Strategy::replication : Strategy::atomics;
}

}  // namespace quarry::reduction
