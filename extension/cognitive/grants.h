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

// Gives a notice of the roles that hold a privilege on the model, other than its owner, and that
// may not see all that the caller sees of the sources. The grants of a new table come from default
// privileges, and are revoked. Those of an old one are its owner's choice.
void review_grants(Oid model, std::span<const SourceColumns> sources, bool is_new);

}  // namespace quarry::cognitive
