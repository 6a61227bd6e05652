// Random vectors for the tests of searches.
#pragma once

#include <random>
#include <vector>

#include "kernels/vector/distance.h"

namespace quarry::testing {

struct Vectors {
    std::uint32_t dimensions;
    std::vector<float> values;

    std::size_t size() const { return values.size() / dimensions; }
    Vector operator[](std::size_t i) const {
        return std::span(values).subspan(i * dimensions, dimensions);
    }
    std::span<float> at(std::size_t i) {
        return std::span(values).subspan(i * dimensions, dimensions);
    }
};

struct Cloud {
    std::size_t rows;
    std::uint32_t dimensions;
    unsigned seed = 1;
    float mean = 0;
    float deviation = 1;
};

inline Vectors normal(const Cloud& cloud) {
    std::mt19937 random(cloud.seed);
    std::normal_distribution<float> draw(cloud.mean, cloud.deviation);
    Vectors vectors{cloud.dimensions, std::vector<float>(cloud.rows * cloud.dimensions)};
    for (float& value : vectors.values) value = draw(random);
    return vectors;
}

}  // namespace quarry::testing
