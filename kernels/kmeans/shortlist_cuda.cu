// The first pass: rounding to fp16, and the product that leaves each row a few candidates.
#include <cuda_fp16.h>

#include "kernels/kmeans/shortlister.cuh"
#include "kernels/search/product_hopper.cuh"

namespace quarry::kmeans {
namespace {

namespace hopper = search::hopper;

// Each of a thread block's four warps takes 32 rows by all 128 centroids of a block.
__global__ __launch_bounds__(search::product::kThreads, 2) void shortlist(const GpuPass pass) {
    const std::uint32_t steps = fp16::steps(pass.dimensions);
    const search::product::Corner corner{threadIdx.x / 32 * 32, 0};
    const std::uint32_t first_row = blockIdx.x * kBlockRows + corner.query;
    Shortlister parts[2] = {{pass, first_row}, {pass, first_row + 16}};
    for (std::uint32_t number = 0; number < pass.blocks.count; ++number) {
        const Shortlister::Block block(pass, number);
        float sums[2][64] = {};
        const float* biases = search::product::multiply_blocks(
            sums, corner, pass.query_codes + blockIdx.x * fp16::block_bytes(steps), block.codes,
            steps);
        parts[0].sift(pass, sums[0], biases, block);
        parts[1].sift(pass, sums[1], biases, block);
        __syncthreads();
    }
    parts[0].finish(pass);
    parts[1].finish(pass);
}

// Eight values from `first` on, with zeros past the end of the vector.
__device__ __forceinline__ void load_octet(float (&out)[8], const float* vector,
                                           std::uint32_t first, std::uint32_t dimensions) {
    if (dimensions % 4 == 0 && first + 8 <= dimensions) {
        const float4 low = __ldg(reinterpret_cast<const float4*>(vector + first));
        const float4 high = __ldg(reinterpret_cast<const float4*>(vector + first + 4));
        const float all[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
        for (unsigned i = 0; i < 8; ++i) out[i] = all[i];
        return;
    }
#pragma unroll
    for (unsigned i = 0; i < 8; ++i)
        out[i] = first + i < dimensions ? __ldg(vector + first + i) : 0;
}

template <typename T>
__device__ __forceinline__ T sum_of_four(T value) {
    value += __shfl_xor_sync(~0U, value, 1);
    return value + __shfl_xor_sync(~0U, value, 2);
}

__device__ __forceinline__ RowRange block_of(const GpuPass& pass, const RowRanges& all,
                                             std::uint32_t number) {
    const RowRange range = search::run_of(all.ranges, all.count, number);
    const std::uint32_t first_row = (number - range.first_block) * kBlockRows;
    return {range.values + std::size_t{first_row} * pass.dimensions,
            min(kBlockRows, range.rows - first_row), number};
}

// Padding repeats a block's last row.
__device__ __forceinline__ const float* row_of(const GpuPass& pass, const RowRange& block,
                                               std::uint32_t row) {
    return block.values + std::size_t{min(row, block.rows - 1)} * pass.dimensions;
}

// Writes rows eight apart into a block of codes, and gives their squared lengths in the frame. Four
// threads share a row. A warp then reads 128 adjacent bytes of each of its rows, and writes 128
// adjacent bytes of each of four octets.
template <unsigned Rows>
__device__ __forceinline__ void encode_rows(const GpuPass& pass, const RowRange& block,
                                            std::uint32_t row, std::byte* codes,
                                            float (&squares)[Rows]) {
    if (row == 0 && threadIdx.x % 4 == 0) pass.row_blocks[block.first_block] = block;
    const float* values[Rows];
    float factors[Rows];
#pragma unroll
    for (unsigned r = 0; r < Rows; ++r) {
        values[r] = row_of(pass, block, row + 8 * r);
        factors[r] = 1;
        squares[r] = 0;
        if (!pass.cosine) continue;
        double square = 0;
#pragma unroll 8
        for (std::uint32_t i = threadIdx.x % 4; i < pass.dimensions; i += 4) {
            square += double{values[r][i]} * values[r][i];
        }
        const double norm = sqrt(sum_of_four(square));
        pass.row_factors[block.first_block * kBlockRows + row + 8 * r] = 1 / norm;
        factors[r] = unit_factor(norm);
    }

    // All the loads of a round come before their first use.
    constexpr unsigned kOctets = 4;
    const std::uint32_t octets = 2 * fp16::steps(pass.dimensions);
    for (std::uint32_t first = threadIdx.x % 4; first < octets; first += 4 * kOctets) {
        float loaded[kOctets][Rows][8];
#pragma unroll
        for (unsigned i = 0; i < kOctets * Rows; ++i) {
            load_octet(loaded[i / Rows][i % Rows], values[i % Rows], 8 * (first + i / Rows * 4),
                       pass.dimensions);
        }
#pragma unroll
        for (unsigned i = 0; i < kOctets; ++i) {
            const std::uint32_t octet = first + 4 * i;
            if (octet >= octets) break;
            float origin[8];
            load_octet(origin, pass.origin, 8 * octet, pass.dimensions);
#pragma unroll
            for (unsigned r = 0; r < Rows; ++r) {
                const auto pair = [&](unsigned j) {
                    const float low = framed(loaded[i][r][j], factors[r], origin[j], pass.scale);
                    const float high =
                        framed(loaded[i][r][j + 1], factors[r], origin[j + 1], pass.scale);
                    squares[r] = fmaf(low, low, fmaf(high, high, squares[r]));
                    const __half2_raw halves = __floats2half2_rn(low, high);
                    return halves.x | unsigned{halves.y} << 16;
                };
                *reinterpret_cast<uint4*>(codes + octet * fp16::kOctetBytes +
                                          16 * (row + 8 * r)) = {pair(0), pair(2), pair(4),
                                                                 pair(6)};
            }
        }
    }
#pragma unroll
    for (unsigned r = 0; r < Rows; ++r) squares[r] = sum_of_four(squares[r]);
}

__global__ __launch_bounds__(4 * kBlockRows) void encode(const GpuPass pass,
                                                         const __grid_constant__ RowRanges all) {
    const std::uint32_t steps = fp16::steps(pass.dimensions);
    const std::uint32_t row = threadIdx.x / 4;
    std::byte* codes = pass.query_codes + blockIdx.x * fp16::block_bytes(steps);
    float square[1];
    encode_rows(pass, block_of(pass, all, blockIdx.x), row, codes, square);
    if (threadIdx.x % 4 == 0)
        reinterpret_cast<float*>(codes + fp16::norms_at(steps))[row] = square[0];
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// With short rows the test of a product takes about as long as the product. Warpgroups that share
// the tensor cores as they like end their products together, and leave them idle while they all
// test. So they take turns, each waiting at a named barrier of its own.
struct Turns {
    static constexpr unsigned kGroups = hopper::kConsumerWarps / 4;
    unsigned group;

    __device__ void wait() const { asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory"); }
    __device__ void pass_on() const {
        asm volatile("bar.arrive %0, 256;" ::"r"(1 + (group + 1) % kGroups) : "memory");
    }
    __device__ void sync_group() const {
        asm volatile("bar.sync %0, 128;" ::"r"(1 + kGroups + group) : "memory");
    }
};
#endif

// For rows that fit Hopper's shared memory: a thread block takes one set of them after another, and
// each warp encodes its rows straight into place. An odd last block is done twice.
__global__ __launch_bounds__(hopper::kThreads, 1) void encode_and_shortlist(
    [[maybe_unused]] const GpuPass pass, [[maybe_unused]] const hopper::Plan plan,
    [[maybe_unused]] const __grid_constant__ RowRanges all) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ hopper::Control control[];
    auto* resident = reinterpret_cast<std::byte*>(control + 1);
    const hopper::Share share{
        control[0], resident,         resident + 2 * plan.resident_bytes, 0, hopper::kQueries,
        0,          pass.blocks.count};
    hopper::init_barriers(share.control, plan, hopper::kConsumerWarps);

    const std::uint32_t blocks = pass.queries / kBlockRows;
    const unsigned warp = hopper::warp_number();
    hopper::RingPosition at;
    if (warp == hopper::kConsumerWarps) {
        for (std::uint32_t first = 2 * blockIdx.x; first < blocks && threadIdx.x % 32 == 0;
             first += 2 * gridDim.x) {
            hopper::produce<Shortlister>(pass, plan, share, at);
        }
        return;
    }

    const Turns turns{warp / 4};
    const unsigned half = 16 * warp / kBlockRows;
    const unsigned warp_row = 16 * warp % kBlockRows;
    if (turns.group == Turns::kGroups - 1) turns.pass_on();
    for (std::uint32_t first = 2 * blockIdx.x; first < blocks; first += 2 * gridDim.x) {
        const std::uint32_t number = min(first + half, blocks - 1);
        float squares[2];
        turns.sync_group();
        encode_rows(pass, block_of(pass, all, number), warp_row + threadIdx.x % 32 / 4,
                    resident + half * plan.resident_bytes, squares);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");

        const RowRange next = block_of(pass, all, min(number + 2 * gridDim.x, blocks - 1));
        const float* ahead = row_of(pass, next, warp_row + threadIdx.x % 32 / 2);
        for (std::uint32_t i = threadIdx.x % 2 * 32; i < pass.dimensions; i += 64) {
            asm volatile("prefetch.global.L2 [%0];" ::"l"(ahead + i));
        }
        hopper::consume(pass, plan, share, warp, at,
                        Shortlister(number * kBlockRows + warp_row, squares), turns);
    }
    if (turns.group == 0) turns.wait();
#endif
}

// A thread for each octet of each centroid.
__global__ __launch_bounds__(kBlockRows) void encode_centroids(const GpuPass pass) {
    const std::uint32_t steps = fp16::steps(pass.dimensions);
    const std::uint32_t cluster = blockIdx.x * kBlockRows + threadIdx.x;
    const bool real = cluster < pass.clusters;
    std::byte* codes = pass.centroid_codes + blockIdx.x * fp16::block_bytes(steps);
    auto* octet =
        reinterpret_cast<__half*>(codes + blockIdx.y * fp16::kOctetBytes) + 8 * threadIdx.x;
    for (std::uint32_t i = 8 * blockIdx.y; i < 8 * blockIdx.y + 8; ++i) {
        double offset = 0;
        if (real && i < pass.dimensions) {
            offset =
                pass.centroids[std::size_t{cluster} * pass.dimensions + i] * pass.factors[cluster] -
                pass.origin[i];
        }
        octet[i % 8] = __double2half(offset * pass.scale);
    }
    if (blockIdx.y > 0) return;
    reinterpret_cast<float*>(codes + fp16::norms_at(steps))[threadIdx.x] =
        real ? pass.bound.bias(pass.squares[cluster]) : INFINITY;
}

}  // namespace

void launch_encode_centroids(const GpuPass& pass, cudaStream_t stream) {
    const dim3 grid(pass.blocks.count, 2 * fp16::steps(pass.dimensions));
    encode_centroids<<<grid, kBlockRows, 0, stream>>>(pass);
}

Product choose_product(std::uint32_t dimensions, const cuda::CudaDevice& device) {
    if (!hopper::available<Shortlister>()) return Product::portable;
    // In its turn a warpgroup reads a whole block of centroids, of which the others can free
    // nothing.
    const hopper::Plan plan = hopper::make_plan(dimensions, 1, device.properties());
    const bool fits = plan.resident_bytes > 0 &&
                      plan.stages > ceil_div(fp16::steps(dimensions), hopper::kChunkSteps);
    return fits ? Product::fused : Product::hopper;
}

void launch_shortlist(const GpuPass& pass, const RowRanges& ranges, Product product,
                      const cuda::CudaDevice& device) {
    const cudaDeviceProp& properties = device.properties();
    const std::uint32_t blocks = pass.queries / kBlockRows;
    if (product == Product::fused) {
        const hopper::Plan plan = hopper::make_plan(pass.dimensions, 1, properties);
        const unsigned grid =
            std::min<unsigned>(ceil_div(blocks, 2U), properties.multiProcessorCount);
        encode_and_shortlist<<<grid, hopper::kThreads,
                               hopper::shared_bytes(encode_and_shortlist, plan, properties),
                               device.stream()>>>(pass, plan, ranges);
        return;
    }
    encode<<<blocks, 4 * kBlockRows, 0, device.stream()>>>(pass, ranges);
    if (product == Product::hopper)
        return hopper::launch<Shortlister>(pass, 1, properties, device.stream());
    shortlist<<<blocks, search::product::kThreads, 0, device.stream()>>>(pass);
}

}  // namespace quarry::kmeans
