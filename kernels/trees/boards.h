// Chessboards as tiles, for the tests and the benchmark of the kernels.
#pragma once

#include "kernels/generate/chessboard.h"
#include "kernels/trees/sample.h"

namespace quarry::trees {

// The features are x, y and some that mean nothing, all float32.
struct Board {
    generate::Chessboard points;
    std::uint32_t features = 2;

    // Writes a row as a backend sends it.
    void write(std::uint64_t row, Word* out) const {
        const generate::Chessboard::Point point = points(row);
        encode_float(point.x, {out, 1});
        encode_float(point.y, {out + 1, 1});
        for (std::uint32_t i = 2; i < features; ++i) {
            encode_float(generate::Chessboard{points.seed + 1000 * i, 1, 0}(row).x, {out + i, 1});
        }
        out[features] = static_cast<Word>(point.label);
    }

    Problem problem(std::vector<std::uint64_t> class_rows, std::uint64_t seed) const {
        Problem problem{{}, std::move(class_rows), seed};
        for (std::uint32_t i = 0; i < features; ++i)
            problem.features.push_back({Kind::float32, 1, i});
        return problem;
    }
};

// For rows that are sent with their final numbers, and their variables after their features.
inline Recoding no_recoding(const Problem& problem) {
    Recoding recoding{problem.row_words(), {}, {}, {}};
    recoding.numbers.resize(problem.key_words());
    for (const Variable& variable : problem.variables) recoding.sent_words += variable.words - 1;
    if (problem.weights) recoding.sent_words += problem.weights->variable.words - 1;
    for (std::uint32_t i = 0; i < problem.key_words(); ++i) recoding.sent_planes.push_back(i);
    for (std::uint32_t i = 0; i < problem.classes(); ++i) recoding.labels.push_back(i);
    return recoding;
}

// One row at a time, with none of a pass's code.
inline std::size_t leaf_of(TreeView tree, const Problem& problem, const Word* row) {
    std::size_t node = 0;
    while (const Test* test = tree[node].test.get()) {
        const Feature& feature = problem.features[test->feature];
        const KeyView key(row + feature.first, feature.words);
        const bool left = !feature.ordered()   ? test->has(key[0])
                          : key[0] == kMissing ? test->missing_left
                                               : !less(test->words, key);
        node += left ? 1 : 1 + tree[node + 1].size;
    }
    return node;
}

}  // namespace quarry::trees
