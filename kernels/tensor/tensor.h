// A tensor as it is stored, its Bloom filter, and the arithmetic of a score.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/core/portable.h"

namespace quarry::tensor {

// Pins the layout, the filter, the hash function, the canonical text and the case table.
inline constexpr std::uint32_t kFormatVersion = 1;
inline constexpr std::uint32_t kMaxTerms = 1U << 24;

using Hash = std::uint64_t;

// A Bloom filter of `size` words, at least one. Probe i of a hash is h1 + i * h2 modulo 2^32,
// scaled to the number of bits, where h1 and h2 are the hash's upper and lower halves.
struct Filter {
    static constexpr std::uint32_t kProbes = 3;
    static constexpr std::uint32_t kBitsPerTerm = 16;

    const std::uint32_t* words;
    std::uint32_t size;

    // Even, so that a stored tensor is a multiple of 8 bytes.
    static QUARRY_PORTABLE std::uint32_t size_for(std::uint32_t terms) {
        return 2 * (terms / (64 / kBitsPerTerm) + 1);
    }

    static QUARRY_PORTABLE std::uint32_t bit(Hash hash, std::uint32_t probe, std::uint32_t size) {
        const auto h1 = static_cast<std::uint32_t>(hash >> 32);
        const auto h2 = static_cast<std::uint32_t>(hash);
        return static_cast<std::uint32_t>(std::uint64_t{h1 + probe * h2} * size >> 27);
    }

    static void add(std::span<std::uint32_t> words, Hash hash) {
        for (std::uint32_t probe = 0; probe < kProbes; ++probe) {
            const std::uint32_t at = bit(hash, probe, static_cast<std::uint32_t>(words.size()));
            words[at / 32] |= 1U << at % 32;
        }
    }

    QUARRY_PORTABLE bool passes(Hash hash, std::uint32_t probe) const {
        const std::uint32_t at = bit(hash, probe, size);
        return (words[at / 32] >> at % 32 & 1U) != 0;
    }

    QUARRY_PORTABLE bool may_hold(Hash hash) const {
        bool all = true;
        for (std::uint32_t probe = 0; probe < kProbes; ++probe) all &= passes(hash, probe);
        return all;
    }
};

// Pointers rather than spans, so that device code can take it.
struct View {
    const Hash* hashes;          // strictly ascending
    const double* coefficients;  // finite, and none is zero
    std::uint32_t size;          // may be 0
    double squared_norm;         // its score with itself: 0 if it is empty, else 1e-300 to 1e300
    Filter filter;
};

// A stored tensor is this, its hashes, its coefficients and its filter's words, with no padding.
struct Header {
    std::uint32_t container;  // left to the holder: PostgreSQL keeps the length here
    std::uint32_t version;
    std::uint32_t size;
    std::uint32_t filter_size;
    double squared_norm;
};

inline std::size_t stored_bytes(std::uint32_t terms) {
    return sizeof(Header) + terms * (sizeof(Hash) + sizeof(double)) +
           Filter::size_for(terms) * sizeof(std::uint32_t);
}

// Checks nothing.
inline View view_of(const Header& header) {
    const auto* hashes = reinterpret_cast<const Hash*>(&header + 1);
    const auto* coefficients = reinterpret_cast<const double*>(hashes + header.size);
    const auto* words = reinterpret_cast<const std::uint32_t*>(coefficients + header.size);
    return {hashes, coefficients, header.size, header.squared_norm, {words, header.filter_size}};
}

// The score of two tensors starts at +0 and takes this step for each hash that they share, in
// ascending order of hash. The product is rounded before it is added. So a score has the same bits
// in either order of the tensors and on any processor. The bounds on the norms keep it finite.
QUARRY_PORTABLE double add_product(double score, double a, double b) {
#ifdef __CUDA_ARCH__
    return __dadd_rn(score, __dmul_rn(a, b));
#else
    return score + a * b;
#endif
}

// The operator <=>. It is NaN if either tensor is empty, and 0 between a tensor and itself.
QUARRY_PORTABLE double cosine_distance(double score, double a_squared_norm, double b_squared_norm) {
    if (a_squared_norm == 0 || b_squared_norm == 0) return bits_as<double>(0x7ff8ULL << 48);
    const double lengths = a_squared_norm == b_squared_norm
                               ? a_squared_norm
                               : sqrt(a_squared_norm) * sqrt(b_squared_norm);
    return 1 - fmin(fmax(score / lengths, -1.0), 1.0);
}

}  // namespace quarry::tensor
