// A uniform sample of some points, in which equal ones may repeat.
#pragma once

#include <map>

#include "extension/source/row_hash.h"
#include "kernels/kmeans/sample.h"

namespace quarry::kmeans {

class PointSample {
public:
    PointSample(std::size_t capacity, std::uint64_t seed) : capacity_(capacity), seed_(seed) {}

    // All must have one length.
    void add(Vector point) {
        const std::uint64_t hash = hasher_(hash_values(point, seed_));
        if (points_.size() == capacity_) {
            if (hash >= points_.rbegin()->first) return;
            points_.erase(std::prev(points_.end()));
        }
        points_.try_emplace(hash, point.begin(), point.end());
    }

    // One after another, in the order of their hashes.
    std::vector<float> values() const {
        std::vector<float> all;
        for (const auto& [hash, point] : points_) all.insert(all.end(), point.begin(), point.end());
        return all;
    }

private:
    std::size_t capacity_;
    std::uint64_t seed_;
    source::RowHasher hasher_;
    std::map<std::uint64_t, std::vector<float>> points_;
};

}  // namespace quarry::kmeans
