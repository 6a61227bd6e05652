// A relation as baskets: an array in each row, or an item in each row beside its basket's key.
#pragma once

#include "extension/itemsets/items.h"
#include "extension/job/iterative_job.h"
#include "extension/source/source.h"

namespace quarry::itemsets {

struct BasketTotals {
    std::uint64_t baskets = 0;
    double items = 0;
    double squared_lengths = 0;
};

struct SentBaskets {
    BasketTotals totals;
    // For each worker, from 1 on: the leader's code for each of those in its tiles.
    std::vector<std::vector<Code>> codes;
};

class BasketSource {
public:
    // Finds the columns, and checks that the caller may read them.
    BasketSource(Oid relation, const std::optional<std::string>& items_column,
                 const std::optional<std::string>& basket_column);

    Items new_items() const;

    // Sends each basket that has a pair, without repeats, and counts all in `items`. A NULL array
    // or key is no basket.
    SentBaskets send(Items& items, client::IterativeJob& job, client::Activity& activity) const;

private:
    source::Source source_;
    std::optional<pg::Column> key_;
    pg::Column items_;
};

}  // namespace quarry::itemsets
