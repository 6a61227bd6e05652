// Fits parts of a tree to the sample. Nothing here is exact unless the sample has every row.
#pragma once

#include <optional>

#include "kernels/core/random.h"
#include "kernels/trees/sample.h"

namespace quarry::trees {

struct Limits {
    double penalty = 0;  // for a leaf, in rows
    std::uint32_t max_depth = kMaxDepth;
};

// One offspring's random choices.
class RandomGenerator {
public:
    RandomGenerator(std::uint64_t seed, std::uint32_t generation, std::uint32_t offspring)
        : sequence_({seed, kStream, std::uint64_t{generation} << 32 | offspring}) {}

    std::uint32_t below(std::size_t n) { return static_cast<std::uint32_t>(sequence_.below(n)); }
    bool one_in(std::uint32_t n) { return below(n) == 0; }
    double share() { return static_cast<double>(sequence_.next() >> 11) * 0x1p-53; }

private:
    static constexpr auto kStream = static_cast<random::Stream>(2200);

    random::Sequence sequence_;
};

// The rows that a subtree classes rightly.
RowSet rightly_classed(const Sample& sample, TreeView tree, const RowSet& rows);

class Fitter {
public:
    Fitter(const Sample& sample, const Limits& limits, RandomGenerator& rng)
        : sample_(sample), limits_(limits), rng_(rng) {}

    // Both give each leaf the commonest class of its rows, and cut what is too deep. The second
    // also removes the tests that do not pay for their leaves.
    Tree labelled(TreeView tree) const { return settled(tree, false); }
    Tree pruned(TreeView tree) const { return settled(tree, true); }

    // Top down, by Gini's impurity on a random part of the rows, to `levels` or fewer.
    Tree grow(const RowSet& rows, std::uint32_t levels);

    // The test of a feature that sends the most rows to the side that classes them rightly, if it
    // beats the subtree's own.
    std::optional<Split> best_route(TreeView tree, const RowSet& rows, std::uint32_t feature);

private:
    // A rank above a row, so that they sort together.
    using Item = std::uint32_t;

    struct Verdict {
        std::optional<std::uint32_t> label;  // none without rows
        double errors = 0;
    };
    struct Cut;
    class Impurity;

    Verdict judge(const RowSet& rows) const;
    Tree settled(TreeView tree, bool prune) const;
    double settle(TreeView tree, const RowSet& rows, std::uint32_t depth, bool prune,
                  Tree& out) const;

    void gather(const RowSet& rows, std::uint32_t stride);
    template <typename Gain>
    double narrow_rows(std::uint32_t feature, const Gain& gain);
    void sort_by(std::uint32_t feature);
    void sort_items();
    std::vector<Word> order_categories(std::uint32_t label);
    template <typename Score>
    Cut sweep(const Feature& feature, Score& score) const;
    Split ordered_split(std::uint32_t feature, const Cut& cut) const;
    std::optional<Split> best_split(const RowSet& rows);

    double weight(std::uint32_t row) const { return sample_.of_class(sample_.label(row)).weight; }

    const Sample& sample_;
    const Limits& limits_;
    RandomGenerator& rng_;
    std::vector<std::uint16_t> rows_;
    std::vector<Item> items_;
    std::vector<Item> spare_;
    std::vector<double> class_sums_;
    std::uint32_t splits_left_ = kMaxLeaves;  // which bounds the time for one offspring
};

}  // namespace quarry::trees
