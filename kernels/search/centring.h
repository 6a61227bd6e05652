// The coordinates in which rows and queries are quantized.
#pragma once

#include <span>
#include <vector>

#include "kernels/core/tile.h"
#include "kernels/vector/distance.h"

namespace quarry::search {

// Rounding errors are relative to a vector's length, so the centred space moves the origin to the
// middle of the data: points near 1e6, or embeddings that share a direction, then round as well as
// any. Cosine distance is half the squared L2 distance of unit vectors, and is centred the same
// way. The inner product cannot be centred. Any transform gives exact results; a poor one costs
// only time.
class CentringTransform {
public:
    enum class Kind : std::uint8_t {
        regular,
        blank,   // its distance to anything is NaN
        outlier  // its key would overflow a float
    };

    struct Polar {
        Kind kind = Kind::regular;
        double norm = 0;
    };

    // Fits the centred space to a sample of the tile's rows.
    CentringTransform(Metric metric, const TileView& sample);

    // Indexes store these: the scale, and then the centre.
    CentringTransform(Metric metric, std::span<const double> numbers)
        : metric_(metric), centre_(numbers.begin() + 1, numbers.end()), scale_(numbers.front()) {}
    std::vector<double> numbers() const;

    friend bool operator==(const CentringTransform&, const CentringTransform&) = default;

    Metric metric() const { return metric_; }
    std::uint32_t dimensions() const { return static_cast<std::uint32_t>(centre_.size()); }
    float curvature() const;

    // Writes the unit vector along a row in this space, or zeros if it has no direction.
    Polar place_row(Vector row, std::span<float> direction) const;
    Polar place_query(Vector query, std::span<float> direction) const;

    double weight(double query_norm) const { return metric_ == Metric::ip ? 1 : query_norm; }

    // How far a true key can lie from the one that the float64 distance implies.
    double slack(double query_norm) const;

    // A row is no nearer than `distance` if its key is above this.
    float limit(double query_norm, double distance) const;

private:
    Metric metric_;
    std::vector<double> centre_;
    double scale_ = 1;  // the typical row's distance from the centre
};

}  // namespace quarry::search
