// The frequent itemsets, as a prefix tree that is stored level by level.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace quarry::itemsets {

// Every subset of a frequent itemset is one too, and there are fewer than 2^32 in all.
inline constexpr std::uint32_t kMaxSize = 32;
inline constexpr std::uint64_t kMaxItemsets = UINT32_MAX - 1;

// The itemsets of one size, in lexicographic order of their ranks. A node is an index into them.
struct Level {
    static constexpr std::size_t kNodeBytes = 3 * sizeof(std::uint32_t);

    // The children of node n of the level before are the nodes from starts[n] to starts[n + 1].
    std::vector<std::uint32_t> starts{0};
    std::vector<std::uint32_t> last_items;
    std::vector<std::uint32_t> counts;

    std::uint32_t size() const { return static_cast<std::uint32_t>(counts.size()); }

    std::span<const std::uint32_t> items_after(std::uint32_t parent) const {
        return std::span(last_items).subspan(starts[parent], starts[parent + 1] - starts[parent]);
    }

    // It must exist.
    std::uint32_t child(std::uint32_t parent, std::uint32_t item) const {
        const auto items = items_after(parent);
        return starts[parent] +
               static_cast<std::uint32_t>(std::ranges::lower_bound(items, item) - items.begin());
    }
};

// The first level, from the number of baskets for each rank.
inline Level single_items(std::span<const std::uint32_t> counts) {
    Level items{{0, static_cast<std::uint32_t>(counts.size())},
                std::vector<std::uint32_t>(counts.size()),
                {counts.begin(), counts.end()}};
    std::iota(items.last_items.begin(), items.last_items.end(), 0);
    return items;
}

// Element i has the itemsets of i + 1 items. The first has one parent, the empty set, and its nodes
// are the ranks.
using Lattice = std::vector<Level>;

inline std::size_t itemsets_in(const Lattice& lattice) {
    std::size_t count = 0;
    for (const Level& level : lattice) count += level.size();
    return count;
}

// The way from the root to an itemset. It is cheap to move to a node that comes soon after.
class Path {
public:
    Path(const Lattice& lattice, std::uint32_t size) : lattice_(lattice), size_(size) {
        nodes_.fill(UINT32_MAX);
    }

    // Returns how many leading items are those of the node before.
    std::uint32_t move_to(std::uint32_t node) {
        std::uint32_t depth = size_;
        for (; depth > 0 && nodes_[depth - 1] != node; --depth) {
            const Level& level = lattice_[depth - 1];
            nodes_[depth - 1] = node;
            items_[depth - 1] = level.last_items[node];
            if (depth > 1) node = parent(level, node, nodes_[depth - 2]);
        }
        return depth;
    }

    std::span<const std::uint32_t> items() const { return std::span(items_).first(size_); }

    std::uint32_t count() const { return count(size_ - 1); }

    // Of the first depth + 1 items.
    std::uint32_t node(std::uint32_t depth) const { return nodes_[depth]; }
    std::uint32_t count(std::uint32_t depth) const { return lattice_[depth].counts[nodes_[depth]]; }

private:
    static std::uint32_t parent(const Level& level, std::uint32_t node, std::uint32_t guess) {
        if (guess == UINT32_MAX || level.starts[guess] > node) {
            guess = static_cast<std::uint32_t>(std::ranges::upper_bound(level.starts, node) -
                                               level.starts.begin() - 1);
        }
        while (level.starts[guess + 1] <= node) ++guess;
        return guess;
    }

    const Lattice& lattice_;
    std::uint32_t size_;
    std::array<std::uint32_t, kMaxSize> nodes_{};
    std::array<std::uint32_t, kMaxSize> items_{};
};

// Calls visit(path) for each, the smallest first, or for a range of that order.
template <typename Visit>
void for_each_itemset(const Lattice& lattice, const Visit& visit, std::size_t first = 0,
                      std::size_t count = SIZE_MAX) {
    for (std::uint32_t size = 1; size <= lattice.size(); ++size) {
        Path path(lattice, size);
        const std::size_t nodes = lattice[size - 1].size();
        for (std::size_t node = first; node < nodes && count > 0; ++node, --count) {
            path.move_to(static_cast<std::uint32_t>(node));
            visit(path);
        }
        first -= std::min(first, nodes);
    }
}

}  // namespace quarry::itemsets
