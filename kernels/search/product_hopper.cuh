// The product of product.cuh, for Hopper's wgmma and bulk copies.
//
// A thread block keeps 256 queries and streams a range of row blocks past them. One warp copies;
// four warpgroups each multiply 64 queries by 128 rows. They drift apart, so that the tensor cores
// serve three while the fourth tests its results.
//
// What becomes of the products is up to a Judge, one for each warp's 16 queries:
//
//     Judge::Pass                      has query_codes, queries, dimensions and blocks
//     Judge::Block(pass, number)       has the codes of a block of rows
//     Judge(pass, first_query)
//     scan(pass, sums, norms, block)   sums as in one part of multiply_blocks()
//     finish(pass)                     after the last block of the range
#pragma once

#include <cuda_pipeline.h>

#include "kernels/core/device_cuda.cuh"
#include "kernels/search/product.cuh"

namespace quarry::search::hopper {

constexpr unsigned kGroupQueries = 64;
constexpr unsigned kQueries = 2 * kBlockRows;
constexpr unsigned kConsumerWarps = kQueries / 16;
constexpr unsigned kThreads = (kConsumerWarps + 1) * 32;

// These kernels are empty unless they are compiled for sm_90a, and plain sm_90 reports the same
// version. So an empty one takes a single warp, which available() can see, and which makes a launch
// fail.
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
constexpr unsigned kLaunchBound = 32;
#else
constexpr unsigned kLaunchBound = kThreads;
#endif

constexpr unsigned kChunkSteps = 2;
constexpr unsigned kChunkBytes = kChunkSteps * fp16::kStepBytes;
constexpr unsigned kMaxPipelineStages = 12;
constexpr unsigned kMinStages = 5;

struct alignas(128) Control {
    float norms[kConsumerWarps][kBlockRows];
    std::uint64_t full[kMaxPipelineStages];
    std::uint64_t empty[kMaxPipelineStages];
    std::uint64_t queries_loaded;
};

// Shared memory is the Control, the queries if they fit, and a ring of stages. A stage holds a
// chunk of rows and, if the queries do not fit, a chunk of each of their two blocks.
struct Plan {
    std::uint32_t resident_bytes;  // of one block of queries, or 0
    std::uint32_t stage_bytes;
    std::uint32_t stages;
    std::uint32_t ranges;  // that the row blocks are cut into
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Orders this thread's loads and stores of shared memory before bulk copies and warpgroup products.
__device__ __forceinline__ void fence_async() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void barrier_init(std::uint64_t& barrier, unsigned arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&barrier)),
                 "r"(arrivals)
                 : "memory");
}

__device__ __forceinline__ void barrier_arrive(std::uint64_t& barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&barrier))
                 : "memory");
}

__device__ __forceinline__ void barrier_expect(std::uint64_t& barrier, unsigned bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
        "r"(bytes)
        : "memory");
}

__device__ __forceinline__ void barrier_wait(std::uint64_t& barrier, unsigned parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(shared_address(&barrier)),
        "r"(parity)
        : "memory");
}

__device__ __forceinline__ void bulk_copy(std::byte* to, const std::byte* from, unsigned bytes,
                                          std::uint64_t& barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared_address(to)),
        "l"(from), "r"(bytes), "r"(shared_address(&barrier))
        : "memory");
}

// Unswizzled 8 x 8 matrices: kOctetBytes apart along the dimensions, and 128 along the rows.
__device__ __forceinline__ std::uint64_t descriptor(std::uint32_t address) {
    return ((address & 0x3ffff) >> 4 | fp16::kOctetBytes >> 4 << 16) | std::uint64_t{128 >> 4}
                                                                           << 32;
}

#define QUARRY_FOUR(s, i) "+f"(s[i]), "+f"(s[(i) + 1]), "+f"(s[(i) + 2]), "+f"(s[(i) + 3])
#define QUARRY_SIXTEEN(s, i) \
    QUARRY_FOUR(s, i), QUARRY_FOUR(s, (i) + 4), QUARRY_FOUR(s, (i) + 8), QUARRY_FOUR(s, (i) + 12)
#define QUARRY_SUMS(s) \
    QUARRY_SIXTEEN(s, 0), QUARRY_SIXTEEN(s, 16), QUARRY_SIXTEEN(s, 32), QUARRY_SIXTEEN(s, 48)

