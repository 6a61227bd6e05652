// A few queries against the int8 copy or the signs, at the speed of device memory.
#include "kernels/search/pass.cuh"

namespace quarry::search {
namespace {

constexpr unsigned kWarps = 4;
constexpr unsigned kBlockGroups = kBlockRows / int8::kGroupRows;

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

    const unsigned octet = threadIdx.x % 8;
    const unsigned part = threadIdx.x % 32 / 8;
    const unsigned lane = 8 * octet + 2 * part;  // the two rows that this thread judges
    const float2 norms =
        __ldcs(reinterpret_cast<const float2*>(codes + int8::norms_at(pairs)) + lane / 2);
    const uint2 scales =
        __ldcs(reinterpret_cast<const uint2*>(codes + int8::scales_at(pairs)) + lane / 2);

    const std::uint32_t first_query = blockIdx.y * Queries;
    const int* queries[Queries];
    int sums[Queries][8] = {};
#pragma unroll
    for (unsigned q = 0; q < Queries; ++q) {
        queries[q] = reinterpret_cast<const int*>(pass.query_codes) +
                     std::size_t{min(first_query + q, pass.queries - 1)} * pairs;
    }
#pragma unroll 8
    for (std::uint32_t pair = part; pair < pairs; pair += 4) {
        const int4 loaded = __ldcs(reinterpret_cast<const int4*>(codes) + pair * 8 + octet);
        const int words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
        for (unsigned q = 0; q < Queries; ++q) {
            const int query = __ldg(queries[q] + pair);
#pragma unroll
            for (int w = 0; w < 4; ++w) {
                sums[q][2 * w] = __dp2a_lo(query, words[w], sums[q][2 * w]);
                sums[q][2 * w + 1] = __dp2a_hi(query, words[w], sums[q][2 * w + 1]);
            }
        }
    }

    bool keeping = pass.collect;
#pragma unroll
    for (unsigned q = 0; q < Queries; ++q) {
        int dots[2] = {};
#pragma unroll
        for (unsigned i = 0; i < 8; ++i) {
            int sum = sums[q][i] + __shfl_xor_sync(~0U, sums[q][i], 8);
            sum += __shfl_xor_sync(~0U, sum, 16);
            if (i / 2 == part) dots[i % 2] = sum;
        }
        const std::uint32_t query = first_query + q;
        if (query >= pass.queries) break;
        const QueryTerms terms = pass.terms[query];
#pragma unroll
        for (unsigned i = 0; i < 2; ++i) {
            const float norm = i == 0 ? norms.x : norms.y;
            const std::uint32_t scale = i == 0 ? scales.x : scales.y;
            const float cosine = static_cast<float>(dots[i]) * (int8::step(scale) * terms.step) +
                                 (int8::error(scale) + terms.error);
            if (lower_key(pass.curvature, norm, terms.weight, cosine) <= pass.limits[query]) {
                const std::uint32_t row = group * int8::kGroupRows + lane + i;
                offer(pass, query, {run.tile, row, norm, scale, cosine}, keeping);
            }
        }
    }
}

// A warp takes one block, and a thread four adjacent rows.
__global__ __launch_bounds__(kWarps * 32) void count_unlike(const GpuPass pass) {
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

    const float cosine = static_cast<float>(dot) * (int8::step(scale) * own.terms.step) +
                         (int8::error(scale) + own.terms.error);
    const int8::Bound bound = int8::narrow(cosine, scale, own.terms);
    const float error = bound.error + own.terms.error;
    const float lower = lower_key(kCurvature, norm, own.terms.weight, bound.cosine);
    // The top level mixes keys, and so none of its rows is known to have the fewer unlike bits.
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
    count_unlike<<<grid, kWarps * 32, 0, stream>>>(pass);
}

void launch_scan(const GpuPass& pass, cudaStream_t stream) {
    if (pass.queries > 2 && launch_wide_scan(pass, stream)) return;
    const unsigned blocks = ceil_div(pass.blocks.count * kBlockGroups, kWarps);
    if (pass.queries == 1) {
        scan<1><<<blocks, kWarps * 32, 0, stream>>>(pass);
    } else {
        scan<4><<<dim3(blocks, ceil_div(pass.queries, 4U)), kWarps * 32, 0, stream>>>(pass);
    }
}

}  // namespace quarry::search
