// Trees as the evolution holds them.
#pragma once

#include "kernels/trees/summary.h"

namespace quarry::trees {

inline constexpr std::uint32_t kMaxDepth = 64;
inline constexpr std::uint32_t kMaxLeaves = 4096;

// Which rows go left: those whose key is at most `words` or, of categories, has its bit set there.
struct Split {
    std::uint32_t feature = 0;
    Key words = {};
    bool missing_left = false;  // of an ordered feature

    bool has(Word category) const { return (words[category / 32] >> category % 32 & 1) != 0; }
    void set(Word category, bool left) {
        if (has(category) != left) words[category / 32] ^= Word{1} << category % 32;
    }
};

// A split, and what follows from it. Trees share these.
struct Test : Split {
    std::uint64_t hash = 0;
    double freedom = 0;  // the nats that a subset of categories may gain by chance
    std::vector<std::uint64_t> sample_left = {};
};
using TestPtr = std::shared_ptr<const Test>;

struct Condition {
    const Test* test;
    bool left;
};

// The key of a path is the sum of these, so the order of its conditions does not matter.
inline std::uint64_t key_of(const Condition& condition) {
    return mix(condition.test->hash, condition.left ? 1 : 0);
}

struct Node {
    TestPtr test = nullptr;        // null for a leaf
    std::uint32_t size = 1;        // of its subtree
    SummaryPtr summary = nullptr;  // of all the rows, once it has been counted
    SummaryPtr estimate = nullptr;
};

// Each node, then its left subtree, then its right one.
using Tree = std::vector<Node>;
using TreeView = std::span<const Node>;

inline TreeView subtree(TreeView tree, std::size_t node) {
    return tree.subspan(node, tree[node].size);
}
inline TreeView left_of(TreeView tree) { return subtree(tree, 1); }
inline TreeView right_of(TreeView tree) { return subtree(tree, 1 + tree[1].size); }
inline std::uint32_t leaves_of(TreeView tree) { return (tree[0].size + 1) / 2; }

// Of a tree that has been counted.
inline std::uint64_t rows_under(TreeView tree) {
    std::uint64_t rows = 0;
    for (const Node& node : tree) rows += node.test ? 0 : node.summary->rows();
    return rows;
}

inline Tree join(TestPtr test, TreeView left, TreeView right) {
    Tree tree{{std::move(test), 1 + left[0].size + right[0].size}};
    tree.insert(tree.end(), left.begin(), left.end());
    tree.insert(tree.end(), right.begin(), right.end());
    return tree;
}

// Calls visit(ancestor, goes_left) from the root down.
template <typename Visit>
void for_each_ancestor(TreeView tree, std::size_t node, const Visit& visit) {
    for (std::size_t at = 0; at != node;) {
        const std::size_t right = at + 1 + tree[at + 1].size;
        visit(at, node < right);
        at = node < right ? at + 1 : right;
    }
}

inline std::uint32_t depth_of(TreeView tree, std::size_t node) {
    std::uint32_t depth = 0;
    for_each_ancestor(tree, node, [&](std::size_t, bool) { ++depth; });
    return depth;
}

// The tree with `graft` in the place of a subtree.
inline Tree grafted(TreeView tree, std::size_t node, TreeView graft) {
    Tree result(tree.begin(), tree.begin() + static_cast<std::ptrdiff_t>(node));
    for_each_ancestor(tree, node, [&](std::size_t ancestor, bool) {
        result[ancestor].size += graft[0].size - tree[node].size;
    });
    result.insert(result.end(), graft.begin(), graft.end());
    const TreeView rest = tree.subspan(node + tree[node].size);
    result.insert(result.end(), rest.begin(), rest.end());
    return result;
}

}  // namespace quarry::trees
