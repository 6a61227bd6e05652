// The first pass for short rows on Hopper, where writing and reading their fp16 copy would take as
// long as the product. A thread block takes one set of 256 rows after another. Each warp rounds its
// rows straight into shared memory, and one more warp streams whole blocks of centroids past them.
#include "kernels/kmeans/encode.cuh"
#include "kernels/kmeans/shortlister.cuh"
#include "kernels/search/product_hopper.cuh"

namespace quarry::kmeans {
namespace {

using namespace search::hopper;

constexpr unsigned kMaxStages = 4;
constexpr unsigned kMaxSteps = 13;  // with more, four blocks outgrow the shared memory

// Shared memory is this, two blocks of rows, and a ring of blocks of centroids.
struct alignas(128) Barriers {
    std::uint64_t full[kMaxStages];
    std::uint64_t empty[kMaxStages];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The four warps of a warpgroup multiply each other's rows.
__device__ __forceinline__ void sync_warpgroup(unsigned warp) {
    asm volatile("bar.sync %0, 128;" ::"r"(1 + warp / 4) : "memory");
}

struct Memory {
    Barriers& barriers;
    std::byte* rows;
    std::byte* ring;
    unsigned stages;
    std::uint32_t steps;
    std::uint32_t block_bytes;
};

__device__ __forceinline__ void stream_centroids(const GpuPass& pass, const Memory& memory) {
    RingPosition at;
    for (std::uint32_t first = 2 * blockIdx.x; first < pass.queries / kBlockRows;
         first += 2 * gridDim.x) {
        for (std::uint32_t block = 0; block < pass.blocks.count;
             ++block, at.advance(memory.stages)) {
            std::uint64_t& full = memory.barriers.full[at.stage];
            barrier_wait(memory.barriers.empty[at.stage], at.parity ^ 1);
            barrier_expect(full, memory.block_bytes);
            bulk_copy(memory.ring + at.stage * memory.block_bytes,
                      Shortlister::Block(pass, block).codes, memory.block_bytes, full);
        }
    }
}

template <unsigned Steps>
__device__ __forceinline__ void meet_centroids(const GpuPass& pass, const Memory& memory,
                                               const std::byte* rows, RingPosition& at,
                                               Shortlister judge) {
    constexpr unsigned kStep = fp16::kStepBytes >> 4;  // in a descriptor's units
    float sums[64] = {};
    for (std::uint32_t block = 0; block < pass.blocks.count; ++block, at.advance(memory.stages)) {
        const std::byte* centroids = memory.ring + at.stage * memory.block_bytes;
        const std::uint64_t left = descriptor(search::shared_address(rows));
        const std::uint64_t right = descriptor(search::shared_address(centroids));
        barrier_wait(memory.barriers.full[at.stage], at.parity);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (unsigned step = 0; step < Steps; ++step) {
            multiply_step(sums, left + step * kStep, right + step * kStep, step > 0);
        }
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        asm volatile("wgmma.wait_group.sync.aligned 0;" : QUARRY_SUMS(sums) : : "memory");

        judge.scan(pass, sums, reinterpret_cast<const float*>(centroids + fp16::norms_at(Steps)),
                   {pass, block});
        // Every lane has read norms from the stage, so each must release it.
        fence_async();
        barrier_arrive(memory.barriers.empty[at.stage]);
    }
    judge.finish(pass);
}

// Makes the number of steps a constant, so that a block's products are issued back to back.
template <unsigned Steps = kMaxSteps, typename... Arguments>
__device__ __forceinline__ void meet_in_steps(std::uint32_t steps, Arguments&&... arguments) {
    if (steps == Steps) return meet_centroids<Steps>(arguments...);
    if constexpr (Steps > 1) meet_in_steps<Steps - 1>(steps, arguments...);
}

// An odd last block is done twice.
__device__ __forceinline__ void shortlist_sets(const GpuPass& pass, const RowRanges& all,
                                               const Memory& memory, unsigned warp) {
    const std::uint32_t blocks = pass.queries / kBlockRows;
    const unsigned half = 16 * warp / kBlockRows;
    const unsigned warp_row = 16 * warp % kBlockRows;
    std::byte* codes = memory.rows + half * memory.block_bytes;
    RingPosition at;
    for (std::uint32_t first = 2 * blockIdx.x; first < blocks; first += 2 * gridDim.x) {
        const std::uint32_t number = min(first + half, blocks - 1);
        float squares[2];
        sync_warpgroup(warp);
        encode_rows(pass, block_of(pass, all, number), warp_row + threadIdx.x % 32 / 4, codes,
                    squares);
        fence_async();
        sync_warpgroup(warp);

        const RowRange next = block_of(pass, all, min(number + 2 * gridDim.x, blocks - 1));
        const float* ahead = row_of(pass, next, warp_row + threadIdx.x % 32 / 2);
#pragma unroll 1
        for (std::uint32_t i = threadIdx.x % 2 * 32; i < pass.dimensions; i += 64) {
            asm volatile("prefetch.global.L2 [%0];" ::"l"(ahead + i));
        }
        meet_in_steps(memory.steps, pass, memory,
                      codes + warp_row / kGroupQueries * kGroupQueries * 16, at,
                      Shortlister(number * kBlockRows + warp_row, squares));
    }
}

#endif

__global__ __launch_bounds__(kLaunchBound, 1) void encode_and_shortlist(
    [[maybe_unused]] const GpuPass pass, [[maybe_unused]] const unsigned stages,
    [[maybe_unused]] const __grid_constant__ RowRanges all) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ Barriers barriers[];
    const std::uint32_t steps = fp16::steps(pass.dimensions);
    const auto block_bytes = static_cast<std::uint32_t>(fp16::block_bytes(steps));
    auto* rows = reinterpret_cast<std::byte*>(barriers + 1);
    const Memory memory{barriers[0], rows, rows + 2 * block_bytes, stages, steps, block_bytes};
    if (threadIdx.x == 0) {
        for (unsigned stage = 0; stage < stages; ++stage) {
            barrier_init(memory.barriers.full[stage], 1);
            barrier_init(memory.barriers.empty[stage], kConsumerWarps * 32);
        }
        fence_async();
    }
    __syncthreads();

