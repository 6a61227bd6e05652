// What k-means is asked, and what it answers.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/core/big_vector.h"
#include "kernels/core/executor.h"
#include "kernels/core/reduction_strategy.h"
#include "kernels/vector/distance.h"

namespace quarry::kmeans {

inline constexpr std::uint32_t kMaxClusters = 1U << 20;
inline constexpr std::uint64_t kMaxCentroidValues = (1U << 27) - 1;  // an array's limit

// Vectors of one length, one after another.
struct Matrix {
    std::span<const float> values;
    std::uint32_t dimensions = 1;

    std::size_t rows() const { return values.size() / dimensions; }
    Vector row(std::size_t i) const { return values.subspan(i * dimensions, dimensions); }
    Matrix slice(std::size_t first, std::size_t count) const {
        return {values.subspan(first * dimensions, count * dimensions), dimensions};
    }
};

struct Options {
    Metric metric = Metric::l2;  // or cosine
    std::uint32_t k = 0;
    std::uint32_t max_iterations = 100;
    std::uint32_t restarts = 1;
    double tolerance = 1e-4;
    std::uint64_t seed = 0;
    reduction::Strategy strategy = reduction::Strategy::automatic;
};

struct Summary {
    Metric metric = Metric::l2;
    std::uint32_t dimensions = 0;
    std::uint32_t iterations = 0;
    bool converged = false;
    double inertia = 0;
};

// It has no clusters if no row could be clustered.
struct Model : Summary {
    BigVector<float> centroids = {};
    std::vector<std::int64_t> sizes = {};

    Matrix matrix() const { return {centroids, dimensions}; }
};

// Of a zero vector under cosine, which has no direction.
inline constexpr std::uint32_t kNoCluster = UINT32_MAX;

struct Assignment {
    double distance;  // the operator's, bit for bit
    std::uint32_t cluster;
};

// What the CPU remembers of a row from one pass to the next, as in Hamerly's algorithm. While the
// row is nearer to its centroid than the clearance, no other need be looked at. Zeros say nothing.
struct Hint {
    std::uint32_t cluster;
    // No other centroid was nearer. It is Euclidean, and under cosine between unit vectors.
    float clearance;
};

// Calls task(begin, end) over rows that each take `row_work` multiply-adds or so. Tasks are long
// enough to be worth a thread, and a checkpoint comes every few milliseconds.
template <typename Task>
void for_row_ranges(Executor& executor, std::size_t rows, std::size_t row_work, const Task& task) {
    executor.run_slices(rows, {ceil_div(std::size_t{1} << 18, row_work), 32}, task);
}

}  // namespace quarry::kmeans
