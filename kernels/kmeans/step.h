// One iteration of Lloyd's algorithm: what it gathers from the rows, and the centroids that follow.
#pragma once

#include <cmath>

#include "kernels/kmeans/model.h"

namespace quarry::kmeans {

// Where things lie among the float64 cells of an iteration: each cluster's sum of rows (of unit
// vectors, under cosine), then the clusters' sizes, then the inertia. Cells merge by addition.
struct Cells {
    std::size_t clusters;
    std::size_t dimensions;

    QUARRY_PORTABLE std::size_t sum(std::size_t cluster) const { return cluster * dimensions; }
    QUARRY_PORTABLE std::size_t size(std::size_t cluster) const { return sum(clusters) + cluster; }
    QUARRY_PORTABLE std::size_t inertia() const { return size(clusters); }
    QUARRY_PORTABLE std::size_t count() const { return inertia() + 1; }
};

inline Cells cells_for(const Matrix& centroids) { return {centroids.rows(), centroids.dimensions}; }

// The distinct rows that are farthest from their centroids, in memory that the caller owns and has
// zeroed. Ties go by the rows' values, so the order of offers does not matter.
class Farthest {
public:
    Farthest(Metric metric, std::span<double> distances, std::span<float> rows);

    bool wants(double distance) const {
        return distance > least_ && !distances_.empty() && distance >= distances_[nearest_];
    }
    void offer(double distance, Vector row);
    void merge(const Farthest& other);

    // The farthest first.
    std::vector<Vector> rows() const;

private:
    Vector row(std::size_t i) const { return rows_.subspan(i * dimensions_, dimensions_); }
    bool nearer(std::size_t i, double distance, Vector other) const;
    void find_nearest();

    std::span<double> distances_;  // 0 for an empty place
    std::span<float> rows_;
    std::size_t dimensions_;
    double least_;
    std::size_t nearest_ = 0;
};

struct Step {
    Metric metric;
    Matrix centroids;
    std::span<const double> cells;

    std::size_t empty_clusters() const;

    // Sets a model's sizes and inertia, which then describe this step's centroids.
    void describe(Model& model) const;
};

// How far the centroids have moved since the pass before, at most.
struct CentroidShift {
    double largest = INFINITY;
    std::size_t cluster = 0;  // that moved so far
    double others = INFINITY;
};

struct Update {
    bool moved = false;      // whether any centroid changed at all
    bool converged = false;  // no cluster was reseeded, and the others moved within the tolerance
    CentroidShift shift = {};
};

// Writes the next centroids. Empty clusters take the rows of `seeds` while those last, and stay
// where they are after that. The tolerance is on the sum of the squared moves, as a share of the
// rows' mean variance in one dimension.
Update update(const Step& step, std::span<const Vector> seeds, double tolerance,
              std::span<float> next, Executor& executor);

// Copies a vector, under cosine as a unit vector, and never writes -0. Returns false for a vector
// that has no direction.
bool make_centroid(Metric metric, Vector from, std::span<float> to);

}  // namespace quarry::kmeans
