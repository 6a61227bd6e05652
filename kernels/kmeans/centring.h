// The coordinates in which a first pass compares rows with centroids.
#pragma once

#include "kernels/kmeans/bounds.h"
#include "kernels/kmeans/model.h"

namespace quarry::kmeans {

// Rounding errors are relative to a vector's length, so the origin lies among the centroids: points
// near 1e6 then round as well as any. Under cosine, vectors are first made unit vectors, half of
// whose squared distance is the cosine distance. A poor origin costs time, and never a wrong
// answer.
class CentringTransform {
public:
    // The centroids must outlive this, and under cosine none may be zero.
    CentringTransform(Metric metric, Matrix centroids, Executor& executor);

    Metric metric() const { return metric_; }
    const Matrix& centroids() const { return centroids_; }
    std::span<const float> origin() const { return origin_; }
    float scale() const { return scale_; }

    // Writes a centroid's coordinates to every stride-th float.
    void place(std::size_t cluster, float* out, std::size_t stride) const;
    // Each centroid's squared length in the centred space.
    std::span<const double> squares() const { return squares_; }
    // What each is multiplied by first: 1, or under cosine 1 over its length.
    std::span<const double> factors() const { return factors_; }

    // Each term, and each of a few steps beside them, rounds a sum that is at most X + C.
    Bound float32_bound() const {
        return bound(static_cast<float>(origin_.size() + 8) * 0x1p-24F, 0x1p-100F, 0x1p100F);
    }

    // Both factors are off by 2^-11 of themselves, and |x| |c| <= (X + C) / 2. Tensor cores
    // truncate, so a term and a step may each cost 2^-23 of that. The floor covers subnormal
    // factors, which are off by 2^-25 each.
    Bound float16_bound() const {
        const float sums = static_cast<float>(origin_.size() + 32) * 1.25F * 0x1p-24F;
        return bound(0x1p-11F + 0x1p-16F + sums, 0x1p-20F, 0x1p31F);
    }

private:
    double offset(std::size_t cluster, std::size_t i) const {
        return centroids_.row(cluster)[i] * factors_[cluster] - origin_[i];
    }
    void choose_origin();

    // A hundredth more covers X being a float32 sum, and the rounding of the float64 distances.
    //
    // Under cosine, making a unit vector moves a row by up to r = 2^-23 scale, however near the
    // origin it is. That moves half its squared distance D by r sqrt(D) <= e D / 8 + 2 r^2 / e, and
    // D <= 2 (X + C). The floor that results also exceeds the error of a float64 cosine.
    Bound bound(float error, float floor, float tame_square) const {
        error *= 1.01F;
        if (metric_ == Metric::cosine) {
            floor += std::min(0x1p-43F * scale_ * scale_ / error, 0x1p100F);
            error *= 1.25F;
        }
        return {error, floor, static_cast<float>(largest_) * 1.01F, tame_square};
    }

    Metric metric_;
    Matrix centroids_;
    std::vector<float> origin_;
    std::vector<double> factors_;
    std::vector<double> squares_;
    float scale_ = 1;  // a power of two
    double largest_ = 0;
};

}  // namespace quarry::kmeans
