// Products with rows' int8 codes, each by a team of eight lanes.
#pragma once

#include "kernels/approximate/point.h"
#include "kernels/approximate/probing.h"

namespace quarry::approximate {

inline constexpr unsigned kTeamLanes = 8;

// Four coordinates at a time, in int16 or in int8.
__device__ __forceinline__ int add_product(int2 point, int code, int sum) {
    return __dp2a_hi(point.y, code, __dp2a_lo(point.x, code, sum));
}
__device__ __forceinline__ int add_product(int point, int code, int sum) {
    return __dp4a(point, code, sum);
}

__device__ __forceinline__ const int* words_of(const std::byte* code) {
    return reinterpret_cast<const int*>(code + sizeof(search::RowCode));
}

__device__ __forceinline__ float unit_of(const std::byte* code) {
    const auto* header = reinterpret_cast<const search::RowCode*>(code);
    return header->norm * search::int8::step(header->scales);
}

__device__ __forceinline__ const std::byte* code_at(const CodeArray& codes, std::size_t i) {
    return codes.data + i * code_bytes(codes.dimensions);
}

// With the same bits as Point::products() and square_of().
__device__ __forceinline__ CodeProduct scale_product(int product, int square, float point_unit,
                                                     float unit) {
    return {static_cast<float>(product) * point_unit * unit,
            static_cast<float>(square) * unit * unit, unit};
}

template <typename Word>
struct DevicePoint {
    const Word* words;
    std::uint32_t word_count;
    float unit;

    // The whole warp calls this, and each team with a code of its own, or null.
    __device__ __forceinline__ CodeProduct times(const std::byte* code) const {
        int product = 0;
        int square = 0;
        float code_unit = 0;
        if (code != nullptr) {
            code_unit = unit_of(code);
#pragma unroll 12
            for (std::uint32_t i = threadIdx.x % kTeamLanes; i < word_count; i += kTeamLanes) {
                const int word = __ldg(words_of(code) + i);
                product = add_product(words[i], word, product);
                square = __dp4a(word, word, square);
            }
        }
#pragma unroll
        for (unsigned lanes = kTeamLanes / 2; lanes > 0; lanes /= 2) {
            product += __shfl_xor_sync(~0U, product, lanes);
            square += __shfl_xor_sync(~0U, square, lanes);
        }
        return scale_product(product, square, unit, code_unit);
    }

    // Of one of some centroids, or infinite past their end.
    __device__ __forceinline__ float key(const CodeArray& centroids, std::uint32_t i,
                                         std::size_t end, float curvature) const {
        const CodeProduct own = times(i < end ? code_at(centroids, i) : nullptr);
        return i < end ? curvature * own.square - own.product : INFINITY;
    }
};

// Keys with a number in their low half sort as integers. Adding 0 makes the two zeros one.
__device__ __forceinline__ std::uint64_t numbered(float key, std::uint32_t number) {
    return std::uint64_t{search::ordered(key + 0.0F)} << 32 | number;
}

}  // namespace quarry::approximate
