// Eclat: a depth-first search on a bitmap of the baskets for each item. It makes no candidates and
// only one pass, which wins where the baskets are dense and their bitmaps stay in the cache.
#pragma once

#include <optional>

#include "kernels/core/executor.h"
#include "kernels/itemsets/baskets.h"
#include "kernels/itemsets/lattice.h"
#include "kernels/itemsets/spec.h"

namespace quarry::itemsets {

class Eclat {
public:
    static bool suits(const Spec& spec, std::span<const std::uint32_t> item_counts);
    // Without the result.
    static std::size_t bytes(const Spec& spec, std::size_t items);

    // `item_counts` has the number of baskets for each rank.
    Eclat(const Spec& spec, std::span<const std::uint32_t> item_counts);

    // Each tile of ranks, once.
    void add(const Baskets<Rank>& tile);

    // The same as Apriori's. `may_hold` is asked for the itemsets as they grow, and if it refuses
    // there is no result.
    using MayHold = std::function<bool(std::size_t itemsets)>;
    std::optional<Lattice> search(const MayHold& may_hold, Executor& executor);

private:
    bool extend(std::uint32_t size, std::uint32_t first, std::uint32_t end, const MayHold& may_hold,
                Executor& executor);

    Spec spec_;
    std::size_t words_;  // of a bitmap
    std::size_t added_ = 0;
    Lattice lattice_;
    // For each size, the bitmaps of the siblings that are being extended.
    std::vector<std::vector<std::uint64_t>> bitmaps_;
    std::size_t found_ = 0;
    std::size_t granted_ = 0;
    std::size_t intersections_ = 0;  // since the last checkpoint
};

}  // namespace quarry::itemsets
