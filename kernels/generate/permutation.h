// A seeded bijection on 0 to n - 1, in constant memory. Its values never change.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/mix.h"
#include "kernels/core/random.h"

namespace quarry::generate {

// A Feistel network on a grid of about sqrt n by sqrt n cells. The few cells beyond n are passed
// over by applying it again (Black and Rogaway's cycle walking).
class Permutation {
public:
    // For 1 <= n < 2^63.
    Permutation(std::uint64_t n, std::uint64_t seed)
        : n_(n),
          // With two odd sides, only even permutations could come out.
          width_(round_up<std::uint64_t>(
              static_cast<std::uint64_t>(std::sqrt(static_cast<double>(n))), 2)),
          height_(ceil_div(n, width_)),
          // A small grid mixes slowly.
          rounds_(n < 4096 ? 24 : 8),
          key_(random::words({seed, random::Stream::permutation, n}, 0).first) {}

    std::uint64_t operator()(std::uint64_t i) const {
        std::uint64_t x = i % width_;
        std::uint64_t y = i / width_;
        do {
            for (std::uint64_t round = 0; round < rounds_; round += 2) {
                x = shifted(x, width_, round << 32 | y);
                y = shifted(y, height_, (round + 1) << 32 | x);
            }
        } while (y * width_ + x >= n_);
        return y * width_ + x;
    }

private:
    // The round function is SplitMix64's output at place `place`.
    std::uint64_t shifted(std::uint64_t value, std::uint64_t side, std::uint64_t place) const {
        const std::uint64_t sum = value + ((mix(key_ + place * kMixStep) >> 32) * side >> 32);
        return std::min(sum, sum - side);
    }

    std::uint64_t n_;
    std::uint64_t width_;
    std::uint64_t height_;
    std::uint64_t rounds_;
    std::uint64_t key_;
};

}  // namespace quarry::generate
