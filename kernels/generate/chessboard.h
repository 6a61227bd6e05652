// Points on the unit square, classed by the colour of their field.
#pragma once

#include "kernels/core/random.h"
#include "kernels/generate/math.h"

namespace quarry::generate {

struct Chessboard {
    static constexpr std::int32_t kMaxSquares = 1 << 24;  // a float32 can tell no more apart

    std::uint64_t seed;
    std::uint64_t squares;  // along each side
    double noise;           // the share of flipped classes

    struct Point {
        float x;
        float y;
        std::int32_t label;  // 0 or 1; 0 at the origin
    };

    QUARRY_PORTABLE Point operator()(std::uint64_t row) const {
        const random::Words words = random::words({seed, random::Stream::chessboard, row}, 0);
        const std::uint64_t x = words.first >> 40;
        const std::uint64_t y = words.first & 0xffffff;
        const std::uint64_t flip = math::unit(words.second) < noise ? 1 : 0;
        return {static_cast<float>(x) * 0x1p-24F, static_cast<float>(y) * 0x1p-24F,
                static_cast<std::int32_t>(((x * squares >> 24) + (y * squares >> 24) + flip) % 2)};
    }
};

}  // namespace quarry::generate
