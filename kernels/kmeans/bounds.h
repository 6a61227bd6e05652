// Which centroids a first pass in low precision cannot rule out. CPU and GPU share this.
//
// In the coordinates of a CentringTransform, let X and C be the squared lengths of a row x and a
// centroid c. The distance rises with t = C/2 - x.c, and a kernel computes that within e (X + C) +
// f. It starts from the bias C/2 - e C, so its score s has
//
//     t - e X - 2 e C - f  <=  s  <=  t + e X + f
//
// If centroid m has the least score, the nearest one scores at most s(m) + 2 (e X + e C(m) + f).
// C(m) is at most the largest C. It is also at most 2 X + 2 |x - m|^2 = 4 (X + t(m)), which keeps
// one far centroid from loosening the bound for all rows.
#pragma once

#include <cmath>

#include "kernels/core/portable.h"

namespace quarry::kmeans {

struct Bound {
    float error;        // e; at most 1/256
    float floor;        // f
    float largest;      // of any C
    float tame_square;  // a row with a larger X would overflow, and meets every centroid exactly

    QUARRY_PORTABLE float bias(double square) const {
        return static_cast<float>(square * (0.5 - error));
    }

    // False for NaN.
    QUARRY_PORTABLE bool tame(float square) const { return square <= tame_square; }

    // It never falls as `least` rises. The 4.5 allows for s(m) standing in for t(m).
    QUARRY_PORTABLE float limit(float least, float square) const {
        const float near = 4.5F * (square + least + floor);
        return least + 2 * (error * (square + (near < largest ? near : largest)) + floor);
    }
};

// What a row is multiplied by under cosine. NaN, which rules out no centroid, if that is no normal
// float.
QUARRY_PORTABLE float unit_factor(double norm) {
    return norm > 0x1p-120 && norm < 0x1p120 ? static_cast<float>(1 / norm) : NAN;
}

// One coordinate in the centred space.
QUARRY_PORTABLE float centred(float value, float factor, float origin, float scale) {
    return (value * factor - origin) * scale;
}

}  // namespace quarry::kmeans
