#include "kernels/itemsets/condensed.h"

namespace quarry::itemsets {
namespace {

// Visits every itemset with the nodes of its subsets of one item less. Those of a child are its
// parent, and one child each of the parent's subsets. Siblings ascend, so no search starts over.
class SubsetWalk {
public:
    SubsetWalk(const Lattice& lattice, Kind kind, std::vector<std::vector<bool>>& marks,
               Executor& executor)
        : lattice_(lattice), kind_(kind), marks_(marks), executor_(executor) {}

    // The children of a node of `size` items, whose own subsets are nodes of the level before it.
    void visit(std::uint32_t size, std::uint32_t node, const std::uint32_t* subsets) {
        if (size == lattice_.size()) return;
        const Level& own = lattice_[size - 1];
        const Level& next = lattice_[size];
        if (next.starts[node] == next.starts[node + 1]) return;
        if (++visited_ % 16384 == 0) executor_.checkpoint();
        std::array<std::uint32_t, kMaxSize> found;
        for (std::uint32_t i = 0; i < size; ++i) found[i] = own.starts[subsets[i]];
        found[size] = node;
        for (std::uint32_t child = next.starts[node]; child < next.starts[node + 1]; ++child) {
            for (std::uint32_t i = 0; i <= size; ++i) {
                while (i < size && own.last_items[found[i]] != next.last_items[child]) ++found[i];
                if (kind_ == Kind::maximal || own.counts[found[i]] == next.counts[child])
                    marks_[size - 1][found[i]] = true;
            }
            visit(size + 1, child, found.data());
        }
    }

private:
    const Lattice& lattice_;
    Kind kind_;
    std::vector<std::vector<bool>>& marks_;
    Executor& executor_;
    std::size_t visited_ = 0;
};

}  // namespace

std::vector<std::vector<bool>> ruled_out(const Lattice& lattice, Kind kind, Executor& executor) {
    std::vector<std::vector<bool>> marks;
    for (const Level& level : lattice) marks.emplace_back(level.size());
    if (kind == Kind::all || lattice.empty()) return marks;
    SubsetWalk walk(lattice, kind, marks, executor);
    const std::uint32_t empty_set = 0;
    for (std::uint32_t item = 0; item < lattice[0].size(); ++item) walk.visit(1, item, &empty_set);
    return marks;
}

}  // namespace quarry::itemsets
