// Apriori: one pass over the baskets for each size of itemset.
//
//     while (apriori.next_level(...)) apriori.count(all tiles, ...);
#pragma once

#include <functional>
#include <memory>
#include "kernels/core/time_slice.h"
#include "kernels/itemsets/counting.h"
#include "kernels/itemsets/spec.h"

namespace quarry::itemsets {

class Apriori {
public:
    // The search goes on with less if an `ideal` amount is refused, and fails if the `least` is.
    enum class Need : std::uint8_t { ideal, least };
    // Is asked for all the bytes that the search is about to hold, and returns whether it may.
    using Hold = std::function<bool(std::size_t bytes, Need need)>;

    // `item_counts` has the number of baskets for each rank.
    Apriori(const Spec& spec, std::span<const std::uint32_t> item_counts, Hold hold);
    ~Apriori();

    // Ends the level that was counted, and returns whether there is another to count. `gpus`
    // describes those that will, if any.
    bool next_level(std::span<const Profile> gpus, Executor& executor);

    // Each tile of ranks goes to one of these, once a level. Several GPUs may count at once.
    void count(std::span<const EncodedRef> tiles, Executor& executor);
    void count(std::span<const EncodedRef> tiles, GpuCounter& gpu, TimeSlice& time_slice,
               Executor& executor);

    const Lattice& lattice() const { return lattice_; }

private:
    struct Pass;

    void begin_level(std::span<const Profile> gpus, Executor& executor);
    reduction::Plan hold_counts(unsigned cpu_threads) const;
    void end_level(Executor& executor);
    std::size_t lattice_bytes() const;
    bool try_hold(std::size_t bytes, Need need = Need::least) const;
    Error too_many_candidates(std::uint64_t count) const;

    Spec spec_;
    Hold hold_;
    Lattice lattice_;
    std::unique_ptr<Pass> pass_;
};

}  // namespace quarry::itemsets