// Starts a product of 64 queries by 128 rows by 16 dimensions, given their descriptors.
__device__ __forceinline__ void multiply_step(float (&sums)[64], std::uint64_t queries,
                                              std::uint64_t rows, bool accumulate) {
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %66, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
        "}, %64, %65, add, 1, 1, 0, 0; }"
        : QUARRY_SUMS(sums)
        : "l"(queries), "l"(rows), "r"(static_cast<int>(accumulate)));
}

// Starts `Steps` of those, as one group.
template <unsigned Steps>
__device__ __forceinline__ void multiply(float (&sums)[64], std::uint32_t queries,
                                         std::uint32_t rows, bool accumulate) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (unsigned step = 0; step < Steps; ++step) {
        multiply_step(sums, descriptor(queries + step * fp16::kStepBytes),
                      descriptor(rows + step * fp16::kStepBytes), accumulate || step > 0);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

struct RingPosition {
    unsigned stage = 0;
    unsigned parity = 0;

    __device__ void advance(unsigned stages) {
        if (++stage < stages) return;
        stage = 0;
        parity ^= 1;
    }
};

// One thread block's work.
struct Share {
    Control& control;
    std::byte* resident;
    std::byte* ring;
    std::uint32_t first_query;
    std::uint32_t queries;
    std::uint32_t first_block;
    std::uint32_t end_block;
};

template <typename Judge>
__device__ __forceinline__ void produce(const typename Judge::Pass& pass, const Plan& plan,
                                        const Share& share) {
    const std::uint32_t steps = fp16::steps(pass.dimensions);
    const std::size_t block_bytes = fp16::block_bytes(steps);
    const std::byte* queries = pass.query_codes + share.first_query / kBlockRows * block_bytes;
    const unsigned query_blocks = ceil_div(share.queries, kBlockRows);
    const unsigned streamed_blocks = plan.resident_bytes == 0 ? query_blocks : 0;

    barrier_expect(share.control.queries_loaded, query_blocks * plan.resident_bytes);
    for (unsigned i = streamed_blocks; i < query_blocks; ++i) {
        bulk_copy(share.resident + i * plan.resident_bytes, queries + i * block_bytes,
                  plan.resident_bytes, share.control.queries_loaded);
    }

    RingPosition at;
    for (std::uint32_t block = share.first_block; block < share.end_block; ++block) {
        const typename Judge::Block rows(pass, block);
        for (std::uint32_t step = 0; step < steps; step += kChunkSteps, at.advance(plan.stages)) {
            const unsigned bytes = min(kChunkSteps, steps - step) * fp16::kStepBytes;
            std::byte* stage = share.ring + at.stage * plan.stage_bytes;
            std::uint64_t& full = share.control.full[at.stage];
            barrier_wait(share.control.empty[at.stage], at.parity ^ 1);
            barrier_expect(full, (1 + streamed_blocks) * bytes);
            bulk_copy(stage, rows.codes + step * fp16::kStepBytes, bytes, full);
            for (unsigned i = 0; i < streamed_blocks; ++i) {
                bulk_copy(stage + (1 + i) * kChunkBytes,
                          queries + i * block_bytes + step * fp16::kStepBytes, bytes, full);
            }
        }
    }
}

template <typename Judge>
__device__ __forceinline__ void consume(const typename Judge::Pass& pass, const Plan& plan,
                                        const Share& share, unsigned warp) {
    const std::uint32_t steps = fp16::steps(pass.dimensions);
    const unsigned lane = threadIdx.x % 32;
    const unsigned query_block = warp * 16 / kBlockRows;
    const unsigned query_at = warp / 4 * kGroupQueries % kBlockRows * 16;
    Judge judge(pass, share.first_query + 16 * warp);
    float* norms = share.control.norms[warp];
    barrier_wait(share.control.queries_loaded, 0);

    RingPosition at;
    float sums[64] = {};
    for (std::uint32_t block = share.first_block; block < share.end_block; ++block) {
        const typename Judge::Block rows(pass, block);
        __pipeline_memcpy_async(norms + 4 * lane, rows.codes + fp16::norms_at(steps) + 16 * lane,
                                16);
        __pipeline_commit();

        // A stage is free once the group after the one that read it is the only one running.
        unsigned previous = 0;
        const auto chunk = [&]<unsigned Steps>(std::uint32_t step) {
            const std::uint32_t stage = shared_address(share.ring) + at.stage * plan.stage_bytes;
            const std::uint32_t queries = plan.resident_bytes == 0
                                              ? stage + (1 + query_block) * kChunkBytes
                                              : shared_address(share.resident) +
                                                    query_block * plan.resident_bytes +
                                                    step * fp16::kStepBytes;
            barrier_wait(share.control.full[at.stage], at.parity);
            multiply<Steps>(sums, queries + query_at, stage, step > 0);
            asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (step > 0 && lane == 0) barrier_arrive(share.control.empty[previous]);
            previous = at.stage;
            at.advance(plan.stages);
        };
        std::uint32_t step = 0;
        for (; step + kChunkSteps <= steps; step += kChunkSteps) {
            chunk.template operator()<kChunkSteps>(step);
        }
        if (step < steps) chunk.template operator()<1>(step);
        asm volatile("wgmma.wait_group.sync.aligned 0;" : QUARRY_SUMS(sums) : : "memory");
        if (lane == 0) barrier_arrive(share.control.empty[previous]);

        __pipeline_wait_prior(0);
        __syncwarp();
        judge.scan(pass, sums, norms, rows);
        __syncwarp();
    }
    judge.finish(pass);
}

#endif

template <typename Judge>
__global__ __launch_bounds__(kLaunchBound, 1) void hopper_product(
    [[maybe_unused]] const typename Judge::Pass pass, [[maybe_unused]] const Plan plan) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ Control control[];
    auto* resident = reinterpret_cast<std::byte*>(control + 1);
    const auto range_start = [&](std::uint64_t range) {
        return pass.blocks.first +
               static_cast<std::uint32_t>(range * pass.blocks.count / plan.ranges);
    };
    const Share share{control[0],
                      resident,
                      resident + 2 * plan.resident_bytes,
                      blockIdx.x * kQueries,
                      min(kQueries, pass.queries - blockIdx.x * kQueries),
                      range_start(blockIdx.y),
                      range_start(blockIdx.y + 1)};
    const unsigned working_warps = 4 * ceil_div(share.queries, kGroupQueries);
    if (threadIdx.x == 0) {
        for (unsigned stage = 0; stage < plan.stages; ++stage) {
            barrier_init(share.control.full[stage], 1);
            barrier_init(share.control.empty[stage], working_warps);
        }
        barrier_init(share.control.queries_loaded, 1);
        fence_async();
    }
    __syncthreads();

    // The shuffle tells the compiler that a warp agrees, so descriptors stay in uniform registers.
    const unsigned warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    if (warp < working_warps) {
        consume<Judge>(pass, plan, share, warp);
    } else if (threadIdx.x == kConsumerWarps * 32) {
        produce<Judge>(pass, plan, share);
    }
#endif
}

