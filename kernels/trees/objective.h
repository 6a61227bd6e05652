// What the evolution minimises: the loss of each leaf, and a penalty for the size of the tree.
//
// The log loss and the squared error of a row are those of a prediction from the other rows in its
// leaf. So a leaf gains nothing by learning a row by heart.
#pragma once

#include "kernels/trees/tree.h"

namespace quarry::trees {

// Estimates from the sample, or exact summaries.
using Evidence = SummaryPtr Node::*;

// What a leaf must win back, in the loss's own unit. The test that adds it pays.
struct Penalty {
    double leaf = 0;  // at least

    // Chance gains so many nats, and the test's own freedom. Each is worth `nat` or, in a
    // regression, that times a variance.
    double chance = 0;
    double nat = 0;

    // From 0 to 1: how far a test that sets a few rows apart is suspected of collecting outliers.
    double suspicion = 0;

    // Of the test at the root.
    double of(TreeView tree, Evidence evidence) const;
};

class Objective {
public:
    explicit Objective(const Problem& problem) : problem_(problem) {}

    // Sets what follows from its counts and moments.
    void fit(Summary& summary) const;
    SummaryPtr fitted(Summary summary) const;

    // The loss of one row of a class, in a leaf that has `weight` of that class and `total` in all.
    double class_loss(std::uint32_t label, double weight, double total, bool is_majority) const;

    // What a complexity and a fitness are shares of. `baseline` is the loss of a single leaf.
    double unit(double baseline) const;

    // `loss` is that of a good tree, which tells how noisy the rows are.
    Penalty default_penalty(double baseline, double loss) const;

private:
    double prior(std::uint32_t label) const {
        return static_cast<double>(problem_.class_rows[label]) / rows_;
    }
    double log_loss(const Summary& summary) const;

    const Problem& problem_;
    double rows_ = static_cast<double>(problem_.rows());
};

double loss_of(TreeView tree, Evidence evidence);

// For both, every node must have that evidence.
double cost_of(TreeView tree, Evidence evidence, const Penalty& penalty);
// Less the tests that do not pay for their leaves.
Tree pruned(TreeView tree, Evidence evidence, const Penalty& penalty);

}  // namespace quarry::trees
