// The sums that a regression, or a weighted class, needs of a leaf's rows. Values are in fixed
// point and sums are integers, so no order of the rows and no processor changes them.
#pragma once

#include "kernels/trees/tile.h"

namespace quarry::trees {

// A fixed-point value is less than this. So a product of three has 93 bits, and 2^35 of those fit.
inline constexpr Word kFixedEnd = Word{1} << 31;
using ExactMoment = __uint128_t;

// A sum is folded into cells of 64 bits as limbs of 32, whose carries wait until it is read.
inline constexpr std::uint32_t kLimbs = 4;

QUARRY_PORTABLE std::uint64_t limb_of(ExactMoment sum, std::uint32_t limb) {
    return static_cast<std::uint32_t>(sum >> 32 * limb);
}

inline ExactMoment from_limbs(const std::uint64_t* limbs) {
    ExactMoment sum = 0;
    for (std::uint32_t i = 0; i < kLimbs; ++i) sum += ExactMoment{limbs[i]} << 32 * i;
    return sum;
}

inline constexpr std::uint32_t kMaxRegressors = 12;

// The factors are the constant 1, the regressors and the target, in that order. A moment is the sum
// of the rows' weights times two factors a >= b.
QUARRY_PORTABLE constexpr std::uint32_t moment_of(std::uint32_t a, std::uint32_t b) {
    return a * (a + 1) / 2 + b;
}

inline constexpr std::uint32_t kMaxFactors = kMaxRegressors + 2;
inline constexpr std::uint32_t kMaxMoments = moment_of(kMaxFactors, 0);

// Where those are in a row: the variables from `first` on, and then the weight, if there is one.
struct MomentPlanes {
    std::uint32_t first = 0;
    std::uint32_t variables = 0;
    bool weighted = false;

    // None if counts say all.
    QUARRY_PORTABLE std::uint32_t moments() const {
        return variables > 0 || weighted ? moment_of(variables + 1, 0) : 0;
    }

    QUARRY_PORTABLE Word factor(Planes planes, std::uint32_t row, std::uint32_t a) const {
        return a == 0 ? 1 : planes[first + a - 1][row];
    }
    QUARRY_PORTABLE Word weight(Planes planes, std::uint32_t row) const {
        return weighted ? planes[first + variables][row] : 1;
    }
};

QUARRY_PORTABLE ExactMoment moment_term(Word weight, Word a, Word b) {
    return ExactMoment{weight} * (std::uint64_t{a} * b);
}

}  // namespace quarry::trees
