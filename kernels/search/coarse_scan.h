// The inner pass of a search: the part that differs between processors. A coarse scan keeps every
// row whose lower key is within its query's limit, and lowers the limits as it goes. A row that the
// query's mask lacks does neither.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/core/device.h"
#include "kernels/core/executor.h"
#include "kernels/core/feed.h"
#include "kernels/search/bounds.h"

namespace quarry::search {

inline constexpr std::size_t kMaxCoarseScanQueries = 16384;

struct alignas(16) Candidate {
    std::uint32_t query;
    std::uint32_t tile;
    std::uint32_t row;
    float lower;
};

// A batch of tiles is one sequence of blocks, and a Run says where a tile stands in it.
struct alignas(16) Run {
    const std::byte* codes;
    std::uint32_t first_block;
    std::uint32_t tile;
    std::uint32_t rows = 0;  // of the tile
};

// Serves anything that has a first_block.
template <typename Range>
QUARRY_PORTABLE const Range& run_of(const Range* runs, std::uint32_t count, std::uint32_t block) {
    while (count > 1) {
        const std::uint32_t half = count / 2;
        if (runs[half].first_block <= block) runs += half;
        count -= half;
    }
    return *runs;
}

struct Blocks {
    std::uint32_t first;
    std::uint32_t count;
};

struct CoarseScanTask {
    Precision precision;
    std::uint32_t dimensions;
    float curvature;
    std::uint32_t k;
    std::uint32_t slot_bits;
    std::uint32_t capacity;  // candidates; at least a block's worth for every query
    std::span<const std::byte> codes;
    std::span<const QueryTerms> terms;
    std::span<const float> limits;

    // See MaskView.
    std::span<const std::uint64_t> masks = {};
    std::uint32_t mask_stride = 0;

    bool has_one_mask() const {
        return !masks.empty() && std::ranges::count(terms, terms.front().mask, &QueryTerms::mask) ==
                                     std::ssize(terms);
    }
};

// How a processor likes its work cut.
struct BatchSizing {
    std::size_t seed_rows;       // looked at first, to get limits worth testing against
    std::size_t growth;          // each scan may take this many times the rows seen so far
    std::size_t batch_bytes;     // about as much as it gets through in a turn
    std::size_t least_rows = 0;  // that are worth a scan of their own
};

class CoarseScan {
public:
    CoarseScan() = default;
    CoarseScan(const CoarseScan&) = delete;
    CoarseScan& operator=(const CoarseScan&) = delete;
    virtual ~CoarseScan() = default;

    // What a task's arrays may add up to.
    virtual std::size_t scratch_bytes() const = 0;

    // How many rows it scans for so many queries in the time that the host scores one for them.
    virtual std::size_t rows_per_score(std::size_t queries) const = 0;

    virtual BatchSizing begin(const CoarseScanTask& task) = 0;
    virtual std::unique_ptr<Feed> feed(std::span<const EncodedRef> copies,
                                       std::size_t batch_bytes) = 0;
    virtual void load(std::span<const Run> runs) = 0;

    // Lowers the limits, and keeps nothing.
    virtual void seed(Blocks blocks) = 0;

    // Keeps candidates and lowers the limits. Returns how many it holds; more than the capacity
    // means that some were lost, and the caller must rewind.
    virtual std::size_t scan(Blocks blocks) = 0;
    virtual void rewind(std::size_t held) = 0;

    // Hands over the candidates that are still within their limits, and those limits.
    virtual void drain(std::vector<Candidate>& candidates, std::span<float> limits) = 0;
    virtual void set_limits(std::span<const float> limits) = 0;
};

// Reads int8.
std::unique_ptr<CoarseScan> make_cpu_coarse_scan(Executor& executor);

// Exported by the CUDA module. Its coarse scans read any precision, and use the device's workspace.
using GpuCoarseScanFactory = CoarseScan*(Device&, std::size_t workspace_bytes);
inline constexpr const char* kGpuCoarseScanFactory = "quarry_gpu_coarse_scan";

}  // namespace quarry::search
