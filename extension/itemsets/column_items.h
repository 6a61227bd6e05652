// A row of ordinary columns as a basket, whose items are texts such as "colour=red".
#pragma once

#include "extension/itemsets/items.h"
#include "extension/pg/relation.h"
#include "extension/pg/text_cast.h"

namespace quarry::itemsets {

class ColumnItems {
public:
    // `items` are of type text.
    ColumnItems(const pg::Column& column, Items& items);

    // A value's text is made only the first time that it comes.
    Code code_of(Datum value) {
        const std::uint32_t own = values_.add(value);
        if (own == codes_.size()) codes_.push_back(enter(value));
        return codes_[own];
    }

private:
    Code enter(Datum value);

    std::string prefix_;
    Oid type_;
    Items& items_;
    pg::TextCast cast_{type_};
    pg::DistinctValues values_{type_};
    std::vector<Code> codes_;
};

// Throws if items of two of them could be written alike.
void check_distinct_items(std::span<const pg::Column> columns);

}  // namespace quarry::itemsets
