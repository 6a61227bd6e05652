// Fits parts of a tree to the sample. Nothing here is exact unless the sample has every row.
#pragma once

#include <optional>

#include "kernels/core/random.h"
#include "kernels/trees/estimator.h"

namespace quarry::trees {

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

class Fitter {
public:
    Fitter(const Estimator& estimator, const Penalty& penalty, RandomGenerator& rng)
        : estimator_(estimator), sample_(estimator.sample()), penalty_(penalty), rng_(rng) {}

    // Top down, by Gini's impurity or by variance on a random part of the rows, to `levels` or
    // fewer. It has no estimates yet.
    Tree grow(const RowSet& rows, std::uint32_t levels);

    // The test of a feature that best sends each row to the side where its loss is less, if it
    // beats the subtree's own. The subtree must have its estimates.
    std::optional<Split> best_route(TreeView tree, const RowSet& rows, std::uint32_t feature);

private:
    // A rank above a row, so that they sort together.
    using Item = std::uint32_t;

    // The rows of a feature with so few ranks are summed into a bin for each, which needs no sort.
    // A bin then stands in an item as a row would.
    static constexpr std::uint32_t kMaxBins = 128;
    using Bins = std::array<double, kMaxBins + 1>;

    // What the rows, or the bins, in the items have.
    struct Amounts {
        const double* values;
        const double* weights;
    };

    struct Cut;
    class Impurity;
    class Variance;
    struct Gain;

    bool may_pay(const RowSet& rows) const;
    RowSet gather(const RowSet& rows);
    bool has_few_ranks(std::uint32_t feature) const;
    void bin_by(std::uint32_t feature);
    double narrow_rows(std::uint32_t feature);
    void sort_by(std::uint32_t feature);
    void sort_items();
    std::vector<Word> order_categories();
    template <typename Score>
    Cut sweep(const Feature& feature, Score& score) const;
    Split ordered_split(std::uint32_t feature, const Cut& cut) const;
    void choose_values(const RowSet& some);
    std::optional<Split> best_split(const RowSet& rows);

    double weight(std::uint32_t row) const { return sample_.weights()[row]; }

    const Estimator& estimator_;
    const Sample& sample_;
    const Penalty& penalty_;
    RandomGenerator& rng_;
    RowValues values_;  // of `rows_`: what is being split, or gained on the left, times the weight
    std::vector<std::uint16_t> rows_;
    Bins bin_values_;
    Bins bin_weights_;
    Amounts amounts_{};
    std::vector<Item> items_;
    std::vector<Item> spare_;
    std::vector<double> class_sums_;
    std::uint32_t splits_left_ = kMaxLeaves;  // which bounds the time for one offspring
};

}  // namespace quarry::trees
