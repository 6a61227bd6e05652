#include "kernels/trees/breeder.h"

#include <cmath>

namespace quarry::trees {
namespace {

const std::array<Node, 1> kLeaf{};

KeyView key_in(const PickedRow& row, const Feature& feature) {
    return KeyView(row.words).subspan(feature.first, feature.words);
}

Tree with_test(Tree tree, std::size_t node, TestPtr test) {
    tree[node].test = std::move(test);
    return tree;
}

}  // namespace

std::size_t Breeder::inner_node(TreeView tree) {
    std::size_t node = 0;
    for (std::uint32_t skip = rng_.below(tree.size() / 2);; ++node) {
        if (tree[node].test && skip-- == 0) return node;
    }
}

// As likely as its loss is great. Without any, it is the subtree's last leaf.
std::size_t Breeder::erring_leaf(TreeView tree, std::size_t under) {
    const auto errors = [&](std::size_t node) -> double {
        return tree[node].test ? 0 : tree[node].summary->loss;
    };
    const std::size_t last = under + tree[under].size - 1;
    double rest = 0;
    for (std::size_t node = under; node <= last; ++node) rest += errors(node);
    rest *= rng_.share();
    std::size_t leaf = under;
    while (leaf < last && (rest -= errors(leaf)) >= 0) ++leaf;
    return leaf;
}

// From those that the pass picked, if it was asked to, and else from the sample.
std::optional<PickedRow> Breeder::row_of(const RowSet& rows, const Summary& summary,
                                         std::uint32_t label) {
    std::vector<const PickedRow*> picked;
    for (const PickedRow& row : summary.picked) {
        if (row.label == label) picked.push_back(&row);
    }
    if (!picked.empty()) return *picked[rng_.below(picked.size())];
    const Sample::Class& own = sample_.of_class(label);
    std::uint32_t row = rows.next(own.first + rng_.below(own.end - own.first));
    if (row >= own.end) row = rows.next(own.first);
    return row < own.end ? std::optional(sample_.row(row)) : std::nullopt;
}

// Of a regression: the worst and the best predicted of a few rows.
std::optional<Breeder::Dipole> Breeder::dipole_among(const RowSet& rows, const Summary& summary) {
    constexpr int kDraws = 6;
    std::vector<PickedRow> drawn;
    for (int i = 0; i < kDraws; ++i) {
        if (std::optional<PickedRow> row = row_of(rows, summary, 0))
            drawn.push_back(std::move(*row));
    }
    if (drawn.empty()) return std::nullopt;
    const auto error = [&](const PickedRow& row) {
        const Word* variables = &row.words[sample_.problem().key_words()];
        return std::abs(estimator_.residual(summary, {variables, 1}, 0));
    };
    const auto [usual, odd] = std::ranges::minmax_element(drawn, {}, error);
    return Dipole{*odd, *usual};
}

std::optional<Breeder::Dipole> Breeder::dipole_in(const Tree& tree, std::size_t leaf) {
    const Summary& summary = *tree[leaf].summary;
    if (sample_.problem().regression()) return dipole_among(sample_.reaching(tree, leaf), summary);
    if (summary.counts.size() < 2) return std::nullopt;
    const std::uint32_t label = summary.majority().label;
    std::uint32_t other = summary.counts[rng_.below(summary.counts.size() - 1)].label;
    if (other == label) other = summary.counts.back().label;
    const RowSet rows = sample_.reaching(tree, leaf);
    std::optional<PickedRow> odd = row_of(rows, summary, other);
    std::optional<PickedRow> usual = row_of(rows, summary, label);
    if (!odd || !usual) return std::nullopt;
    return Dipole{std::move(*odd), std::move(*usual)};
}

// Null if the two rows are alike in every feature.
TestPtr Breeder::test_between(const Dipole& dipole) {
    const std::vector<Feature>& features = sample_.problem().features;
    std::vector<std::uint32_t> differing;
    for (std::uint32_t i = 0; i < features.size(); ++i) {
        if (!std::ranges::equal(key_in(dipole.odd, features[i]),
                                key_in(dipole.usual, features[i]))) {
            differing.push_back(i);
        }
    }
    if (differing.empty()) return nullptr;
    Split split{differing[rng_.below(differing.size())]};
    const Feature& feature = features[split.feature];
    KeyView low = key_in(dipole.odd, feature);
    KeyView high = key_in(dipole.usual, feature);
    if (!feature.ordered()) {
        split.words.resize(ceil_div(feature.categories, 32U));
        split.set(low[0], true);
        return sample_.make_test(std::move(split));
    }
    if (less(high, low)) std::swap(low, high);
    split.words =
        high[0] == kMissing ? any_value(feature) : between(feature, low, high, rng_.below(5) / 4.0);
    split.missing_left = rng_.one_in(2);
    return sample_.make_test(std::move(split));
}

// From a dipole, from the donor, or the best for the node's rows. It may be null.
TestPtr Breeder::new_test(const Tree& tree, std::size_t node, const Tree& donor) {
    const std::uint32_t source = rng_.below(3);
    if (source == 0 && donor[0].test) return donor[inner_node(donor)].test;
    if (source == 1) return fitter_.grow(sample_.reaching(tree, node), 1)[0].test;
    const std::optional<Dipole> dipole = dipole_in(tree, erring_leaf(tree, node));
    if (dipole) return test_between(*dipole);
    return tree[node].test ? tree[node + inner_node(subtree(tree, node))].test : nullptr;
}

// Enough to tell the classes apart, at times.
std::uint32_t Breeder::some_levels() {
    const std::uint32_t for_classes = std::bit_width((sample_.problem().classes() - 1) / 2);
    return 1 + rng_.below(3) + rng_.below(for_classes + 1);
}

Tree Breeder::grown_below(TreeView tree, const RowSet& rows, std::uint32_t levels) {
    if (!tree[0].test) return fitter_.grow(rows, levels);
    const Tree left = grown_below(left_of(tree), RowSet(rows, *tree[0].test, true), levels);
    const Tree right = grown_below(right_of(tree), RowSet(rows, *tree[0].test, false), levels);
    return join(tree[0].test, left, right);
}

void Breeder::tune(Tree& tree, std::size_t node, std::uint32_t feature) {
    std::optional<Split> split =
        fitter_.best_route(subtree(tree, node), sample_.reaching(tree, node), feature);
    if (!split) return;
    tree[node].test = sample_.make_test(std::move(*split));
    tree = estimator_.estimated(tree);
}

// The node's own test, and then a few others.
void Breeder::tune_below(Tree& tree, std::size_t node) {
    constexpr std::uint32_t kMaxTuned = 4;
    const std::uint32_t tuned = std::min(leaves_of(subtree(tree, node)) - 1, kMaxTuned);
    for (std::uint32_t i = 0; i < tuned; ++i) {
        const std::size_t at = node + (i == 0 ? 0 : inner_node(subtree(tree, node)));
        tune(tree, at, tree[at].test->feature);
    }
}

// Estimating cuts only below the greatest depth, so the node keeps its place.
Tree Breeder::fitted(const Tree& tree, std::size_t node, TreeView graft) {
    Tree result = estimator_.estimated(grafted(tree, node, graft));
    if (!rng_.one_in(4)) tune_below(result, node);
    if (node > 0 && rng_.one_in(3)) {
        std::size_t parent = 0;
        for_each_ancestor(result, node, [&](std::size_t ancestor, bool) { parent = ancestor; });
        tune(result, parent, result[parent].test->feature);
    }
    return pruned(result);
}

// Its first test is a dipole's, since the best one may show nothing.
Tree Breeder::random_tree() {
    const PickedRow odd = sample_.row(rng_.below(sample_.rows()));
    const Sample::Class& own = sample_.of_class(odd.label);
    const std::uint32_t others = sample_.rows() - (own.end - own.first);
    const PickedRow usual =
        sample_.row((own.end + rng_.below(others > 0 ? others : sample_.rows())) % sample_.rows());
    TestPtr test = rng_.one_in(2) ? test_between({odd, usual}) : nullptr;
    const Tree top = test ? join(std::move(test), kLeaf, kLeaf) : Tree(1);
    const std::uint32_t levels = some_levels() + some_levels();
    return fitted(Tree(1), 0, grown_below(top, sample_.all(), levels));
}

Tree Breeder::split_leaf(const Tree& tree) {
    const std::size_t leaf = erring_leaf(tree, 0);
    const std::optional<Dipole> dipole = dipole_in(tree, leaf);
    if (!dipole) return tree;
    TestPtr test = test_between(*dipole);
    if (!test) return tree;
    return estimator_.estimated(grafted(tree, leaf, join(std::move(test), kLeaf, kLeaf)));
}

// A key under `key`, at a distance of any order of magnitude up to `ranks` of the sample's values.
// It is empty if the sample has none that is less.
Key Breeder::threshold_below(std::uint32_t feature, KeyView key, std::uint32_t ranks) {
    std::uint32_t lesser = sample_.values_up_to(feature, key);
    if (lesser > 0 && !less(sample_.value(feature, lesser - 1), key)) --lesser;
    if (lesser == 0) return {};
    const double share = std::ldexp(1 + rng_.share(), -1 - static_cast<int>(rng_.below(14)));
    return between(sample_.problem().features[feature],
                   sample_.value(feature, lesser - std::min(ranks, lesser)), key, 1 - share);
}

Tree Breeder::nudge_threshold(const Tree& tree) {
    const std::size_t node = inner_node(tree);
    Split split = *tree[node].test;
    const Feature& feature = sample_.problem().features[split.feature];
    const std::uint32_t ranks = 1U << rng_.below(6);
    if (!feature.ordered()) {
        const Word category = rng_.below(feature.categories);
        split.set(category, !split.has(category));
    } else if (feature.has_missing && rng_.one_in(4)) {
        split.missing_left = !split.missing_left;
    } else if (is_any_value(split.words)) {
        return tree;
    } else if (rng_.one_in(2)) {
        split.words = threshold_below(split.feature, split.words, ranks);
    } else if (const std::uint32_t within = sample_.values_up_to(split.feature, split.words);
               within < sample_.values(split.feature)) {
        const Key high = sample_.value(split.feature,
                                       std::min(within + ranks, sample_.values(split.feature)) - 1);
        const double share = std::ldexp(1 + rng_.share(), -1 - static_cast<int>(rng_.below(10)));
        split.words = rng_.one_in(4) ? high : between(feature, split.words, high, share);
    }
    if (split.words.empty()) return tree;
    return estimator_.estimated(with_test(tree, node, sample_.make_test(std::move(split))));
}

// Moves one test just far enough to send a badly predicted row the other way. Of two that it draws
// from the row's path, it takes the one that the row is nearer to.
Tree Breeder::rescue_row(const Tree& tree) {
    const std::size_t leaf = erring_leaf(tree, 0);
    const std::optional<Dipole> dipole = dipole_in(tree, leaf);
    if (!dipole) return tree;
    const std::vector<Feature>& features = sample_.problem().features;
    std::vector<std::pair<std::size_t, bool>> path;
    for_each_ancestor(tree, leaf,
                      [&](std::size_t node, bool left) { path.emplace_back(node, left); });
    const auto distance = [&](const std::pair<std::size_t, bool>& step) {
        const Test& test = *tree[step.first].test;
        const KeyView key = key_in(dipole->odd, features[test.feature]);
        if (!features[test.feature].ordered() || key[0] == kMissing) return 0;
        return std::abs(static_cast<int>(sample_.values_up_to(test.feature, key) -
                                         sample_.values_up_to(test.feature, test.words)));
    };
    const auto one = path[rng_.below(path.size())];
    const auto other = path[rng_.below(path.size())];
    const auto [node, went_left] = distance(other) < distance(one) ? other : one;

    Split split = *tree[node].test;
    const Feature& feature = features[split.feature];
    const KeyView key = key_in(dipole->odd, feature);
    if (!feature.ordered()) {
        split.set(key[0], !went_left);
    } else if (key[0] == kMissing) {
        split.missing_left = !went_left;
    } else {
        split.words =
            went_left ? threshold_below(split.feature, key, 1) : Key(key.begin(), key.end());
    }
    if (split.words.empty()) return tree;
    return estimator_.estimated(with_test(tree, node, sample_.make_test(std::move(split))));
}

Tree Breeder::grow_leaf(const Tree& tree) {
    const std::size_t leaf = erring_leaf(tree, 0);
    TestPtr test = new_test(tree, leaf, tree);
    if (!test) return tree;
    const Tree top = join(std::move(test), kLeaf, kLeaf);
    const std::uint32_t levels = some_levels() - 1;
    return fitted(tree, leaf, grown_below(top, sample_.reaching(tree, leaf), levels));
}

// About as deep as it was, since a shallow part could not compete.
Tree Breeder::regrow(const Tree& tree) {
    const std::size_t node = inner_node(tree);
    TestPtr test = new_test(tree, node, tree);
    if (!test) return tree;
    const std::uint32_t levels = std::bit_width(tree[node].size) - 1 + rng_.below(2);
    const Tree top = join(std::move(test), kLeaf, kLeaf);
    return fitted(tree, node, grown_below(top, sample_.reaching(tree, node), levels));
}

// To a leaf, or to one of its sides.
Tree Breeder::prune_node(const Tree& tree) {
    const std::size_t node = inner_node(tree);
    const TreeView part = subtree(tree, node);
    const std::array<TreeView, 3> choices{kLeaf, left_of(part), right_of(part)};
    return fitted(tree, node, choices[rng_.below(choices.size())]);
}

// Above a subtree, which goes on one side or on both.
Tree Breeder::insert_test(const Tree& tree) {
    const std::size_t node = inner_node(tree);
    TestPtr test = new_test(tree, node, tree);
    if (!test) return tree;
    const std::uint32_t sides = rng_.below(3);
    const auto side = [&](bool left) {
        const TreeView part = subtree(tree, node);
        if (sides != (left ? 0 : 1)) return Tree(part.begin(), part.end());
        return fitter_.grow(RowSet(sample_.reaching(tree, node), *test, left), rng_.below(3));
    };
    const Tree left = side(true);
    const Tree right = side(false);
    return fitted(tree, node, join(std::move(test), left, right));
}

Tree Breeder::replace_test(const Tree& tree, const Tree& donor) {
    const std::size_t node = inner_node(tree);
    Tree result = tree;
    if (rng_.one_in(2)) {
        tune(result, node, any_feature());
        if (result[node].test == tree[node].test) return tree;
    } else if (TestPtr test = new_test(tree, node, donor)) {
        result[node].test = std::move(test);
    }
    return fitted(tree, node, subtree(result, node));
}

// A child's test moves above its parent's, and every row still reaches the subtree that it did.
Tree Breeder::swap_tests(const Tree& tree) {
    const std::size_t child = inner_node(tree);
    if (child == 0) return tree;
    std::size_t node = 0;
    bool on_left = false;
    for_each_ancestor(tree, child, [&](std::size_t ancestor, bool left) {
        node = ancestor;
        on_left = left;
    });
    const TreeView part = subtree(tree, node);
    const TreeView other = on_left ? right_of(part) : left_of(part);
    const auto under = [&](TreeView own) {
        return on_left ? join(part[0].test, own, other) : join(part[0].test, other, own);
    };
    const TreeView lower = subtree(tree, child);
    return fitted(tree, node, join(lower[0].test, under(left_of(lower)), under(right_of(lower))));
}

// The whole of the donor, pruned to the rows that come here, brings what it does for just those.
Tree Breeder::take_subtree(const Tree& tree, const Tree& donor) {
    const std::size_t node = any_node(tree);
    return fitted(tree, node, subtree(donor, rng_.one_in(2) ? 0 : any_node(donor)));
}

Tree Breeder::retune(const Tree& tree) {
    Tree result = tree;
    tune_below(result, inner_node(tree));
    return pruned(result);
}

Tree Breeder::offspring(const Tree& parent, const Tree& mate) {
    if (!parent[0].test) {
        const std::uint32_t choice = rng_.below(3);
        return choice == 0 ? split_leaf(parent) : choice == 1 ? grow_leaf(parent) : random_tree();
    }
    // Each takes this many of the draws.
    std::uint32_t draw = rng_.below(32);
    const auto drawn = [&](std::uint32_t shares) {
        return std::exchange(draw, draw - shares) < shares;
    };
    if (drawn(2)) return split_leaf(parent);
    if (drawn(5)) return nudge_threshold(parent);
    if (drawn(5)) return rescue_row(parent);
    if (drawn(3)) return grow_leaf(parent);
    if (drawn(2)) return regrow(parent);
    if (drawn(3)) return prune_node(parent);
    if (drawn(2)) return insert_test(parent);
    if (drawn(2)) return replace_test(parent, parent);
    if (drawn(2)) return swap_tests(parent);
    if (drawn(1)) return retune(parent);
    if (drawn(2)) return replace_test(parent, mate);
    return take_subtree(parent, mate);
}

}  // namespace quarry::trees
