// What the GPU's search of lists reads and writes. All the pointers are to device memory.
#pragma once

#include "kernels/approximate/model.h"
#include "kernels/approximate/probing.h"
#include "kernels/approximate/rabitq.h"
#include "kernels/core/device.h"

namespace quarry::approximate {

struct ListExtent {
    std::uint32_t first_block;
    std::uint32_t rows;
};

enum class SlotState : std::uint8_t { empty, filled, new_row };

struct ListsView {
    ModelView model;
    BlockLayout layout;
    float curvature;
    const ListExtent* extents;  // from list 1 on
    const std::byte* blocks;
    std::uint32_t segments;
    std::uint32_t slots;  // of each segment
    const SlotState* states;
    const std::byte* codes;
};

// A query is this header, then its table, then its point's integers.
//
// The table has QueryTable's levels. A lane of a warp has every fourth byte of a row's bits,
// and takes four of those at a time, so the table is [16 bytes of bits][lane of 4][bit][byte of 4].
struct alignas(16) PackedQuery {
    float unit;  // of the point; NaN if the lists cannot serve the query
    float square;
    // These are its QueryTable's.
    float step;
    float offset;
    float deviation;
    std::int32_t least_sum;  // of the levels at any row's set bits

    static constexpr std::size_t table_bytes(BlockLayout layout) {
        return 8 * round_up<std::size_t>(layout.bytes_per_row, 16);
    }
    static constexpr std::size_t table_place(std::size_t byte, std::size_t bit) {
        return byte / 16 * 128 + byte % 4 * 32 + bit * 4 + byte % 16 / 4;
    }
    static constexpr std::size_t bytes(BlockLayout layout, std::uint32_t dimensions) {
        return sizeof(PackedQuery) + table_bytes(layout) +
               round_up(dimensions, 8U) * sizeof(std::int16_t);
    }
};

struct ProbeHit {
    std::uint32_t place;
    float lower;
};

struct Probed {
    // For a query that has read too many rows, or outgrown the room for its route or candidates.
    static constexpr std::uint32_t kUnsettled = UINT32_MAX;

    std::uint32_t first_hit;
    std::uint32_t hits;
    std::uint32_t lists_read;
    std::uint32_t rows_scanned;
};

struct ProbeBatch {
    static constexpr std::uint32_t kMaxK = 256;

    ListsView lists;
    ProbeRule rule;
    std::uint32_t max_rows;  // that a query may read
    std::uint32_t size;
    const std::byte* queries;
    Probed* probed;
    std::uint32_t* hit_count;  // starts at 0, and may pass max_hits
    std::uint32_t max_hits;
    ProbeHit* hits;
};

// Exported by the CUDA module. Returns false if a query is too long for this GPU's shared memory.
using GpuProber = bool(Device&, const ProbeBatch&);
inline constexpr const char* kGpuProber = "quarry_gpu_probe";

}  // namespace quarry::approximate
