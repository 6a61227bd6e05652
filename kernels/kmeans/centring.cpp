#include "kernels/kmeans/centring.h"

#include <array>

namespace quarry::kmeans {
namespace {

// The farthest centroid is about 2^this from the origin. That leaves float16 room for rows that are
// 32 times as far, and its full precision for those that are a million times nearer.
constexpr int kFarthestExponent = 10;

}  // namespace

CentringTransform::CentringTransform(Metric metric, Matrix centroids, Executor& executor)
    : metric_(metric),
      centroids_(centroids),
      origin_(centroids.dimensions),
      factors_(centroids.rows(), 1),
      squares_(centroids.rows()) {
    const auto for_clusters = [&](const auto& task) {
        for_row_ranges(executor, squares_.size(), origin_.size(),
                       [&](std::size_t begin, std::size_t end) {
                           for (std::size_t cluster = begin; cluster < end; ++cluster)
                               task(cluster);
                       });
    };
    if (metric == Metric::cosine) {
        for_clusters([&](std::size_t i) { factors_[i] = 1 / norm(centroids.row(i)); });
    }
    choose_origin();
    for_clusters([&](std::size_t cluster) {
        double square = 0;
        if (metric == Metric::l2) {
            square = std::pow(l2_distance(centroids.row(cluster), origin_), 2);
        } else {
            for (std::size_t i = 0; i < origin_.size(); ++i)
                square += std::pow(offset(cluster, i), 2);
        }
        squares_[cluster] = square;
    });
    if (const double largest = std::ranges::max(squares_); largest > 0) {
        const int exponent = kFarthestExponent - std::ilogb(std::sqrt(largest)) - 1;
        scale_ = std::ldexp(1.0F, std::clamp(exponent, -120, 120));
    }
    for (double& square : squares_) square *= double{scale_} * scale_;
    largest_ = std::ranges::max(squares_);
}

// Medians of a few centroids, so that a wild one does not spoil the centred space for the others.
void CentringTransform::choose_origin() {
    std::array<float, 15> some{};
    const std::size_t count = std::min(some.size(), squares_.size());
    for (std::size_t i = 0; i < origin_.size(); ++i) {
        for (std::size_t j = 0; j < count; ++j) {
            some[j] = static_cast<float>(offset(j * squares_.size() / count, i));
        }
        std::nth_element(some.data(), &some[count / 2], some.data() + count);
        origin_[i] = some[count / 2];
    }
}

void CentringTransform::place(std::size_t cluster, float* out, std::size_t stride) const {
    for (std::size_t i = 0; i < origin_.size(); ++i) {
        out[i * stride] = static_cast<float>(offset(cluster, i) * scale_);
    }
}

}  // namespace quarry::kmeans
