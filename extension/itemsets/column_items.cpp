#include "extension/itemsets/column_items.h"

#include "extension/pg/plain_text.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/lsyscache.h>
}

namespace quarry::itemsets {

ColumnItems::ColumnItems(const pg::Column& column, Items& items)
    : prefix_(column.name + "="), type_(pg::call(getBaseType, column.type)), items_(items) {}

// Equal numbers are written alike.
Code ColumnItems::enter(Datum value) {
    const pg::PlainSettings plain;
    std::string_view text = cast_(value);
    if (type_ == NUMERICOID) text = pg::without_trailing_zeros(text);
    if ((type_ == FLOAT4OID || type_ == FLOAT8OID) && text == "-0") text = "0";
    return items_.code_of(pg::text_datum(prefix_ + std::string(text)));
}

void check_distinct_items(std::span<const pg::Column> columns) {
    for (const pg::Column& one : columns) {
        for (const pg::Column& other : columns) {
            if (!other.name.starts_with(one.name + "=")) continue;
            throw Error(sqlstate::invalid_parameter_value,
                        {.message = concat("items of the columns ", pg::quoted(one.name), " and ",
                                           pg::quoted(other.name), " could be written alike"),
                         .hint = "Rename one in a view."});
        }
    }
}

}  // namespace quarry::itemsets
