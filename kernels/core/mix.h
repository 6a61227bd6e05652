// Quick hashes of words, for where Philox would cost too much.
#pragma once

#include "kernels/core/portable.h"

namespace quarry {

// SplitMix64's step between states.
inline constexpr std::uint64_t kMixStep = 0x9e3779b97f4a7c15;

// Its finalizer.
QUARRY_PORTABLE std::uint64_t mix(std::uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

QUARRY_PORTABLE std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
    return mix(hash + kMixStep + value * 0xd1342543de82ef95);
}

}  // namespace quarry
