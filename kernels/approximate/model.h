// The centroids of an IVF index's lists, in two levels: the lists form groups of neighbours, and
// only the nearest groups are looked into.
#pragma once

#include "kernels/approximate/calibration.h"
#include "kernels/approximate/method.h"
#include "kernels/approximate/point.h"
#include "kernels/vector/distance.h"

namespace quarry::approximate {

// The h of a row's key in kernels/search/bounds.h.
constexpr float curvature_of(Metric metric) { return metric == Metric::ip ? 0 : 0.5F; }

// Points in the form of rows' codes.
class Centroids {
public:
    explicit Centroids(std::uint32_t dimensions) : dimensions_(dimensions), codes_(kCodePadding) {}

    void add(const std::byte* code);

    std::size_t size() const { return squares_.size(); }
    CodeArray codes() const { return {codes_.data(), size(), dimensions_}; }
    std::span<const float> squares() const { return squares_; }

    // Writes the keys of some of them, for a query with this curvature.
    struct Range {
        std::size_t first;
        std::size_t count;
    };
    void keys(const Point& query, float curvature, Range range, float* out) const;

    // By the Euclidean distance.
    std::size_t nearest(const Point& point, std::vector<float>& scratch) const;

private:
    std::uint32_t dimensions_;
    std::vector<std::byte> codes_;
    std::vector<float> squares_;
};

// The parts of a model's bytes, wherever a copy of them lies.
struct ModelView {
    CodeArray centroids;
    CodeArray groups;
    const std::uint32_t* group_ends;
    const float* radii;
    std::uint32_t open_groups;
    float spread;
};

struct Model {
    Centroids centroids;  // of list 1 and on, group by group
    Centroids groups;
    std::vector<std::uint32_t> group_ends = {};
    // So many of the nearest groups hold the nearest centroid of nearly every row.
    std::uint32_t open_groups = 1;
    // The deviation of a row's product with a query, over the lengths of both from their centroid.
    float spread = 0;
    Calibration calibration = {};
    // Of each list, the root mean square distance of its rows when it was trained.
    std::vector<float> radii = {};

    // Indexes store these bytes. Reading throws if they are inconsistent.
    std::vector<std::byte> bytes() const;
    std::size_t byte_count() const;
    static Model read(std::span<const std::byte> bytes, std::uint32_t dimensions);
    ModelView view(const std::byte* bytes) const;

    std::uint32_t lists() const { return static_cast<std::uint32_t>(centroids.size()); }
    Centroids::Range members(std::size_t group) const {
        const std::size_t first = group == 0 ? 0 : group_ends[group - 1];
        return {first, group_ends[group] - first};
    }

    // The time that finding a row's lists takes, as a count of multiply-adds.
    std::size_t row_work() const {
        return centroids.codes().dimensions * (groups.size() * (1 + open_groups) / 8 + 1);
    }

    // The groups' numbers, nearest first as far as `sorted`.
    void rank_groups(const Point& query, float curvature, std::size_t sorted,
                     std::vector<std::pair<float, std::uint32_t>>& ranks) const;
};

// A row's nearest centroids in its nearest groups, in order. Of two that are as near, the one in
// the nearer group comes first. If there are too few, the rest have no list.
struct NearList {
    float key = INFINITY;
    std::uint32_t list = kNoList;
};
using NearLists = std::array<NearList, 13>;

// Finds rows' lists, for one thread.
class Labeller {
public:
    // It leaves out the lists that are marked, from list 1 on. Those must not be all.
    explicit Labeller(const Model& model, std::vector<bool> absent = {})
        : model_(model),
          absent_(std::move(absent)),
          row_(model.centroids.codes().dimensions),
          first_(row_) {}

    // These take a regular code.
    std::uint32_t nearest(const std::byte* code);
    Labels labels(const std::byte* code);
    Labels labels(const std::byte* code, const NearLists& near);

    // Of the last row, from its nearest centroid.
    float squared_distance() const { return squared_distance_; }

private:
    const Model& model_;
    std::vector<bool> absent_;
    Point row_;
    Point first_;
    std::vector<std::pair<float, std::uint32_t>> groups_;
    std::vector<float> keys_;
    std::vector<std::uint32_t> lists_;  // that have those keys, from 0
    float squared_distance_ = 0;
};

}  // namespace quarry::approximate
