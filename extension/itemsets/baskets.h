// A relation as baskets: an array in each row, or an item in each row beside its basket's key.
#pragma once

#include <functional>

#include "extension/client/activity.h"
#include "extension/itemsets/dictionary.h"
#include "extension/pg/relation.h"

namespace quarry::itemsets {

class BasketSource {
public:
    // Finds the columns, and checks that the caller may read them.
    BasketSource(Oid relation, const std::optional<std::string>& items_column,
                 const std::optional<std::string>& basket_column);

    Dictionary new_dictionary() const;

    // Passes on each basket, without repeats, and counts it in the dictionary. A NULL array or key
    // is no basket. Returns their number.
    using Receive = std::function<void(std::span<const Code>)>;
    std::uint32_t read(Dictionary& items, client::Activity& activity, const Receive& receive) const;

private:
    class Basket;

    void read_arrays(Dictionary& items, client::Activity& activity, Basket& basket) const;
    void read_rows(const pg::Column& key_column, Dictionary& items, client::Activity& activity,
                   Basket& basket) const;
    std::string describe(const pg::Column& column) const;
    ValueType type_of(const pg::Column& column, Oid type) const;

    pg::OpenRelation relation_;
    std::optional<pg::Column> key_;
    pg::Column items_;
};

}  // namespace quarry::itemsets
