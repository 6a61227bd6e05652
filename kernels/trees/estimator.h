// Tries trees on the sample. Nothing here is exact unless the sample has every row.
#pragma once

#include "kernels/trees/objective.h"
#include "kernels/trees/sample.h"

namespace quarry::trees {

// A number for each of the sample's rows.
using RowValues = std::array<double, kMaxSampleRows>;

class Estimator {
public:
    Estimator(const Sample& sample, std::uint32_t max_depth)
        : sample_(sample), objective_(sample.problem()), max_depth_(max_depth) {}

    const Sample& sample() const { return sample_; }
    const Objective& objective() const { return objective_; }

    // Gives every node its estimate, and cuts what is too deep. A node that the same conditions
    // still lead to keeps the one that it has, so an offspring costs only what is new in it.
    Tree estimated(TreeView tree) const;

    // Adds to each of `rows` its loss in the leaf that it reaches, times its weight and `sign`.
    void add_losses(TreeView tree, const RowSet& rows, double sign, RowValues& out) const;

    // A row's target, less what a regression's leaf predicts. `values` are the variables' planes.
    double residual(const Summary& leaf, Planes values, std::uint32_t row) const {
        const std::vector<Variable>& variables = sample_.problem().variables;
        const std::vector<double>& coefficients = leaf.coefficients;
        double rest = values[variables.size() - 1][row];
        rest -= coefficients.empty() ? variables.back().mean : coefficients[0];
        for (std::uint32_t i = 1; i < coefficients.size(); ++i) {
            if (coefficients[i] != 0) rest -= coefficients[i] * values[i - 1][row];
        }
        return rest;
    }

private:
    struct Place;

    void estimate(TreeView tree, Place& place, std::uint32_t depth, Tree& out) const;

    const Sample& sample_;
    Objective objective_;
    std::uint32_t max_depth_;
};

}  // namespace quarry::trees
