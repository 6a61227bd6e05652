// Foreign keys that an application keeps and its schema does not declare.
#pragma once

#include "extension/populate/target.h"

namespace quarry::schema {

// The table that a column such as user_id refers to, by its name and type; invalid if none.
Oid likely_parent(const populate::Target& child, const populate::TargetColumn& column);

}  // namespace quarry::schema
