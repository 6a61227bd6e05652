// Up to 32 queries in one reading of the int8 copy, on tensor cores. The sums are the integers that
// scan_cuda.cu finds: a query's int16 is a signed upper byte and an unsigned lower one.
#include <algorithm>

#include "kernels/core/device_cuda.cuh"
#include "kernels/search/pass.cuh"

namespace quarry::search {
namespace {

using cuda::check;

constexpr unsigned kWarps = 4;
constexpr unsigned kBlockGroups = kBlockRows / int8::kGroupRows;

// One product takes 16 pairs of dimensions, and an octet of queries.
constexpr unsigned kStepPairs = 16;
constexpr unsigned kOctet = 8;

// What every GPU gives a block.
constexpr std::size_t kMaxSharedBytes = 63 * kKiB;

// For a step, a thread holds four pairs of the same row or query: those at lane % 4, and 4, 8 and
// 12 further on. `rows` has those of two rows, by halves of the step.
template <bool kSigned>
__device__ __forceinline__ void multiply_add(int (&sums)[4], const unsigned (&rows)[4],
                                             uint2 query) {
#if __CUDA_ARCH__ >= 800
#define QUARRY_MMA(type)                                                       \
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8." type                       \
        ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])           \
        : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(query.x), "r"(query.y))
#else
#define QUARRY_MMA(type)                                                                         \
    _Pragma("unroll") for (int i = 0; i < 4; ++i) asm(                                           \
        "mma.sync.aligned.m8n8k16.row.col.s32.s8." type ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : \
        "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1]) : "r"(rows[i]),                         \
        "r"(i < 2 ? query.x : query.y))
#endif
    if constexpr (kSigned) {
        QUARRY_MMA("s8");
    } else {
        QUARRY_MMA("u8");
    }
#undef QUARRY_MMA
}

// One thread's share of a step, for one query: lower bytes in x and y, upper ones in z and w.
__device__ uint4 split_query(const GpuPass& pass, std::uint32_t query, std::uint32_t first_pair) {
    const std::uint32_t pairs = int8::pairs(pass.dimensions);
    const auto* codes = reinterpret_cast<const unsigned*>(pass.query_codes);
    unsigned words[4];
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
        const std::uint32_t pair = first_pair + 4 * i;
        words[i] = query < pass.queries && pair < pairs
                       ? codes[query * int8::query_words(pairs) + pair]
                       : 0;
    }
    return {__byte_perm(words[0], words[1], 0x6420), __byte_perm(words[2], words[3], 0x6420),
            __byte_perm(words[0], words[1], 0x7531), __byte_perm(words[2], words[3], 0x7531)};
}

__device__ __noinline__ bool keep(const GpuPass& pass, std::uint32_t query, Int8Row row,
                                  bool keeping) {
    offer(pass, query, row, keeping);
    return keeping;
}

// A warp takes one group at a time. A thread reads eight adjacent rows of it, and ends with their
// sums for two queries of each octet.
template <unsigned Octets>
__global__ __launch_bounds__(kWarps * 32) void wide_scan(const __grid_constant__ GpuPass pass) {
    extern __shared__ uint4 queries[];         // by step, octet and lane
    __shared__ float4 terms[Octets * kOctet];  // weight, error, step, limit

    const std::uint32_t pairs = int8::pairs(pass.dimensions);
    const std::uint32_t steps = ceil_div(pairs, kStepPairs);
    const std::uint32_t first_query = blockIdx.y * Octets * kOctet;
    for (std::uint32_t i = threadIdx.x; i < steps * Octets * 32; i += kWarps * 32) {
        queries[i] = split_query(pass, first_query + i % (Octets * 32) / 4,
                                 i / (Octets * 32) * kStepPairs + i % 4);
    }
    if (threadIdx.x < Octets * kOctet) {
        const std::uint32_t query = min(first_query + threadIdx.x, pass.queries - 1);
        const QueryTerms own = pass.terms[query];
        terms[threadIdx.x] = {query == first_query + threadIdx.x ? own.weight : nanf(""), own.error,
                              own.step, pass.limits[query]};
    }
    __syncthreads();

    const unsigned lane = threadIdx.x % 32;
    bool keeping = pass.collect;
    for (std::uint32_t index = blockIdx.x * kWarps + threadIdx.x / 32;
         index < pass.blocks.count * kBlockGroups; index += gridDim.x * kWarps) {
        const Run run = run_of(pass.runs, pass.run_count, pass.blocks.first + index / kBlockGroups);
        const std::uint32_t group = (pass.blocks.first - run.first_block) * kBlockGroups + index;
        const std::byte* codes = run.codes + group * int8::group_bytes(pairs);
        if (pass.masks.word(pass.shared_mask, run.tile, group * int8::kGroupRows) == 0) continue;

        // Past the last pair it reads that one again, against zeros.
        const auto load = [&](std::uint32_t step, uint4(&to)[4]) {
#pragma unroll
            for (unsigned i = 0; i < 4; ++i) {
                const std::uint32_t pair = min(step * kStepPairs + 4 * i + lane % 4, pairs - 1);
                to[i] = __ldcs(reinterpret_cast<const uint4*>(codes) + pair * 8 + lane / 4);
            }
        };
        int lower[Octets][4][4] = {};
        int upper[Octets][4][4] = {};
        const auto multiply = [&](std::uint32_t step, const uint4(&from)[4]) {
            unsigned rows[4][4];
#pragma unroll
            for (unsigned half = 0; half < 2; ++half) {
                const uint4 &a = from[2 * half], &b = from[2 * half + 1];
                const unsigned words[4][2] = {{a.x, b.x}, {a.y, b.y}, {a.z, b.z}, {a.w, b.w}};
#pragma unroll
                for (unsigned w = 0; w < 4; ++w) {
                    rows[w][2 * half] = __byte_perm(words[w][0], words[w][1], 0x5410);
                    rows[w][2 * half + 1] = __byte_perm(words[w][0], words[w][1], 0x7632);
                }
            }
#pragma unroll
            for (unsigned octet = 0; octet < Octets; ++octet) {
                const uint4 query = queries[(step * Octets + octet) * 32 + lane];
#pragma unroll
                for (unsigned w = 0; w < 4; ++w) {
                    multiply_add<false>(lower[octet][w], rows[w], {query.x, query.y});
                    multiply_add<true>(upper[octet][w], rows[w], {query.z, query.w});
                }
            }
        };

        // Few warps fit beside so many sums, so each keeps three steps under way.
        uint4 loaded[3][4];
#pragma unroll
        for (unsigned i = 0; i < 3; ++i) load(i, loaded[i]);
        // The norms and scales, for which there are no registers yet.
        if (const std::size_t at = int8::norms_at(pairs) + 128 * lane; at < int8::rests_at(pairs)) {
            asm volatile("prefetch.global.L2 [%0];" ::"l"(codes + at));
        }
        for (std::uint32_t step = 0; step < steps; step += 3) {
#pragma unroll
            for (unsigned i = 0; i < 3; ++i) {
                if (step + i < steps) multiply(step + i, loaded[i]);
                if (step + i + 3 < steps) load(step + i + 3, loaded[i]);
            }
        }

        const auto* norms = reinterpret_cast<const float2*>(codes + int8::norms_at(pairs));
        const auto* scales = reinterpret_cast<const uint2*>(codes + int8::scales_at(pairs));
        float2 row_norms[4];
        uint2 row_scales[4];
#pragma unroll
        for (unsigned w = 0; w < 4; ++w) {
            row_norms[w] = __ldg(norms + lane / 4 * 4 + w);
            row_scales[w] = __ldg(scales + lane / 4 * 4 + w);
        }
#pragma unroll
        for (unsigned q = 0; q < 2 * Octets; ++q) {
            const std::uint32_t query = q / 2 * kOctet + lane % 4 * 2 + q % 2;
            const float4 own = terms[query];
#pragma unroll
            for (unsigned row = 0; row < 8; ++row) {
                const unsigned w = row / 2;
                const unsigned at = row % 2 * 2 + q % 2;
                const auto dot = static_cast<int>(256U * upper[q / 2][w][at] + lower[q / 2][w][at]);
                const float norm = row % 2 == 0 ? row_norms[w].x : row_norms[w].y;
                const std::uint32_t scale = row % 2 == 0 ? row_scales[w].x : row_scales[w].y;
                const float cosine = static_cast<float>(dot) * (int8::step(scale) * own.z) +
                                     (int8::error(scale) + own.y);
                if (!(lower_key(pass.curvature, norm, own.x, cosine) <= own.w)) continue;
                const std::uint32_t number = group * int8::kGroupRows + lane / 4 * 8 + row;
                keeping = keep(pass, first_query + query, {run.tile, number, norm, scale, cosine},
                               keeping);
            }
        }
    }
}

template <unsigned Octets>
bool launch(const GpuPass& pass, cudaStream_t stream) {
    const std::size_t shared_bytes =
        ceil_div(int8::pairs(pass.dimensions), kStepPairs) * Octets * 32 * sizeof(uint4);
    if (shared_bytes > kMaxSharedBytes) return false;
    int device = 0;
    int processors = 0;
    int each = 0;
    check(cudaFuncSetAttribute(wide_scan<Octets>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               kMaxSharedBytes),
          "size shared memory");
    check(cudaGetDevice(&device), "size a launch");
    check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device),
          "size a launch");
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, wide_scan<Octets>, kWarps * 32,
                                                        shared_bytes),
          "size a launch");
    const dim3 blocks(std::min(ceil_div(pass.blocks.count * kBlockGroups, kWarps),
                               static_cast<unsigned>(each * processors)),
                      ceil_div(pass.queries, Octets * kOctet));
    wide_scan<Octets><<<blocks, kWarps * 32, shared_bytes, stream>>>(pass);
    return true;
}

}  // namespace

bool launch_wide_scan(const GpuPass& pass, cudaStream_t stream) {
    return (pass.queries > 2 * kOctet && launch<4>(pass, stream)) ||
           (pass.queries > kOctet && launch<2>(pass, stream)) || launch<1>(pass, stream);
}

}  // namespace quarry::search