// Whether the current device runs the code that was compiled for sm_90a.
template <typename Judge>
bool available() {
    cudaFuncAttributes attributes{};
    cuda::check(cudaFuncGetAttributes(&attributes, hopper_product<Judge>), "load a kernel");
    return attributes.maxThreadsPerBlock >= static_cast<int>(kThreads);
}

// Each set of queries meets the row blocks in `ranges` parts, with a Judge for each.
template <typename Judge>
void launch(const typename Judge::Pass& pass, std::uint32_t ranges, const cudaDeviceProp& device,
            cudaStream_t stream) {
    const auto shared_bytes = static_cast<std::uint32_t>(device.sharedMemPerBlockOptin);
    const std::uint32_t room = shared_bytes - sizeof(Control);
    const std::uint32_t query_bytes = fp16::steps(pass.dimensions) * fp16::kStepBytes;
    const bool resident = 2 * query_bytes + kMinStages * kChunkBytes <= room;
    const std::uint32_t query_sets = ceil_div(pass.queries, kQueries);

    Plan plan{};
    plan.resident_bytes = resident ? query_bytes : 0;
    plan.stage_bytes = resident ? kChunkBytes : 3 * kChunkBytes;
    plan.stages = std::min(kMaxPipelineStages, (room - 2 * plan.resident_bytes) / plan.stage_bytes);
    plan.ranges = ranges;
    cuda::check(
        cudaFuncSetAttribute(hopper_product<Judge>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(shared_bytes)),
        "size a kernel's shared memory");
    hopper_product<Judge>
        <<<dim3(query_sets, plan.ranges), kThreads, shared_bytes, stream>>>(pass, plan);
}

}  // namespace quarry::search::hopper
