// The product of two fp16 blocks, on the tensor cores of any GPU from sm_75 on. It is left in
// registers, for the caller to test there.
#pragma once

#include <cuda_pipeline.h>

#include "kernels/search/bounds.h"

namespace quarry::search {

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
    return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

namespace product {

// A thread block takes 128 queries by 128 rows.
constexpr unsigned kThreads = 128;

// Three stages let two thread blocks share the 64 kB of sm_75. Later chips have room for a fourth.
#if __CUDA_ARCH__ >= 800
constexpr unsigned kStages = 4;
#else
constexpr unsigned kStages = 3;
#endif

// Four 8 x 8 matrices; lane i supplies the address of row i % 8 of matrix i / 8.
__device__ __forceinline__ void load_matrices(std::uint32_t (&out)[4], const std::byte* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// 16 queries by 8 rows by 16 dimensions.
__device__ __forceinline__ void multiply(float* sums, const std::uint32_t (&queries)[4],
                                         std::uint32_t low, std::uint32_t high) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(queries[0]), "r"(queries[1]), "r"(queries[2]), "r"(queries[3]), "r"(low), "r"(high));
#else
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(queries[2 * half]), "r"(queries[2 * half + 1]), "r"(half == 0 ? low : high));
    }
#endif
}

// Where a warp's part of the product begins.
struct Corner {
    unsigned query;
    unsigned row;
};

// All threads of a block call this together. Each warp gets `Parts` times 16 queries by 2 `Count`
// rows, and in a part a thread holds, for two queries eight apart, two adjacent rows of every
// eight: sums[part][4 j + 2 q + r] is query q against row 8 j + r. Returns the rows' norms, in
// shared memory.
template <unsigned Parts, unsigned Count>
__device__ __forceinline__ const float* multiply_blocks(float (&sums)[Parts][Count], Corner corner,
                                                        const std::byte* queries,
                                                        const std::byte* rows,
                                                        std::uint32_t steps) {
    __shared__ alignas(128) std::byte stages[kStages][2][fp16::kStepBytes];
    __shared__ alignas(8) float norms[kBlockRows];

    const auto fetch = [&](std::uint32_t step) {
#pragma unroll
        for (unsigned i = 0; i < 4; ++i) {
            const unsigned at = (i % 2 * kThreads + threadIdx.x) * 16;
            if (step < steps) {
                __pipeline_memcpy_async(&stages[step % kStages][i / 2][at],
                                        (i < 2 ? queries : rows) + step * fp16::kStepBytes + at,
                                        16);
            }
        }
        __pipeline_commit();
    };
    for (std::uint32_t step = 0; step + 1 < kStages; ++step) fetch(step);
    norms[threadIdx.x] = reinterpret_cast<const float*>(rows + fp16::norms_at(steps))[threadIdx.x];

    const unsigned lane = threadIdx.x % 32;
    const unsigned lane_at = lane / 16 * fp16::kOctetBytes + lane % 16 * 16;
    for (std::uint32_t step = 0; step < steps; ++step) {
        __pipeline_wait_prior(kStages - 2);
        __syncthreads();
        fetch(step + kStages - 1);
        std::uint32_t a[Parts][4];
        std::uint32_t b[Count / 8][4];
#pragma unroll
        for (unsigned i = 0; i < Parts; ++i) {
            load_matrices(a[i], &stages[step % kStages][0][lane_at + (corner.query + 16 * i) * 16]);
        }
#pragma unroll
        for (unsigned i = 0; i < Count / 8; ++i) {
            load_matrices(b[i], &stages[step % kStages][1][lane_at + (corner.row + 16 * i) * 16]);
        }
#pragma unroll
        for (unsigned i = 0; i < Parts; ++i) {
#pragma unroll
            for (unsigned j = 0; j < Count / 4; ++j) {
                multiply(&sums[i][4 * j], a[i], b[j / 2][j % 2], b[j / 2][j % 2 + 2]);
            }
        }
    }
    return norms + corner.row;
}

}  // namespace product
}  // namespace quarry::search
