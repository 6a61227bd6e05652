// What a search for frequent itemsets is told.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/core/reduction_strategy.h"

namespace quarry::itemsets {

struct Spec {
    std::uint32_t baskets = 0;
    std::uint32_t min_count = 1;
    std::uint32_t max_size = UINT32_MAX;

    // The frequent items in the basket that a random one of them is in. Long baskets weigh more in
    // this than in the mean, as they do in the work. Only the choice of method depends on it.
    double basket_length = 1;

    std::size_t memory_bytes = SIZE_MAX;  // for the whole search
    std::size_t result_bytes = SIZE_MAX;  // for the frequent itemsets, which a backend must hold

    reduction::Strategy strategy = reduction::Strategy::automatic;
    std::optional<bool> bitmaps = {};  // overrides the choice of method
};

}  // namespace quarry::itemsets
