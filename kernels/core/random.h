// Counted randomness: a value is a pure function of (seed, stream, row, position).
//
// Values are the same on every processor and in every release. So the arithmetic here uses only
// operations that IEEE 754 rounds exactly, no libm, and must be compiled without contraction.
#pragma once

#include <Random123/philox.h>

#include <cmath>
#include <cstdint>

#include "kernels/core/portable.h"

namespace quarry::random {

// Each use of a seed has a stream of its own. These numbers never change.
enum class Stream : std::uint32_t {
    vector_noise = 1,
    vector_centre = 2,
    vector_cluster = 3,
    naming = 4,
    permutation = 5,
    text = 6,
    basket = 7,
    basket_pattern = 8,
    chessboard = 9,
    first_distribution = 100,  // up to 199, by generate::Distribution
};

struct Source {
    std::uint64_t seed;
    Stream stream;
    std::uint64_t row;
};

// 128 random bits.
QUARRY_PORTABLE philox4x32_ctr_t bits(const Source& source, std::uint32_t position) {
    const philox4x32_ctr_t counter{{static_cast<std::uint32_t>(source.row),
                                    static_cast<std::uint32_t>(source.row >> 32), position,
                                    static_cast<std::uint32_t>(source.stream)}};
    const philox4x32_key_t key{
        {static_cast<std::uint32_t>(source.seed), static_cast<std::uint32_t>(source.seed >> 32)}};
    return philox4x32_R(10, counter, key);
}

struct Words {
    std::uint64_t first;
    std::uint64_t second;
};

// The same bits in two halves.
QUARRY_PORTABLE Words words(const Source& source, std::uint32_t position) {
    const philox4x32_ctr_t draw = bits(source, position);
    return {draw.v[0] | std::uint64_t{draw.v[1]} << 32, draw.v[2] | std::uint64_t{draw.v[3]} << 32};
}

// As many words as one row needs, one after another.
class Sequence {
public:
    QUARRY_PORTABLE explicit Sequence(const Source& source) : source_(source) {}

    QUARRY_PORTABLE std::uint64_t next() {
        if (taken_++ % 2 == 1) return spare_;
        const Words pair = words(source_, taken_ / 2);
        spare_ = pair.second;
        return pair.first;
    }

    // From 0 to n - 1. No value is favoured by more than n / 2^64 of its share.
    QUARRY_PORTABLE std::uint64_t below(std::uint64_t n) {
        return static_cast<std::uint64_t>(static_cast<__uint128_t>(next()) * n >> 64);
    }

private:
    Source source_;
    std::uint32_t taken_ = 0;
    std::uint64_t spare_ = 0;
};

// Uniform on 0 to n - 1. It scales 64 bits, so no value is favoured by more than 2^-32.
QUARRY_PORTABLE std::uint32_t below(const Source& source, std::uint32_t n) {
    const philox4x32_ctr_t word = bits(source, 0);
    const std::uint64_t low = (std::uint64_t{word.v[0]} * n) >> 32;
    return static_cast<std::uint32_t>((std::uint64_t{word.v[1]} * n + low) >> 32);
}

// For a normal x > 0. With x = m 2^e and m within a factor of sqrt 2 of 1, ln m is
// 2 atanh((m - 1) / (m + 1)), whose series reaches float32's precision in five terms.
QUARRY_PORTABLE float log(float x) {
    constexpr std::int32_t sqrt_half = 0x3f3504f3;
    const std::int32_t shifted = bits_as<std::int32_t>(x) - sqrt_half;
    const auto m = bits_as<float>((shifted & 0x7fffff) + sqrt_half);
    const float s = (m - 1) / (m + 1);
    const float z = s * s;
    const float series = 2 + z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7 + z * (2.0F / 9))));
    return static_cast<float>(shifted >> 23) * 0.69314718F + s * series;
}

// Taylor's series, for |x| <= pi / 2.
QUARRY_PORTABLE float sin(float x) {
    const float z = x * x;
    const float tail = -1.0F / 5040 + z * (1.0F / 362880 + z * (-1.0F / 39916800));
    return x + x * z * (-1.0F / 6 + z * (1.0F / 120 + z * tail));
}

struct NormalPair {
    float first;
    float second;
};

// Box and Muller's transform. 31 bits give the radius, which reaches 6.6; of the other word, 24
// bits give an angle in the first quadrant and two give the signs.
QUARRY_PORTABLE NormalPair normal_pair(std::uint32_t radius_bits, std::uint32_t angle_bits) {
    const float uniform =
        (static_cast<float>(static_cast<std::int32_t>(radius_bits >> 1)) + 0.5F) * 0x1p-31F;
    const float radius = std::sqrt(0 - 2 * log(uniform));
    const float fraction =
        static_cast<float>(static_cast<std::int32_t>(angle_bits & 0xffffff)) * 0x1p-24F;
    constexpr float quarter = 1.57079633F;
    const auto first = bits_as<std::uint32_t>(radius * sin(quarter * (1 - fraction)));
    const auto second = bits_as<std::uint32_t>(radius * sin(quarter * fraction));
    return {bits_as<float>(first ^ (angle_bits & 0x80000000U)),
            bits_as<float>(second ^ ((angle_bits << 1) & 0x80000000U))};
}

}  // namespace quarry::random
