// The inner pass of a search: the part that differs between processors. A sieve keeps every row
// whose lower key is within its query's limit, and lowers the limits as it goes.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/core/device.h"
#include "kernels/core/executor.h"
#include "kernels/core/feed.h"
#include "kernels/search/bounds.h"

namespace quarry::search {

inline constexpr std::size_t kMaxSieveQueries = 16384;

struct alignas(16) Candidate {
    std::uint32_t query;
    std::uint32_t tile;
    std::uint32_t row;
    float lower;
};

// The queries that a tile is for: a range of SieveTask::members.
struct Audience {
    std::uint32_t first = 0;
    std::uint32_t count = 0;
};

// A batch of tiles is one sequence of blocks, and a Run says where a tile stands in it.
struct alignas(16) Run {
    const std::byte* codes;
    std::uint32_t first_block;
    std::uint32_t tile;
    std::uint32_t rows = 0;  // of the tile
    // These are for tasks that have audiences.
    std::uint32_t skipped_blocks = 0;  // of the tile, before the run starts
    Audience audience = {};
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

// For one query against a copy whose signs are followed by the tile's int8 copy. A sieve may then
// drop a row if k rows with no more unlike bits are surely nearer, since no radius would return it.
struct Refinement {
    std::span<const std::byte> codes = {};  // of the query; none if there is no such copy
    QueryTerms terms = {};
    std::uint32_t dimensions = 0;
    std::uint32_t k = 0;

    static constexpr std::uint32_t kMostK = 256;
};

struct SieveTask {
    Precision precision;
    std::uint32_t dimensions;
    float curvature;
    std::uint32_t k;
    std::uint32_t slot_bits;
    std::uint32_t capacity;  // candidates; at least a block's worth for every query
    std::span<const std::byte> codes;
    std::span<const QueryTerms> terms;
    std::span<const float> limits;

    // One for each tile, or none if every query meets every tile. A GPU needs fp16 for these.
    std::span<const Audience> audiences = {};
    std::span<const std::uint32_t> members = {};

    Refinement refinement = {};

    // How many queries meet the average tile.
    std::size_t mean_audience() const {
        if (audiences.empty()) return terms.size();
        std::size_t total = 0;
        for (const Audience& audience : audiences) total += audience.count;
        return total / audiences.size() + 1;
    }
};

// How a processor likes its work cut.
struct Pace {
    std::size_t seed_rows;       // looked at first, to get limits worth testing against
    std::size_t growth;          // each sift may take this many times the rows seen so far
    std::size_t batch_bytes;     // about as much as it gets through in a turn
    std::size_t least_rows = 0;  // that are worth a sift of their own
};

class Sieve {
public:
    Sieve() = default;
    Sieve(const Sieve&) = delete;
    Sieve& operator=(const Sieve&) = delete;
    virtual ~Sieve() = default;

    // What a task's arrays may add up to.
    virtual std::size_t scratch_bytes() const = 0;

    virtual Pace begin(const SieveTask& task) = 0;
    virtual std::unique_ptr<Feed> feed(std::span<const CopyRef> copies,
                                       std::size_t batch_bytes) = 0;
    virtual void load(std::span<const Run> runs) = 0;

    // Lowers the limits, and keeps nothing.
    virtual void seed(Blocks blocks) = 0;

    // Keeps candidates and lowers the limits. Returns how many it holds; more than the capacity
    // means that some were lost, and the caller must rewind.
    virtual std::size_t sift(Blocks blocks) = 0;
    virtual void rewind(std::size_t held) = 0;

    // Hands over the candidates that are still within their limits, and those limits.
    virtual void drain(std::vector<Candidate>& candidates, std::span<float> limits) = 0;
    virtual void set_limits(std::span<const float> limits) = 0;
};

// Reads int8 and signs.
std::unique_ptr<Sieve> make_cpu_sieve(Executor& executor);

// Exported by the CUDA module. Its sieves read any precision, and use the device's workspace.
using GpuSieveFactory = Sieve*(Device&, std::size_t workspace_bytes);
inline constexpr const char* kGpuSieveFactory = "quarry_gpu_sieve";

}  // namespace quarry::search
