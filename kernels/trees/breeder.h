// Makes one offspring: a random tree, a mutant or a cross.
#pragma once

#include "kernels/trees/fitter.h"

namespace quarry::trees {

class Breeder {
public:
    Breeder(const Estimator& estimator, const Penalty& penalty, RandomGenerator& rng)
        : estimator_(estimator),
          sample_(estimator.sample()),
          penalty_(penalty),
          rng_(rng),
          fitter_(estimator, penalty, rng) {}

    Tree random_tree();

    // The parents must have their summaries and estimates. Most offspring have no part of the
    // mate. One equals its parent if the operator that was drawn found nothing to change.
    Tree offspring(const Tree& parent, const Tree& mate);

private:
    struct Dipole {
        PickedRow odd;  // which its leaf predicts badly
        PickedRow usual;
    };

    // These leave their tests as they drew them, since the sample may be too coarse to judge.
    Tree split_leaf(const Tree& tree);
    Tree nudge_threshold(const Tree& tree);
    Tree rescue_row(const Tree& tree);

    // These change the tree at or below a node, and then fit that part to the sample.
    Tree grow_leaf(const Tree& tree);
    Tree regrow(const Tree& tree);
    Tree prune_node(const Tree& tree);
    Tree insert_test(const Tree& tree);
    Tree replace_test(const Tree& tree, const Tree& donor);
    Tree swap_tests(const Tree& tree);
    Tree take_subtree(const Tree& tree, const Tree& donor);
    Tree retune(const Tree& tree);

    Tree pruned(TreeView tree) const { return trees::pruned(tree, &Node::estimate, penalty_); }
    Tree fitted(const Tree& tree, std::size_t node, TreeView graft);
    void tune(Tree& tree, std::size_t node, std::uint32_t feature);
    void tune_below(Tree& tree, std::size_t node);
    Tree grown_below(TreeView tree, const RowSet& rows, std::uint32_t levels);
    std::uint32_t some_levels();

    std::size_t any_node(TreeView tree) { return rng_.below(tree.size()); }
    std::size_t inner_node(TreeView tree);
    std::size_t erring_leaf(TreeView tree, std::size_t under);
    std::uint32_t any_feature() { return rng_.below(sample_.problem().features.size()); }

    std::optional<PickedRow> row_of(const RowSet& rows, const Summary& summary,
                                    std::uint32_t label);
    std::optional<Dipole> dipole_among(const RowSet& rows, const Summary& summary);
    std::optional<Dipole> dipole_in(const Tree& tree, std::size_t leaf);
    TestPtr test_between(const Dipole& dipole);
    TestPtr new_test(const Tree& tree, std::size_t node, const Tree& donor);
    Key threshold_below(std::uint32_t feature, KeyView key, std::uint32_t ranks);

    const Estimator& estimator_;
    const Sample& sample_;
    const Penalty& penalty_;
    RandomGenerator& rng_;
    Fitter fitter_;
};

}  // namespace quarry::trees
