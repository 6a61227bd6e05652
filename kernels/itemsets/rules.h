// The association rules that follow from frequent itemsets.
#pragma once

#include <bit>
#include <cmath>

#include "kernels/itemsets/lattice.h"
#include "kernels/itemsets/threshold.h"

namespace quarry::itemsets {

struct Rule {
    std::uint32_t consequent;  // a bit for each of its places in the itemset

    // Numbers of baskets.
    std::uint64_t all;
    std::uint64_t with_both;
    std::uint64_t with_antecedent;
    std::uint64_t with_consequent;

    // The products fit, since there are fewer than 2^32 baskets.
    double support() const { return ratio(with_both, all); }
    double confidence() const { return ratio(with_both, with_antecedent); }
    double lift() const { return ratio(with_both * all, with_antecedent * with_consequent); }
    double leverage() const {
        const std::uint64_t seen = with_both * all;
        const std::uint64_t expected = with_antecedent * with_consequent;
        return seen >= expected ? ratio(seen - expected, all * all)
                                : -ratio(expected - seen, all * all);
    }
    double conviction() const {
        if (with_both == with_antecedent) return HUGE_VAL;
        return ratio((all - with_consequent) * with_antecedent,
                     (with_antecedent - with_both) * all);
    }

private:
    static double ratio(std::uint64_t a, std::uint64_t b) {
        return static_cast<double>(a) / static_cast<double>(b);
    }
};

class RuleFinder {
public:
    struct Limits {
        Threshold confidence;
        std::uint32_t most_consequent;
        double lift = 0;
        std::vector<bool> consequents = {};  // by rank, the items that may be in one; empty for all
    };

    RuleFinder(const Lattice& lattice, std::uint32_t baskets, Limits limits)
        : lattice_(lattice), baskets_(baskets), limits_(std::move(limits)) {}

    // Calls found(rule) for each way to split one itemset that is confident enough.
    template <typename Found>
    void split(const Path& itemset, const Found& found) const {
        grow(itemset, 0, found);
    }

    // No more rules than this can follow from all the itemsets.
    double most_rules() const {
        double rules = 0;
        for (std::uint32_t size = 2; size <= lattice_.size(); ++size) {
            double ways = 1;
            for (std::uint32_t taken = 1; taken < size && taken <= limits_.most_consequent; ++taken)
                rules += (ways = ways * (size - taken + 1) / taken) * lattice_[size - 1].size();
        }
        return rules;
    }

private:
    // Moving an item to the consequent never raises the confidence, so a failure ends a branch.
    template <typename Found>
    void grow(const Path& itemset, std::uint32_t consequent, const Found& found) const {
        const auto size = static_cast<std::uint32_t>(itemset.items().size());
        if (static_cast<std::uint32_t>(std::popcount(consequent)) ==
            std::min(limits_.most_consequent, size - 1)) {
            return;
        }
        const std::uint32_t both = itemset.count();
        for (std::uint32_t place = std::bit_width(consequent); place < size; ++place) {
            if (!limits_.consequents.empty() && !limits_.consequents[itemset.items()[place]])
                continue;
            const std::uint32_t grown = consequent | 1U << place;
            const std::uint32_t antecedent = count_of(itemset, ~grown);
            if (!limits_.confidence.admits(both, antecedent)) continue;
            const Rule rule{grown, baskets_, both, antecedent, count_of(itemset, grown)};
            if (limits_.lift == 0 || rule.lift() >= limits_.lift) found(rule);
            grow(itemset, grown, found);
        }
    }

    // Of the items at some places, which are neither none nor all.
    std::uint32_t count_of(const Path& itemset, std::uint32_t places) const {
        const std::span<const std::uint32_t> items = itemset.items();
        auto size = static_cast<std::uint32_t>(std::countr_one(places));
        std::uint32_t node = size > 0 ? itemset.node(size - 1) : 0;
        for (std::uint32_t place = size + 1; place < items.size(); ++place) {
            if ((places >> place & 1) == 0) continue;
            node = size == 0 ? items[place] : lattice_[size].child(node, items[place]);
            ++size;
        }
        return lattice_[size - 1].counts[node];
    }

    const Lattice& lattice_;
    std::uint32_t baskets_;
    Limits limits_;
};

}  // namespace quarry::itemsets
