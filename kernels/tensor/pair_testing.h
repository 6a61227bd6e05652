// What the comparator's tests and its benchmark share.
#pragma once

#include <random>
#include <utility>

#include "kernels/tensor/sum.h"

namespace quarry::tensor {

// The definition of a score, as plainly as it can be written.
inline double plain_merge(const View& a, const View& b) {
    double score = 0;
    for (std::uint32_t i = 0, j = 0; i < a.size && j < b.size;) {
        if (a.hashes[i] < b.hashes[j]) {
            ++i;
        } else if (b.hashes[j] < a.hashes[i]) {
            ++j;
        } else {
            score += a.coefficients[i++] * b.coefficients[j++];
        }
    }
    return score;
}

// `mask` bunches the hashes together, and then some may coincide.
inline std::pair<Tensor, Tensor> random_pair(std::mt19937_64& random, std::uint32_t a_size,
                                             std::uint32_t b_size, std::uint32_t shared,
                                             Hash mask = ~Hash{0}) {
    std::uniform_real_distribution<double> coefficient(-1, 1);
    std::vector<Term> a;
    std::vector<Term> b;
    while (a.size() < a_size) a.push_back({random() & mask, coefficient(random)});
    while (b.size() < shared) b.push_back({a[b.size()].hash, coefficient(random)});
    while (b.size() < b_size) b.push_back({random() & mask, coefficient(random)});
    return {Tensor(a), Tensor(b)};
}

}  // namespace quarry::tensor
