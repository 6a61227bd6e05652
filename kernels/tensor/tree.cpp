#include "kernels/tensor/tree.h"

#include <algorithm>

#include "kernels/core/error.h"

namespace quarry::tensor {
namespace {

constexpr std::size_t kMaxTextBytes = 1024 * kMiB;

// Visits the subsets in lexicographic order, adding one leaf at each level of the recursion.
//
// A later leaf can join the subtree that a subset induces only along its rightmost path. So that
// path is kept as a chain of open nodes, and all to the left of it as finished text, which every
// extension of the subset shares. The memory is that of a few terms, however many there are.
class Walk {
public:
    Walk(std::span<const Tree::Leaf> leaves, std::size_t order, const Expansion::Visitor& visitor,
         Progress& progress)
        : leaves_(leaves), levels_(order), visitor_(visitor), progress_(progress) {}

    void run() {
        for (std::size_t leaf = 0; leaf < leaves_.size(); ++leaf) take(leaf, nullptr, 1, 1);
    }

private:
    struct OpenNode {
        const OpenNode* parent = nullptr;
        std::uint32_t depth = 0;
        std::vector<std::string_view> children;  // sorted; all but the rightmost
    };

    // Each text is made from the one before, so two buffers take turns.
    class Closer {
    public:
        std::string_view close(const OpenNode& node, std::string_view last) {
            std::size_t bytes = last.size() + 2;
            for (const std::string_view child : node.children) bytes += child.size() + 1;
            std::string& buffer = last.data() == first_.data() ? second_ : first_;
            if (buffer.size() < bytes) buffer.resize(bytes);
            char* out = buffer.data();
            const auto put = [&](std::string_view child) {
                *out++ = ' ';
                out = std::copy(child.begin(), child.end(), out);
            };
            const auto place = std::ranges::upper_bound(node.children, last);
            std::for_each(node.children.begin(), place, put);
            put(last);
            std::for_each(place, node.children.end(), put);
            buffer[0] = '(';
            *out = ')';
            return {buffer.data(), bytes};
        }

    private:
        std::string first_;
        std::string second_;
    };

    struct Level {
        OpenNode node;
        Closer closer;
    };

    // Makes `leaf` the rightmost child of `open`, and the last of a subset of `order` leaves.
    void take(std::size_t leaf, const OpenNode* open, std::size_t order, double product) {
        std::string_view last = leaves_[leaf].text;
        product *= leaves_[leaf].weight;
        std::string_view term = last;
        for (const OpenNode* node = open; node != nullptr; node = node->parent) {
            term = levels_[0].closer.close(*node, term);
        }
        visitor_(term, product);
        progress_.step(term.size());
        if (order == levels_.size()) return;

        // The further right the next leaf is, the higher it forks from this one.
        auto& [fork, closer] = levels_[order];
        fork.depth = UINT32_MAX;
        for (std::size_t next = leaf + 1; next < leaves_.size(); ++next) {
            if (leaves_[next].fork < fork.depth) {
                fork.depth = leaves_[next].fork;
                for (; open != nullptr && open->depth > fork.depth; open = open->parent) {
                    last = closer.close(*open, last);
                }
                fork.parent = open;
                fork.children.clear();
                if (open != nullptr && open->depth == fork.depth) {
                    fork.parent = open->parent;
                    fork.children = open->children;
                }
                fork.children.insert(std::ranges::upper_bound(fork.children, last), last);
            }
            take(next, &fork, order + 1, product);
        }
    }

