// The itemsets that one level counts, and those of them that turn out frequent.
#pragma once

#include <functional>

#include "kernels/core/reduction.h"
#include "kernels/itemsets/baskets.h"
#include "kernels/itemsets/lattice.h"

namespace quarry::itemsets {

// A cell for each candidate, in their order.
using Counts = reduction::Object<std::uint32_t>;

// Is told how many there would be before memory is taken for them, and may throw.
using Growth = std::function<void(std::uint64_t count)>;

// The itemsets of one more item than the lattice's last level, all of whose subsets are frequent.
// Those that extend one node of that level are a group.
class Candidates {
public:
    Candidates(const Lattice& lattice, Executor& executor, const Growth& growth);

    std::uint32_t size() const { return size_; }  // items in each
    std::uint32_t count() const { return starts_.back(); }
    std::uint32_t groups() const { return static_cast<std::uint32_t>(starts_.size() - 1); }
    std::uint32_t first_of(std::uint32_t group) const { return starts_[group]; }

    // Every pair is a candidate, so their groups share one list of all ranks.
    std::span<const Rank> last_items(std::uint32_t group) const {
        return std::span(last_items_)
            .subspan(size_ == 2 ? group + 1 : starts_[group], starts_[group + 1] - starts_[group]);
    }

    Level frequent(Counts& counts, std::uint32_t min_count, Executor& executor,
                   const Growth& growth) const;

private:
    std::uint32_t size_;
    std::vector<std::uint32_t> starts_{0};
    std::vector<Rank> last_items_;
};

}  // namespace quarry::itemsets
