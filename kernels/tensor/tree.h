// Concept trees, and their expansion into terms.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/tensor/sum.h"

namespace quarry::tensor {

inline constexpr std::size_t kMaxNesting = 256;

// Built in reading order. Nodes without leaves vanish, a node with one child becomes that child,
// and children are sorted, so that not even the rounding of a coefficient depends on their order.
class Tree {
public:
    struct Leaf {
        std::string_view text;  // canonical
        double weight;
        std::uint32_t fork;  // the depth of its lowest common ancestor with the leaf before
    };

    // The caller bounds the nesting.
    void open();
    void add_leaf(std::string_view text, double weight, Progress& progress);
    void close(Progress& progress);

    // From left to right, once every node is closed. They point into the tree.
    std::vector<Leaf> leaves() const;

private:
    // A leaf is a range of texts_. Any other node has weight 0, and is a range of children_.
    struct Node {
        std::uint32_t begin;
        std::uint32_t size;
        double weight;
    };

    std::string_view text_of(const Node& leaf) const;
    std::span<const Node> children_of(const Node& node) const;
    std::partial_ordering compare(const Node& a, const Node& b, Progress& progress) const;
    void collect(const Node& node, std::uint32_t depth, std::uint32_t fork,
                 std::vector<Leaf>& leaves) const;

    std::string texts_;
    std::vector<Node> children_;
    std::vector<Node> pending_;        // the children of the open nodes
    std::vector<std::size_t> opened_;  // where those of each begin
    std::size_t leaf_count_ = 0;
};

// From UTF-8.
Tree parse_tree(std::string_view text, Progress& progress);

// Appends `text` in double quotes, as canonical text has it.
void append_quoted(std::string& out, std::string_view text);

// By the case table of the format version.
char32_t lower_case(char32_t code);

// The subsets of a tree's leaves. The tree must outlive it.
class Expansion {
public:
    using Visitor = std::function<void(std::string_view term, double coefficient)>;

    // Throws if there would be more than kMaxTerms. The hint then ends in `advice`.
    Expansion(const Tree& tree, std::optional<int> max_order, std::string_view advice = {});

    std::uint64_t subsets() const { return subsets_; }

    // Gives each subset's canonical text and the product of its weights.
    void visit(const Visitor& visitor, Progress& progress) const;

    // All of them, hashed and not yet scaled.
    Sum sum(Progress& progress) const;

private:
    std::vector<Tree::Leaf> leaves_;
    std::size_t order_;
    std::uint64_t subsets_ = 0;
};

}  // namespace quarry::tensor
