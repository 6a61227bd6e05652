// RaBitQ: one bit for each coordinate of a residual r after a random rotation, and two factors.
//
// With s the signs and R the rotation, the product of r with any v is estimated as
//
//     scale <s, R v>        scale = |r|^2 / <s, R r>
//
// which has no bias, and an error whose deviation is about 0.6 scale |v|. For v the query less the
// centroid, the centroid's part is in the row's base. So one table of the query serves all lists.
#pragma once

#include <span>
#include <vector>

#include "kernels/search/bounds.h"

namespace quarry::approximate {

// Rounds of random signs and of a Hadamard transform, which suit any even length. With more bits
// than dimensions it is several rotations, and with fewer a part of one.
class Rotation {
public:
    Rotation(std::uint32_t dimensions, std::uint32_t bits, std::uint64_t seed);

    // The bits of a single, whole rotation.
    static std::uint32_t whole_bits(std::uint32_t dimensions) {
        return std::max(round_up(dimensions, 16U), 64U);
    }

    std::uint32_t bits() const { return bits_; }
    // In the place of 0.6.
    float deviation() const { return deviation_; }

    void rotate(std::span<const float> point, std::span<float> out,
                std::vector<float>& scratch) const;

private:
    std::uint32_t length_;
    std::uint32_t bits_;
    float deviation_;
    std::vector<float> signs_;
};

// A list is made of blocks of rows:
//
//     bits      uint8 [byte][row], where bit b of byte j is that of coordinate b * bytes + j
//     bases     float [row]
//     scales    float [row]
//     places    uint32 [row]: the row's segment and slot
//
// A half of a byte picks one of 16 sums from the query's table, for 32 rows in one shuffle.
struct BlockLayout {
    static constexpr std::size_t kRows = 32;

    std::size_t bytes_per_row;  // of bits

    constexpr std::size_t bases_at() const { return bytes_per_row * kRows; }
    constexpr std::size_t scales_at() const { return bases_at() + kRows * sizeof(float); }
    constexpr std::size_t places_at() const { return scales_at() + kRows * sizeof(float); }
    constexpr std::size_t block_bytes() const {
        return places_at() + kRows * sizeof(std::uint32_t);
    }
};

struct BitFactors {
    float base;
    float scale;
};

// A row and its centroid, each as it is and rotated.
struct Residual {
    std::span<const float> row;
    std::span<const float> rotated_row;
    std::span<const float> centroid;
    std::span<const float> rotated_centroid;
};

// A row's key is h |y|^2 - <y, q> (kernels/search/bounds.h), and is estimated as its centroid's key
// plus base - scale <s, R q>. Where h is 0 the query is not centred.
BitFactors encode_bits(const Residual& residual, float curvature, std::uint8_t* bits);

class QueryTable {
public:
    void set(std::span<const float> rotated_query);

    // Of what rounding the table adds to <s, R q>.
    float deviation() const { return deviation_; }

    struct Estimate {
        float lower;  // base - scale (<s, R q> + margin)
        std::uint32_t place;
        float scale;

        std::uint64_t order() const { return std::uint64_t{search::ordered(lower)} << 32 | place; }
        friend bool operator<(const Estimate& a, const Estimate& b) {
            return a.order() < b.order();
        }
    };
    struct Scan {
        const std::byte* blocks;
        std::size_t rows;
        float margin;
        float limit;
    };
    // Appends the rows whose `lower` is within the limit.
    void scan(const Scan& scan, std::vector<Estimate>& out) const;

    // <s, R q> is the offset, plus the step times the sum of a row's entries.
    struct View {
        std::span<const std::uint8_t> sums;  // [byte][half][16]
        float step;
        float offset;
    };
    View view() const { return {sums_, step_, offset_}; }
    // The rotated query in whole numbers, of which the entries are sums.
    std::span<const std::int8_t> levels() const { return levels_; }

private:
    std::vector<std::int8_t> levels_;
    std::vector<std::uint8_t> sums_;
    float step_ = 0;
    float offset_ = 0;
    float deviation_ = 0;
};

}  // namespace quarry::approximate
