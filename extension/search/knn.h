// What the search functions share in reading their arguments.
#pragma once

#include <optional>

#include "extension/pg/function.h"
#include "extension/pg/relation.h"
#include "kernels/vector/distance.h"

namespace quarry::search {

// Nothing for NULL.
std::optional<Metric> next_metric(pg::Call& call);

// The type that a call returns a key as: what its _as form was given, or bigint.
using KeyType = std::optional<Oid>;

struct KeyedRelation {
    Relation relation;
    const pg::Column& key;
};

// The plain forms return bigint. For another key, their error shows the call to make.
void require_integer_keys(const char* function, std::initializer_list<KeyedRelation> relations);

}  // namespace quarry::search
