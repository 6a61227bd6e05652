// A batch of queries against the fp16 copy, on the tensor cores of any GPU from sm_75 on. The
// product is tested against the limits while still in registers, and is never written.
#include <cuda_pipeline.h>

#include "kernels/search/pass.cuh"

namespace quarry::search {
namespace {

// A thread block takes 128 queries by 128 rows, and each of its four warps 64 by 64.
constexpr unsigned kThreads = 128;
constexpr unsigned kWarpSide = 64;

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

__global__ __launch_bounds__(kThreads, 2) void product(const GpuPass pass) {
    __shared__ alignas(128) std::byte stages[kStages][2][fp16::kStepBytes];
    __shared__ alignas(8) float norms[kBlockRows];

    // Neighbouring thread blocks read the same rows, so all but one find them in L2.
    const std::uint32_t query_blocks = ceil_div(pass.queries, kBlockRows);
    const std::uint32_t query_block = blockIdx.x % query_blocks;
    const RowBlock rows(pass, pass.blocks.first + blockIdx.x / query_blocks);
    const std::uint32_t steps = fp16::steps(pass.dimensions);
    const std::byte* sources[2] = {pass.query_codes + query_block * fp16::block_bytes(steps),
                                   rows.codes};

    const auto fetch = [&](std::uint32_t step) {
#pragma unroll
        for (unsigned i = 0; i < 4; ++i) {
            const unsigned at = (i % 2 * kThreads + threadIdx.x) * 16;
            if (step < steps) {
                __pipeline_memcpy_async(&stages[step % kStages][i / 2][at],
                                        sources[i / 2] + step * fp16::kStepBytes + at, 16);
            }
        }
        __pipeline_commit();
    };
    for (std::uint32_t step = 0; step + 1 < kStages; ++step) fetch(step);
    norms[threadIdx.x] =
        reinterpret_cast<const float*>(rows.codes + fp16::norms_at(steps))[threadIdx.x];

    const unsigned lane = threadIdx.x % 32;
    const unsigned warp_query = threadIdx.x / 64 * kWarpSide;
    const unsigned warp_row = threadIdx.x / 32 % 2 * kWarpSide;
    const unsigned lane_at = lane / 16 * fp16::kOctetBytes + lane % 16 * 16;
    float sums[4][32] = {};
    for (std::uint32_t step = 0; step < steps; ++step) {
        __pipeline_wait_prior(kStages - 2);
        __syncthreads();
        fetch(step + kStages - 1);
        std::uint32_t a[4][4];
        std::uint32_t b[4][4];
#pragma unroll
        for (unsigned i = 0; i < 4; ++i) {
            load_matrices(a[i], &stages[step % kStages][0][lane_at + (warp_query + 16 * i) * 16]);
            load_matrices(b[i], &stages[step % kStages][1][lane_at + (warp_row + 16 * i) * 16]);
        }
#pragma unroll
        for (unsigned i = 0; i < 4; ++i) {
#pragma unroll
            for (unsigned j = 0; j < 8; ++j) {
                multiply(&sums[i][4 * j], a[i], b[j / 2][j % 2], b[j / 2][j % 2 + 2]);
            }
        }
    }

    bool keeping = pass.collect;
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
        Fragment(pass, query_block * kBlockRows + warp_query + 16 * i)
            .sift(pass, sums[i], norms + warp_row, rows.tile, rows.first_row + warp_row, keeping);
    }
}

}  // namespace

void launch_product(const GpuPass& pass, cudaStream_t stream) {
    product<<<ceil_div(pass.queries, kBlockRows) * pass.blocks.count, kThreads, 0, stream>>>(pass);
}

}  // namespace quarry::search
