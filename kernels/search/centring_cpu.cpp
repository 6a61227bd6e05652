#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/search/bounds.h"
#include "kernels/search/centring.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/search/centring_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::search::HWY_NAMESPACE {

// Writes the direction of (factor x - centre) and returns its length.
double to_polar(Vector x, double factor, std::span<const double> centre, std::span<float> out) {
    const auto offset = [&](std::size_t i) HWY_ATTR { return factor * x[i] - centre[i]; };
    std::array<double, 16> partial{};
    std::size_t i = 0;
    for (; i + partial.size() <= x.size(); i += partial.size()) {
        for (std::size_t j = 0; j < partial.size(); ++j) {
            partial[j] += offset(i + j) * offset(i + j);
        }
    }
    double squares = 0;
    for (; i < x.size(); ++i) squares += offset(i) * offset(i);
    for (const double part : partial) squares += part;

    const double length = std::sqrt(squares);
    const double inverse = length > 0 ? 1 / length : 0;
    for (i = 0; i < x.size(); ++i) out[i] = static_cast<float>(offset(i) * inverse);
    return length;
}

}  // namespace quarry::search::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::search {

HWY_EXPORT(to_polar);

namespace {

constexpr std::size_t kSampleRows = 128;
constexpr double kMinCentringGain = 1.25;

// Squares of norms up to this stay far inside a float's range.
constexpr double kLargestNorm = 0x1p50;

// More than underflow can take from a key whose factors are at most kLargestNorm.
constexpr double kUnderflow = 0x1p-90;

// More than the relative error of a float64 distance: 1,000 additions to a partial sum.
constexpr double kFloat64Error = 2e-12;

double median(std::vector<double>& values) {
    const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
    std::ranges::nth_element(values, middle);
    return *middle;
}

// What a row is multiplied by before it is centred; infinite for a blank one.
double factor_of(Metric metric, Vector row) { return metric == Metric::cosine ? 1 / norm(row) : 1; }

}  // namespace

// Medians, so that a few wild rows do not spoil the centred space for all the others.
CentringTransform::CentringTransform(Metric metric, const TileView& sample)
    : metric_(metric), centre_(sample.dimensions()) {
    std::vector<std::pair<Vector, double>> rows;
    const std::size_t stride = std::max<std::size_t>(1, sample.rows() / kSampleRows);
    for (std::size_t row = 0; row < sample.rows(); row += stride) {
        const double factor = factor_of(metric, sample.values(row));
        if (std::isfinite(factor)) rows.emplace_back(sample.values(row), factor);
    }
    if (rows.empty()) return;

    std::vector<double> values(rows.size());
    for (std::size_t i = 0; metric != Metric::ip && i < centre_.size(); ++i) {
        std::ranges::transform(rows, values.begin(),
                               [&](const auto& row) { return row.second * row.first[i]; });
        centre_[i] = median(values);
    }

    // Where the plain origin and scale do nearly as well, they are taken. Most indexes of a table's
    // partitions then have the same transform.
    std::vector<float> direction(centre_.size());
    const auto typical_norm = [&] {
        std::ranges::transform(rows, values.begin(), [&](const auto& row) {
            return place_row(row.first, direction).norm;
        });
        return median(values);
    };
    double typical = typical_norm();
    std::vector<double> centre = std::exchange(centre_, std::vector<double>(centre_.size()));
    if (const double uncentred = typical_norm(); uncentred <= kMinCentringGain * typical) {
        typical = uncentred;
    } else {
        centre_ = std::move(centre);
    }
    if (metric != Metric::cosine && typical > 0 && std::abs(std::ilogb(typical)) > 10)
        scale_ = typical;
}

std::vector<double> CentringTransform::numbers() const {
    std::vector<double> all{scale_};
    all.insert(all.end(), centre_.begin(), centre_.end());
    return all;
}

float CentringTransform::curvature() const { return metric_ == Metric::ip ? 0 : kCurvature; }

CentringTransform::Polar CentringTransform::place_row(Vector row,
                                                      std::span<float> direction) const {
    const double factor = factor_of(metric_, row);
    if (!std::isfinite(factor)) {
        std::ranges::fill(direction, 0.0F);
        return {Kind::blank};
    }
    const double length = HWY_DYNAMIC_DISPATCH(to_polar)(row, factor, centre_, direction) / scale_;
    return {length > kLargestNorm ? Kind::outlier : Kind::regular, length};
}

CentringTransform::Polar CentringTransform::place_query(Vector query,
                                                        std::span<float> direction) const {
    Polar polar = place_row(query, direction);
    // The inner product's key leaves the query's length out, so any length will do but zero.
    if (metric_ == Metric::ip) polar.kind = polar.norm > 0 ? Kind::regular : Kind::outlier;
    return polar;
}

// Errors in proportion to the row's norm are inside kCurvature and kKeyError.
double CentringTransform::slack(double query_norm) const {
    if (metric_ == Metric::ip) return kUnderflow;
    return kUnderflow +
           kFloat64Error * (query_norm * query_norm + (metric_ == Metric::cosine ? 1 : 0));
}

float CentringTransform::limit(double query_norm, double distance) const {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    if (std::isnan(distance)) return infinity;
    double key = slack(query_norm);
    if (metric_ == Metric::ip) {
        key += distance / (scale_ * scale_ * query_norm);
    } else {
        const double scaled = distance / scale_;
        key +=
            (metric_ == Metric::l2 ? scaled * scaled / 2 : distance) - query_norm * query_norm / 2;
    }
    constexpr double largest = std::numeric_limits<float>::max();
    if (key > largest) return infinity;
    const auto rounded = static_cast<float>(std::max(key, -largest));
    return rounded < key ? std::nextafter(rounded, infinity) : rounded;
}

}  // namespace quarry::search
#endif
