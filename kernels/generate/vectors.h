// Random vectors: standard normal, or a mixture of normal clusters.
#pragma once

#include <cstdint>
#include <span>

namespace quarry::generate {

struct Mixture {
    std::uint64_t seed = 0;
    std::uint32_t clusters = 0;  // 0 for plain standard normal vectors
    float spread = 1;
};

// Throws for arguments out of range.
Mixture checked_mixture(std::int64_t dimensions, std::uint64_t seed, std::int64_t clusters,
                        double spread);

// Fills `vector` with the given row. Returns its cluster, from 1, or 0 if there are none.
std::uint32_t mixture_row(const Mixture& mixture, std::uint64_t row, std::span<float> vector);

}  // namespace quarry::generate
