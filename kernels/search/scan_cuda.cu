// A few queries against the int8 copy or the signs, at the speed of device memory.
#include "kernels/search/pass.cuh"

namespace quarry::search {
namespace {

constexpr unsigned kWarps = 4;
constexpr unsigned kBlockGroups = kBlockRows / int8::kGroupRows;

// Four threads, eight lanes apart, each hold a part of the sums of the same eight rows. Each adds
// the totals of two rows to its `dots`.
__device__ __forceinline__ void gather(const int (&sums)[8], unsigned part, int (&dots)[2]) {
    const bool upper = part >= 2;
    const bool odd = part % 2 == 1;
    int four[4];
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
        four[i] = (upper ? sums[4 + i] : sums[i]) +
                  __shfl_xor_sync(~0U, upper ? sums[i] : sums[4 + i], 16);
    }
#pragma unroll
    for (unsigned i = 0; i < 2; ++i) {
        dots[i] +=
            (odd ? four[2 + i] : four[i]) + __shfl_xor_sync(~0U, odd ? four[i] : four[2 + i], 8);
    }
}

// A warp takes one group. Eight lanes read a pair of dimensions for all 64 rows, so each load of
// the warp is 512 adjacent bytes.
template <unsigned Queries>
__global__ __launch_bounds__(kWarps * 32) void scan(const GpuPass pass) {
    const std::uint32_t index = blockIdx.x * kWarps + threadIdx.x / 32;
    if (index >= pass.blocks.count * kBlockGroups) return;
    const Run run = run_of(pass.runs, pass.run_count, pass.blocks.first + index / kBlockGroups);
    const std::uint32_t group = (pass.blocks.first - run.first_block) * kBlockGroups + index;
    const std::uint32_t pairs = int8::pairs(pass.dimensions);
    const std::byte* codes = run.codes + group * int8::group_bytes(pairs);
    if (pass.masks.word(pass.shared_mask, run.tile, group * int8::kGroupRows) == 0) return;

    const unsigned octet = threadIdx.x % 8;
    const unsigned part = threadIdx.x % 32 / 8;
    const unsigned lane = 8 * octet + 2 * part;  // the two rows that this thread judges
    const float2 two_norms =
        __ldcs(reinterpret_cast<const float2*>(codes + int8::norms_at(pairs)) + lane / 2);
    const uint2 two_scales =
        __ldcs(reinterpret_cast<const uint2*>(codes + int8::scales_at(pairs)) + lane / 2);
    const float norms[2] = {two_norms.x, two_norms.y};
    const std::uint32_t scales[2] = {two_scales.x, two_scales.y};
    static_assert(int8::kMaxStages == 32);
    const float rests =
        __ldcs(reinterpret_cast<const float*>(codes + int8::rests_at(pairs)) + threadIdx.x % 32);

    std::uint32_t numbers[Queries];
    const int* queries[Queries];
    unsigned marks[Queries];
    int dots[Queries][2] = {};
#pragma unroll
    for (unsigned q = 0; q < Queries; ++q) {
        numbers[q] = min(blockIdx.y * Queries + q, pass.queries - 1);
        queries[q] = reinterpret_cast<const int*>(pass.query_codes) +
                     std::size_t{numbers[q]} * int8::query_words(pairs);
        marks[q] =
            pass.masks.word(pass.terms[numbers[q]].mask, run.tile, group * int8::kGroupRows) >>
            lane;
    }
    const auto within = [&](unsigned q, unsigned i, float rest) {
        const QueryTerms& terms = pass.terms[numbers[q]];
        const float cosine = int8::most_cosine(dots[q][i], scales[i], terms) + rest;
        return (marks[q] >> i & 1) != 0 &&
               lower_key(pass.curvature, norms[i], terms.weight, cosine) <= pass.limits[numbers[q]];
    };

    for (std::uint32_t first = 0, stage = 0; first < pairs; ++stage) {
        int sums[Queries][8] = {};
        for (const std::uint32_t end = min(pairs, first + int8::stage_pairs(pairs)); first < end;
             first += int8::kStageUnit) {
            int4 loaded[int8::kStageUnit / 4];
#pragma unroll
            for (unsigned i = 0; i < int8::kStageUnit / 4; ++i) {
                const std::uint32_t pair = first + 4 * i + part;
                loaded[i] = pair < pairs
                                ? __ldcs(reinterpret_cast<const int4*>(codes) + pair * 8 + octet)
                                : int4{};
            }
#pragma unroll
            for (unsigned i = 0; i < int8::kStageUnit / 4; ++i) {
                const int words[4] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
#pragma unroll
                for (unsigned q = 0; q < Queries; ++q) {
                    const int query = __ldg(queries[q] + min(first + 4 * i + part, pairs - 1));
#pragma unroll
                    for (int w = 0; w < 4; ++w) {
                        sums[q][2 * w] = __dp2a_lo(query, words[w], sums[q][2 * w]);
                        sums[q][2 * w + 1] = __dp2a_hi(query, words[w], sums[q][2 * w + 1]);
                    }
                }
            }
        }
        const float rows_rest = __shfl_sync(~0U, rests, static_cast<int>(stage));
        bool hopeful = false;
#pragma unroll
        for (unsigned q = 0; q < Queries; ++q) {
            gather(sums[q], part, dots[q]);
            const float rest = rows_rest * bits_as<float>(__ldg(queries[q] + pairs + stage));
            hopeful |= within(q, 0, rest) | within(q, 1, rest);
        }
        if (!__any_sync(~0U, hopeful)) return;
    }

    bool keeping = pass.collect;
#pragma unroll
    for (unsigned q = 0; q < Queries; ++q) {
        if (blockIdx.y * Queries + q >= pass.queries) break;
#pragma unroll
        for (unsigned i = 0; i < 2; ++i) {
            if (!within(q, i, 0)) continue;
            const std::uint32_t row = group * int8::kGroupRows + lane + i;
            const float cosine = int8::most_cosine(dots[q][i], scales[i], pass.terms[numbers[q]]);
            offer(pass, numbers[q], {run.tile, row, norms[i], scales[i], cosine}, keeping);
        }
    }
}

// A warp takes one block, and a thread four adjacent rows.
__global__ __launch_bounds__(kWarps * 32) void hamming_distances(const GpuPass pass) {
    const std::uint32_t index = blockIdx.x * kWarps + threadIdx.x / 32;
    if (index >= pass.blocks.count) return;
    const Run run = run_of(pass.runs, pass.run_count, pass.blocks.first + index);
    const std::uint32_t block = pass.blocks.first + index - run.first_block;
    const std::uint32_t words = pass.dimensions;
    const unsigned lane = threadIdx.x % 32;
    const auto* codes =
        reinterpret_cast<const uint4*>(run.codes + block * signs::block_bytes(words)) + lane;
    const std::uint32_t query = blockIdx.y;
    const auto* own = reinterpret_cast<const std::uint32_t*>(pass.query_codes) + query * words;

    int sums[4] = {};
#pragma unroll 8
    for (std::uint32_t word = 0; word < words; ++word) {
        const uint4 loaded = __ldcs(codes + word * 32);
        const std::uint32_t bits = __ldg(own + word);
        sums[0] += __popc(loaded.x ^ bits);
        sums[1] += __popc(loaded.y ^ bits);
        sums[2] += __popc(loaded.z ^ bits);
        sums[3] += __popc(loaded.w ^ bits);
    }
    // A seed has no use for a row that would not lower the limit.
    const float limit = pass.limits[query] - (pass.collect ? 0 : pass.terms[query].slack + 1);
    bool keeping = pass.collect;
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
        const std::uint32_t row = block * kBlockRows + 4 * lane + i;
        const auto key = static_cast<float>(sums[i]);
        if (key <= limit && row < run.rows) offer(pass, {query, run.tile, row, key}, 0, 0, keeping);
    }
}

