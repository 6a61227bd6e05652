// Turns the tensor cores' products of rows and centroids into shortlists, while they are still in
// registers. It is a Judge of kernels/search/product_hopper.cuh.
#pragma once

#include "kernels/kmeans/pass.cuh"

namespace quarry::kmeans {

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

    __device__ Shortlister(std::uint32_t first_row, const float (&squares)[2])
        : row_(first_row + threadIdx.x % 32 / 4), square_{squares[0], squares[1]} {}

    // For rows that have been encoded into the pass's query_codes.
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
    __device__ __forceinline__ void scan(const Pass& pass, float (&sums)[64], const float* biases,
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

}  // namespace quarry::kmeans
