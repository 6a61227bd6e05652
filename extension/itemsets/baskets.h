// A relation as baskets: an array in each row, an item in each row beside its basket's key, or an
// item in each column.
#pragma once

#include "extension/itemsets/items.h"
#include "extension/job/iterative_job.h"
#include "extension/source/columns.h"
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

// What the user has said of the columns.
struct BasketArguments {
    std::optional<std::string> items_column;
    std::optional<std::string> basket_column;
    source::ColumnNames columns = std::nullopt;
};

enum class BasketForm : std::uint8_t { arrays, rows, columns };

class BasketSource {
public:
    // Finds the columns, and checks that the caller may read them.
    BasketSource(Oid relation, const BasketArguments& arguments);

    Items new_items() const;

    // Sends each basket that has a pair, without repeats, and counts all in `items`. A NULL array
    // or key is no basket.
    SentBaskets send(Items& items, client::IterativeJob& job, client::Activity& activity) const;

private:
    source::Source source_;
    BasketForm form_;
    std::vector<pg::Column> columns_;  // those of the items, and then any key
};

}  // namespace quarry::itemsets