// A warp takes one candidate. Its row is strewn over a group, but candidates are few.
__global__ __launch_bounds__(kWarps * 32) void refine(const GpuPass pass, const GpuRefinement own,
                                                      std::uint32_t held) {
    const std::uint32_t index = blockIdx.x * kWarps + threadIdx.x / 32;
    if (index >= held) return;
    const unsigned lane = threadIdx.x % 32;
    const Candidate candidate = pass.candidates[index];
    const std::uint32_t first_tile = pass.runs[0].tile;
    // The batches before this one may have left the device.
    if (candidate.lower > pass.limits[0] || candidate.tile < first_tile) {
        if (lane == 0) own.keys[index] = nanf("");
        return;
    }
    const Run run = pass.runs[candidate.tile - first_tile];
    const std::uint32_t pairs = int8::pairs(own.dimensions);
    const std::byte* group = run.codes +
                             ceil_div(run.rows, kBlockRows) * signs::block_bytes(pass.dimensions) +
                             candidate.row / int8::kGroupRows * int8::group_bytes(pairs);
    const unsigned row = candidate.row % int8::kGroupRows;
    const float norm = reinterpret_cast<const float*>(group + int8::norms_at(pairs))[row];
    const std::uint32_t scale =
        reinterpret_cast<const std::uint32_t*>(group + int8::scales_at(pairs))[row];
    int dot = 0;
#pragma unroll 8
    for (std::uint32_t pair = lane; pair < pairs; pair += 32) {
        const auto* codes = reinterpret_cast<const std::uint16_t*>(group + pair * int8::kPairBytes);
        dot = __dp2a_lo(own.codes[pair], static_cast<int>(codes[row]), dot);
    }
    for (unsigned step = 16; step > 0; step /= 2) dot += __shfl_xor_sync(~0U, dot, step);

    const int8::Bound bound =
        int8::narrow(int8::most_cosine(dot, scale, own.terms), scale, own.terms);
    const float error = bound.error + own.terms.error;
    const float lower = lower_key(kCurvature, norm, own.terms.weight, bound.cosine);
    // The top level mixes keys, and so none of its rows is known to have the fewer differing bits.
    const std::uint32_t level = GpuRefinement::level(candidate.lower, pass.limits[0]);
    if (lane == 0) own.keys[index] = level + 1 < GpuRefinement::kLevels ? lower : nanf("");
    if (isnan(lower)) return;
    const std::uint32_t upper = ordered(upper_key(lower, kCurvature, norm, own.terms, error));
    for (std::uint32_t below = lane; below <= level; below += 32) {
        std::uint32_t* slot = own.slots + (below << own.slot_bits) +
                              slot_of(candidate.tile, candidate.row, own.slot_bits);
        if (upper < __ldcg(slot)) atomicMin(slot, upper);
    }
}

}  // namespace

void launch_refinement(const GpuPass& pass, const GpuRefinement& refinement, std::uint32_t held,
                       cudaStream_t stream) {
    refine<<<ceil_div(held, kWarps), kWarps * 32, 0, stream>>>(pass, refinement, held);
}

void launch_signs(const GpuPass& pass, cudaStream_t stream) {
    const dim3 grid(ceil_div(pass.blocks.count, kWarps), pass.queries);
    hamming_distances<<<grid, kWarps * 32, 0, stream>>>(pass);
}

void launch_scan(const GpuPass& pass, cudaStream_t stream) {
    if (pass.queries > kMaxStagedQueries && launch_wide_scan(pass, stream)) return;
    const unsigned blocks = ceil_div(pass.blocks.count * kBlockGroups, kWarps);
    if (pass.queries == 1) {
        scan<1><<<blocks, kWarps * 32, 0, stream>>>(pass);
    } else if (pass.queries == 2) {
        scan<2><<<blocks, kWarps * 32, 0, stream>>>(pass);
    } else {
        scan<4><<<dim3(blocks, ceil_div(pass.queries, 4U)), kWarps * 32, 0, stream>>>(pass);
    }
}

}  // namespace quarry::search
