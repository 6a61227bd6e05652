// Counting on CPU threads.
#pragma once

#include "kernels/itemsets/plan.h"

namespace quarry::itemsets {

Profile cpu_profile();

// Holds one level's scratch memory.
class CpuCounter {
public:
    static std::size_t bytes_per_thread(const Plan& plan, const Candidates& candidates);

    CpuCounter(const Plan& plan, std::span<const Slice> slices, unsigned threads);

    void count(std::span<const EncodedRef> tiles, Counts& counts, Executor& executor);

private:
    // A range of a tile: of its baskets for bitmaps, and else of its items.
    struct Block {
        const std::byte* tile;
        std::uint32_t first;
    };
    struct alignas(64) Line {
        std::array<std::uint64_t, 8> words;
    };
    struct Scratch {
        BigVector<Line> bits;
        BigVector<std::uint16_t> counts;
    };

    std::span<const std::uint16_t> count_bitmaps(const SliceView& slice, Block block,
                                                 Scratch& scratch) const;

    template <typename Cells>
    void count_lists(SliceView slice, Block block, Cells& cells) const;

    std::vector<SliceView> slices_;
    bool bitmaps_;
    std::uint32_t block_size_;
    std::vector<Scratch> scratch_;  // for each thread
};

}  // namespace quarry::itemsets