    // The shuffle keeps descriptors in uniform registers.
    if (const unsigned warp = __shfl_sync(~0U, threadIdx.x / 32, 0); warp < kConsumerWarps) {
        shortlist_sets(pass, all, memory, warp);
    } else if (threadIdx.x % 32 == 0) {
        stream_centroids(pass, memory);
    }
#endif
}

}  // namespace

unsigned fused_stages(std::uint32_t dimensions, const cudaDeviceProp& device) {
    const std::uint32_t steps = fp16::steps(dimensions);
    const std::size_t blocks =
        (device.sharedMemPerBlockOptin - sizeof(Barriers)) / fp16::block_bytes(steps);
    return steps > kMaxSteps ? 0 : std::clamp<unsigned>(blocks, 2, 2 + kMaxStages) - 2;
}

void launch_fused(const GpuPass& pass, const RowRanges& ranges, const cuda::CudaDevice& device) {
    const unsigned stages = fused_stages(pass.dimensions, device.properties());
    const std::size_t shared =
        sizeof(Barriers) + (2 + stages) * fp16::block_bytes(fp16::steps(pass.dimensions));
    const unsigned grid = std::min<unsigned>(ceil_div(pass.queries, kQueries),
                                             device.properties().multiProcessorCount);
    reduction::allow_all_shared_memory(encode_and_shortlist);
    encode_and_shortlist<<<grid, kThreads, shared, device.stream()>>>(pass, stages, ranges);
}

}  // namespace quarry::kmeans
