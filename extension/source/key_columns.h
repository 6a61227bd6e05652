// What the catalog says of the columns that name rows. A view's column is traced to its table's.
#pragma once

#include "extension/pg/relation.h"

namespace quarry::source {

// Those of each primary key that the relation has whole or, without any, the column named id.
std::vector<pg::Column> key_columns(Relation relation);

// The one column that names each row, if there is such a one.
std::optional<pg::Column> row_key(Relation relation);

// Whether it is unique, refers to another table, or has a name such as customer_id.
bool looks_like_identifier(Relation relation, const pg::Column& column);

}  // namespace quarry::source
