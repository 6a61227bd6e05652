#include "kernels/trees/polish.h"

#include <optional>

namespace quarry::trees {
namespace {

// Unseen categories follow NULL.
std::vector<Split> polished_subsets(const Sample& sample, const Test& test, const RowSet& rows,
                                    bool larger_left) {
    const Feature& feature = sample.problem().features[test.feature];
    std::vector<bool> seen(feature.categories);
    rows.for_each([&](std::uint32_t row) { seen[sample.ranks(test.feature)[row]] = true; });
    Split split = test;
    for (Word category = 0; category < feature.categories; ++category) {
        if (!seen[category]) split.set(category, seen[0] ? test.has(0) : larger_left);
    }
    Split only_null = test;
    if (!feature.has_missing) only_null.set(0, larger_left);
    return {split, only_null};
}

// If the sample lacks some rows, the gap among all of them is narrower, and holds the threshold.
std::vector<Split> polished_thresholds(const Sample& sample, const Test& test, const RowSet& rows,
                                       bool larger_left) {
    const Feature& feature = sample.problem().features[test.feature];
    const std::uint32_t within = sample.values_up_to(test.feature, test.words);
    std::optional<std::uint32_t> below;
    std::optional<std::uint32_t> above;
    bool any_missing = false;
    rows.for_each([&](std::uint32_t row) {
        const std::uint32_t rank = sample.ranks(test.feature)[row];
        any_missing |= rank == Sample::kMissingRank;
        if (rank < within) below = std::max(rank, below.value_or(rank));
        if (rank >= within && rank != Sample::kMissingRank) {
            above = std::min(rank, above.value_or(rank));
        }
    });
    if (!above && any_missing && !test.missing_left) return {{test.feature, any_value(feature)}};
    if (!below || !above) return {};

    const Key low = sample.value(test.feature, *below);
    const Key high = sample.value(test.feature, *above);
    const Key middle = between(feature, low, high, 0.5);
    std::vector<Key> keys = roundings(feature, middle, between(feature, low, high, 0.4),
                                      between(feature, low, high, 0.6));
    keys.push_back(middle);
    keys.resize(1);
    if (!sample.whole()) {
        const std::vector<Key> near = roundings(feature, test.words, low, high);
        keys.insert(keys.begin(), near.begin(), near.end());
    }
    keys.push_back(test.words);
    std::vector<Split> splits;
    if (feature.has_missing && !any_missing && larger_left != test.missing_left) {
        for (const Key& key : keys) splits.push_back({test.feature, key, larger_left});
    }
    for (const Key& key : keys) splits.push_back({test.feature, key, test.missing_left});
    return splits;
}

}  // namespace

std::vector<TestPtr> polished_tests(const Sample& sample, TreeView tree, std::size_t node) {
    const Test& test = *tree[node].test;
    const TreeView part = subtree(tree, node);
    const bool larger_left = rows_under(left_of(part)) > rows_under(right_of(part));
    const auto polished =
        sample.problem().features[test.feature].ordered() ? polished_thresholds : polished_subsets;
    std::vector<TestPtr> tests;
    for (Split& split : polished(sample, test, sample.reaching(tree, node), larger_left)) {
        tests.push_back(sample.make_test(std::move(split), test.freedom));
    }
    return tests;
}

}  // namespace quarry::trees
