// What is known of the rows that reach a node: exactly, from a pass, or by estimate, from the
// sample.
#pragma once

#include <memory>

#include "kernels/trees/problem.h"

namespace quarry::trees {

struct ClassCount {
    std::uint32_t label;
    std::uint64_t rows;
    double weight;  // their number, unless the rows are weighted
};

struct PickedRow {
    std::uint32_t label;
    std::vector<Word> words;
};

struct Summary {
    std::vector<ClassCount> counts = {};  // by label, and none of them 0
    std::vector<double> moments = {};     // of a regression; see moment_of()
    std::vector<PickedRow> picked = {};   // of classes that the sample has too few of there

    // What follows from those, for one leaf that had all these rows.
    double loss = 0;
    std::vector<double> coefficients = {};  // of the factors before the target

    std::uint64_t path = 0;  // of an estimate: the key of the conditions that its rows meet

    // Classes must come in order. Each of the rows stands for `scale` rows.
    void add(const Problem& problem, std::uint32_t label, std::uint64_t count,
             std::span<const ExactMoment> sums, double scale = 1);

    std::uint64_t rows() const {
        std::uint64_t sum = 0;
        for (const ClassCount& count : counts) sum += count.rows;
        return sum;
    }
    double weight() const {
        double sum = 0;
        for (const ClassCount& count : counts) sum += count.weight;
        return sum;
    }
    double weight_of(std::uint32_t label) const {
        const auto own = std::ranges::lower_bound(counts, label, {}, &ClassCount::label);
        return own != counts.end() && own->label == label ? own->weight : 0;
    }

    // Without the picked rows.
    std::size_t bytes() const {
        return sizeof(Summary) + counts.capacity() * sizeof(ClassCount) +
               (moments.size() + coefficients.size()) * sizeof(double);
    }
    // The first of the heaviest classes.
    ClassCount majority() const {
        return counts.empty() ? ClassCount{} : std::ranges::max(counts, {}, &ClassCount::weight);
    }
};
using SummaryPtr = std::shared_ptr<const Summary>;

// Of the rows of both. Its loss is not set.
Summary merged(const Summary& a, const Summary& b);

}  // namespace quarry::trees
