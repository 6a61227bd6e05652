// The first pass: rounding to fp16, and the product that leaves each row a few candidates.
#include <cuda_fp16.h>

#include "kernels/kmeans/pass.cuh"
#include "kernels/search/product_hopper.cuh"

namespace quarry::kmeans {

namespace fp16 = search::fp16;

// What a warp knows of its 16 rows. A thread has two of them, eight apart.
class Shortlister {
public:
    using Pass = GpuPass;

    struct Block {
        const std::byte* codes;
        std::uint32_t number;

        __device__ Block(const Pass& pass, std::uint32_t block)
            : codes(pass.centroid_codes + block * fp16::block_bytes(fp16::steps(pass.dimensions))),
              number(block) {}
    };

    __device__ Shortlister(const Pass& pass, std::uint32_t first_row)
        : row_(first_row + threadIdx.x % 32 / 4) {
        const std::uint32_t steps = fp16::steps(pass.dimensions);
        const auto* squares = reinterpret_cast<const float*>(
            pass.query_codes + row_ / kBlockRows * fp16::block_bytes(steps) +
            fp16::norms_at(steps));
#pragma unroll
        for (int q = 0; q < 2; ++q) square_[q] = squares[row_ % kBlockRows + 8 * q];
    }

    // Some row of a warp has a new candidate in nearly every block, so there is no rare path: the
    // signs of limit - score are shifted into a mask.
    __device__ __forceinline__ void sift(const Pass& pass, float (&sums)[64], const float* biases,
                                         const Block& block) {
        float least[2] = {least_[0], least_[1]};
#pragma unroll
        for (int i = 0; i < 64; ++i) {
            const float2 pair =
                *reinterpret_cast<const float2*>(biases + i / 4 * 8 + 2 * (threadIdx.x % 4));
            sums[i] = (i % 2 == 0 ? pair.x : pair.y) - sums[i];
            least[i / 2 % 2] = fminf(least[i / 2 % 2], sums[i]);
        }
#pragma unroll
        for (int q = 0; q < 2; ++q) {
            least[q] = fminf(least[q], __shfl_xor_sync(~0U, least[q], 1));
            least[q] = fminf(least[q], __shfl_xor_sync(~0U, least[q], 2));
            const float limit = pass.bound.limit(least[q], square_[q]);
            if (least_[q] > limit) list_[q] = Shortlists::kEmpty;
            least_[q] = least[q];

            std::uint32_t beyond = 0;
#pragma unroll
            for (int number = 31; number >= 0; --number) {
                const float score = sums[number / 2 * 4 + 2 * q + number % 2];
                beyond = __funnelshift_l(__float_as_uint(limit - score), beyond, 1);
            }
            const unsigned bits = pass.shortlists.bits;
            for (std::uint32_t within = ~beyond; within != 0 && list_[q] != Shortlists::kOverflowed;
                 within &= within - 1) {
                list_[q] = list_[q] >> (64 - bits) != 0
                               ? Shortlists::kOverflowed
                               : list_[q] << bits | (32 * block.number + __ffs(within) - 1);
            }
        }
    }

    __device__ void finish(const Pass& pass) const {
#pragma unroll
        for (int q = 0; q < 2; ++q) {
            pass.shortlists.words[(row_ + 8 * q) * Shortlists::kPerRow + threadIdx.x % 4] =
                pass.bound.tame(square_[q]) ? list_[q] : Shortlists::kOverflowed;
        }
    }

private:
    std::uint32_t row_;
    float square_[2];
    float least_[2] = {INFINITY, INFINITY};
    std::uint64_t list_[2] = {Shortlists::kEmpty, Shortlists::kEmpty};
};

namespace {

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

// Four threads share a row. A warp then reads 128 adjacent bytes of each of its eight rows, and
// writes 128 adjacent bytes of each of four octets. Padding repeats a block's last row.
__global__ __launch_bounds__(4 * kBlockRows) void encode(const GpuPass pass,
                                                         const __grid_constant__ RowRanges all) {
    const RowRange range = search::run_of(all.ranges, all.count, blockIdx.x);
    const std::uint32_t first_row = (blockIdx.x - range.first_block) * kBlockRows;
    const RowRange block{range.values + std::size_t{first_row} * pass.dimensions,
                         min(kBlockRows, range.rows - first_row), blockIdx.x};
    if (threadIdx.x == 0) pass.row_blocks[blockIdx.x] = block;

    const std::uint32_t row = threadIdx.x / 4;
    const float* values = block.values + std::size_t{min(row, block.rows - 1)} * pass.dimensions;
    const std::uint32_t steps = fp16::steps(pass.dimensions);
    float factor = 1;
    if (pass.cosine) {
        double square = 0;
        for (std::uint32_t i = threadIdx.x % 4; i < pass.dimensions; i += 4) {
            square += double{values[i]} * values[i];
        }
        factor = unit_factor(sqrt(sum_of_four(square)));
    }

    std::byte* codes = pass.query_codes + blockIdx.x * fp16::block_bytes(steps);
    float square = 0;
#pragma unroll 4
    for (std::uint32_t octet = threadIdx.x % 4; octet < 2 * steps; octet += 4) {
        float placed[8];
        float origin[8];
        load_octet(placed, values, 8 * octet, pass.dimensions);
        load_octet(origin, pass.origin, 8 * octet, pass.dimensions);
#pragma unroll
        for (unsigned i = 0; i < 8; ++i) {
            placed[i] = framed(placed[i], factor, origin[i], pass.scale);
            square += placed[i] * placed[i];
        }
        const auto pair = [&](unsigned i) {
            const __half2_raw halves = __floats2half2_rn(placed[2 * i], placed[2 * i + 1]);
            return halves.x | unsigned{halves.y} << 16;
        };
        *reinterpret_cast<uint4*>(codes + octet * fp16::kOctetBytes + 16 * row) = {
            pair(0), pair(1), pair(2), pair(3)};
    }
    square = sum_of_four(square);
    if (threadIdx.x % 4 == 0) reinterpret_cast<float*>(codes + fp16::norms_at(steps))[row] = square;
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

void launch_encode(const GpuPass& pass, const RowRanges& ranges, cudaStream_t stream) {
    encode<<<pass.queries / kBlockRows, 4 * kBlockRows, 0, stream>>>(pass, ranges);
}

bool has_hopper_shortlist() { return search::hopper::available<Shortlister>(); }

void launch_shortlist(const GpuPass& pass, bool hopper, const cuda::CudaDevice& device) {
    if (hopper)
        return search::hopper::launch<Shortlister>(pass, 1, device.properties(), device.stream());
    shortlist<<<pass.queries / kBlockRows, search::product::kThreads, 0, device.stream()>>>(pass);
}

}  // namespace quarry::kmeans
