// What differs between processors: the pass that counts slices over tiles of ranks.
#pragma once

#include <functional>

#include "kernels/core/device.h"
#include "kernels/core/reduction_strategy.h"
#include "kernels/itemsets/slice.h"

namespace quarry::itemsets {

// What a plan needs to know of a processor.
struct Profile {
    // Measured, on one core or on a whole GPU.
    struct Nanoseconds {
        double pair;   // a fold into the triangle
        double probe;  // a search for an item among a node's children
        double item;   // reading an item of a basket, or setting its bit
        double bit;    // a basket's bit in the intersection of two rows
    } nanoseconds;

    std::uint32_t most_rows;
    std::uint32_t most_group_cells;  // longer groups of bitmaps are split

    // A slice passes these, its counts included, by one group at most.
    std::size_t slice_bytes;
    std::size_t bitmap_slice_bytes;
};

// Counts as many slices at a time as fit in the device's scratch memory. The caller must hold the
// device's time slice from load() until unload().
class GpuCounter {
public:
    GpuCounter() = default;
    GpuCounter(const GpuCounter&) = delete;
    GpuCounter& operator=(const GpuCounter&) = delete;
    virtual ~GpuCounter() = default;

    virtual Profile profile() const = 0;

    // Returns how many it took from the front: at least one, and the same number each time.
    virtual std::size_t load(std::span<const Slice> slices, reduction::Strategy strategy) = 0;
    virtual std::unique_ptr<Feed> feed(std::span<const EncodedRef> tiles,
                                       std::size_t batch_bytes) = 0;

    // `folds_per_cell` is about how often these tiles will add to a cell.
    virtual void count(std::span<const std::byte* const> tiles, double folds_per_cell) = 0;

    using Receive = std::function<void(std::size_t first_cell, std::span<const std::uint32_t>)>;
    virtual void unload(const Receive& receive) = 0;
};

inline constexpr const char* kGpuCounterFactory = "quarry_gpu_itemset_counter";
using GpuCounterFactory = GpuCounter*(Device& device, std::size_t workspace_bytes);

}  // namespace quarry::itemsets
