// Finds rows' nearest centroids on the CPU. A float32 product rules out all that its bound can, and
// the operator's own routine decides among the rest, so the answer is a float64 search's. A tie
// goes to the first centroid.
#pragma once

#include <array>

#include "kernels/kmeans/centring.h"
#include "kernels/kmeans/step.h"

namespace quarry::kmeans {

// Vectors side by side, as [group][dimension][kGroupWidth]: a lane of a register is one of them,
// and no sum is horizontal.
class Panels {
public:
    static constexpr std::size_t kGroupWidth = 16;

    // The transform's centroids, in its coordinates. The last group is padded with zeros.
    Panels(const CentringTransform& centring, Executor& executor);

    std::size_t padded_size() const { return lines_.size() / dimensions_ * kGroupWidth; }

    // A vector's first coordinate. The others follow kGroupWidth apart.
    const float* at(std::size_t i) const {
        return &lines_[i / kGroupWidth * dimensions_].lanes[i % kGroupWidth];
    }

private:
    struct alignas(64) Line {
        std::array<float, kGroupWidth> lanes;
    };

    std::size_t dimensions_;
    BigVector<Line> lines_;
};

class Nearest {
public:
    // The transform must outlive this.
    Nearest(const CentringTransform& centring, Executor& executor);

    // One thread's memory.
    using Scratch = std::vector<float>;

    // Brings the rows' hints up to date, and with them their clusters.
    void label(Matrix rows, std::span<Hint> hints, const CentroidShift& shift,
               Scratch& scratch) const;
    Assignment assign(Vector row, Scratch& scratch) const;

    // The distance is NaN for kNoCluster.
    Assignment measure(Vector row, std::uint32_t cluster) const;

    const CentringTransform& centring() const { return centring_; }
    const Bound& bound() const { return bound_; }
    const Panels& panels() const { return panels_; }
    std::span<const float> biases() const { return biases_; }  // infinite for padding

private:
    const CentringTransform& centring_;
    Bound bound_;
    Panels panels_;
    std::vector<float> biases_;
};

// Adds part of a row, times `factor`, to its cluster's sum. Returns its squared distance from the
// same part of the centroid, times `centroid_factor`.
double add_to_sum(Vector row, double factor, const float* centroid, double centroid_factor,
                  double* sum);

// Folds a row into the cells of an iteration, and returns what it adds to the inertia. `cells` has
// the fold() and edit_run() of a reduction object.
template <typename Target>
double fold_row(const CentringTransform& centring, const Cells& at, Vector row,
                std::uint32_t cluster, Target& cells) {
    if (cluster == kNoCluster) return 0;
    const bool cosine = centring.metric() == Metric::cosine;
    const double factor = cosine ? 1 / norm(row) : 1;
    const Vector centroid = centring.centroids().row(cluster);
    double square = 0;
    cells.edit_run(at.sum(cluster), row.size(), [&](std::span<double> sum, std::size_t offset) {
        square += add_to_sum(row.subspan(offset, sum.size()), factor, &centroid[offset],
                             centring.factors()[cluster], sum.data());
    });
    cells.fold(at.size(cluster), 1);
    return cosine ? square / 2 : square;
}

}  // namespace quarry::kmeans
