// The closed and the maximal itemsets among the frequent ones.
#pragma once

#include "kernels/core/executor.h"
#include "kernels/itemsets/lattice.h"

namespace quarry::itemsets {

// No superset of a closed itemset is in as many baskets, and none of a maximal one is frequent.
enum class Kind : std::uint8_t { all, closed, maximal };

// For each level, whether each of its nodes has a superset in the next that rules it out.
std::vector<std::vector<bool>> ruled_out(const Lattice& lattice, Kind kind, Executor& executor);

}  // namespace quarry::itemsets