    std::span<const Tree::Leaf> leaves_;
    std::vector<Level> levels_;  // the first only writes out terms
    const Expansion::Visitor& visitor_;
    Progress& progress_;
};

}  // namespace

void Tree::open() { opened_.push_back(pending_.size()); }

void Tree::add_leaf(std::string_view text, double weight, Progress& progress) {
    if (++leaf_count_ > kMaxTerms || texts_.size() + text.size() > kMaxTextBytes) {
        throw Error(
            sqlstate::program_limit_exceeded,
            {.message = concat("a tree has at most ", kMaxTerms, " leaves and 1 GB of text"),
             .hint = "No max_order fits. Split the tree."});
    }
    pending_.push_back({static_cast<std::uint32_t>(texts_.size()),
                        static_cast<std::uint32_t>(text.size()), weight});
    texts_ += text;
    progress.step(text.size());
}

void Tree::close(Progress& progress) {
    const std::size_t begin = opened_.back();
    opened_.pop_back();
    const std::span<Node> children = std::span(pending_).subspan(begin);
    if (children.size() < 2) return;
    std::ranges::sort(children, [&](const Node& a, const Node& b) {
        return std::is_lt(compare(a, b, progress));
    });
    const Node node{static_cast<std::uint32_t>(children_.size()),
                    static_cast<std::uint32_t>(children.size()), 0};
    children_.insert(children_.end(), children.begin(), children.end());
    pending_.resize(begin);
    pending_.push_back(node);
}

std::vector<Tree::Leaf> Tree::leaves() const {
    std::vector<Leaf> leaves;
    leaves.reserve(leaf_count_);
    if (!pending_.empty()) collect(pending_[0], 0, 0, leaves);
    return leaves;
}

std::string_view Tree::text_of(const Node& leaf) const {
    return std::string_view(texts_).substr(leaf.begin, leaf.size);
}

std::span<const Tree::Node> Tree::children_of(const Node& node) const {
    return std::span(children_).subspan(node.begin, node.size);
}

// Any total order would do: terms sort their own children.
std::partial_ordering Tree::compare(const Node& a, const Node& b, Progress& progress) const {
    progress.spend(std::min(a.size, b.size));
    if (a.weight != b.weight) return a.weight <=> b.weight;
    if (a.weight != 0) return text_of(a) <=> text_of(b);
    const std::span<const Node> x = children_of(a);
    const std::span<const Node> y = children_of(b);
    return std::lexicographical_compare_three_way(
        x.begin(), x.end(), y.begin(), y.end(),
        [&](const Node& p, const Node& q) { return compare(p, q, progress); });
}

void Tree::collect(const Node& node, std::uint32_t depth, std::uint32_t fork,
                   std::vector<Leaf>& leaves) const {
    if (node.weight != 0) return leaves.push_back({text_of(node), node.weight, fork});
    for (const Node& child : children_of(node)) {
        collect(child, depth + 1, fork, leaves);
        fork = depth;
    }
}

Expansion::Expansion(const Tree& tree, std::optional<int> max_order, std::string_view advice)
    : leaves_(tree.leaves()), order_(leaves_.size()) {
    if (max_order && *max_order < 1) {
        throw Error(sqlstate::invalid_parameter_value,
                    {.message = concat("max_order must be at least 1, not ", *max_order),
                     .hint = "NULL keeps the terms of every order."});
    }
    if (max_order) order_ = std::min<std::size_t>(order_, *max_order);
    std::uint64_t of_order = 1;
    for (std::size_t order = 1; order <= order_; ++order) {
        of_order = of_order * (leaves_.size() - order + 1) / order;
        if (subsets_ + of_order > kMaxTerms) {
            throw Error(sqlstate::program_limit_exceeded,
                        {.message = concat("a tree of ", leaves_.size(), " leaves has more than ",
                                           kMaxTerms, " terms",
                                           max_order ? concat(" at max_order ", *max_order) : ""),
                         .hint = concat("Use max_order => ", order - 1, ", which gives at most ",
                                        subsets_, " terms.", advice)});
        }
        subsets_ += of_order;
    }
}

void Expansion::visit(const Visitor& visitor, Progress& progress) const {
    Walk(leaves_, order_, visitor, progress).run();
}

Sum Expansion::sum(Progress& progress) const {
    Sum sum;
    sum.expect(subsets_);
    progress.begin("expanding", subsets_);
    visit(
        [&](std::string_view term, double product) {
            sum.add({hash_of(term), product}, progress);
        },
        progress);
    progress.begin("sorting", 0);
    return sum;
}

}  // namespace quarry::tensor
