// A model holds its sources' values, so it must not reach a role that could not have read them.
#pragma once

#include <vector>

#include "extension/pg/guard.h"

namespace quarry::cognitive {

// What a model is made from.
struct SourceColumns {
    Oid relation;
    std::vector<AttrNumber> columns;
};

// The roles that hold a privilege on the model, other than its owner, and that may not see all that
// the caller sees of the sources. As GRANT would name them.
std::vector<std::string> grantees_without_access(Oid model, std::span<const SourceColumns> sources);

}  // namespace quarry::cognitive
