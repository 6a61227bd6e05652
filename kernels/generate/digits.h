// Keys that are distinct by construction. The rows are assigned the combinations of a key's columns
// in a seeded order, and each column reads its digit of the combination. The values never change.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace quarry::generate {

inline constexpr std::uint64_t kMaxCombinations = std::uint64_t{1} << 62;

// A bijection on 0 to count - 1. It is plain data, so that it can be part of a program.
struct DigitAssignment {
    static DigitAssignment even(std::uint64_t count, std::uint64_t seed);

    // Among the first `rows`, combination % `leaders` follows Zipf's law as far as
    // distinct combinations allow: no leader has more than count / leaders. That must be whole.
    struct Skew {
        std::uint64_t leaders;
        double s;
        std::uint64_t rows;
    };
    static DigitAssignment skewed(std::uint64_t count, std::uint64_t seed, Skew skew);

    // Leaders of like rank, who take turns. The head of the order has `quota` of their
    // combinations, and the tail has the rest.
    struct Group {
        std::uint64_t first;
        std::uint64_t size;
        std::uint64_t quota;
        std::uint64_t head_end;
        std::uint64_t tail_end;
    };

    std::uint64_t count = 1;
    std::uint64_t seed = 0;
    std::uint64_t leaders = 0;  // 0 if it is even
    std::uint64_t group_count = 0;
    std::array<Group, 256> groups{};  // each a fifth of the ranks before it, so 2^62 need 233
};

// Digits form chains: the first has period 1, and each further one the product of the sizes before
// it. The digits of a chain together differ in any `count` consecutive rows, if their product is at
// least that. Chains may branch.
struct Digit {
    DigitAssignment assign;
    std::uint64_t period;
    std::uint64_t size;
    std::uint64_t seed;

    // From 0 to size - 1.
    void read(std::int64_t first_row, std::span<std::uint64_t> values) const;
};

}  // namespace quarry::generate
