// Rounds rows to fp16, in the centred space and in the layout of a search's queries.
#pragma once

#include <cuda_fp16.h>

#include "kernels/kmeans/pass.cuh"

namespace quarry::kmeans {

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

// Writes rows eight apart into a block of codes, and gives their squared lengths in the centred
// space. Four threads share a row. A warp then reads 128 adjacent bytes of each of its rows, and
// writes 128 adjacent bytes of each of four octets.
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
                    const float low = centred(loaded[i][r][j], factors[r], origin[j], pass.scale);
                    const float high =
                        centred(loaded[i][r][j + 1], factors[r], origin[j + 1], pass.scale);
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

}  // namespace quarry::kmeans
