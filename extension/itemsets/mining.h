// Finds the frequent itemsets of a relation, and gives them their items' names.
#pragma once

#include "extension/itemsets/baskets.h"
#include "kernels/itemsets/lattice.h"
#include "kernels/itemsets/threshold.h"

namespace quarry::itemsets {

// The frequent items as text, and their order.
class ItemNames {
public:
    // Call it in their order.
    void add(std::string_view text);
    void set_places(std::vector<std::uint32_t> place_of_rank) {
        places_ = std::move(place_of_rank);
    }

    std::string_view of_rank(std::uint32_t rank) const;

    // The items at some places of an itemset, as a sorted text[] in a buffer of array_words().
    std::size_t array_words() const;
    Datum array_of(const Path& itemset, std::uint32_t places,
                   std::span<std::uint32_t> buffer) const;

private:
    std::vector<std::uint32_t> words_;  // each as the element of an array
    std::vector<std::size_t> starts_{0};
    std::vector<std::uint32_t> places_;
};

struct Frequent {
    std::uint32_t baskets = 0;
    Lattice lattice;
    ItemNames names;
};

Frequent mine(const BasketSource& source, const Threshold& support, std::uint32_t max_size,
              client::Activity& activity, client::JobRecord& record);

}  // namespace quarry::itemsets
