// A few queries against the int8 copy, at the speed of device memory.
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

}  // namespace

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
