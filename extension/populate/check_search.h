// Satisfies the CHECKs that no limit expresses. Each column has candidate generators, and the real
// constraints judge samples of their combinations. A helper then picks one of those for each row.
#pragma once

#include "extension/populate/limits.h"

namespace quarry::populate {

// `null_shares` has the columns whose generators may be replaced, and how often each would be NULL
// if nothing constrained it. Returns the columns that it has settled.
Columns satisfy_checks(Target& target, const Rules& rules,
                       const std::map<std::size_t, double>& null_shares);

// Whether a NULL in it would break no NOT NULL, there or in a column that is made from it.
bool may_be_null(const Target& target, std::size_t column);

}  // namespace quarry::populate
