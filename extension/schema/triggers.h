// Tables whose own triggers may refuse rows.
#pragma once

#include <set>

#include "extension/populate/write/load.h"

namespace quarry::schema {

// Whether a user's trigger fires when it gets rows.
bool has_insert_triggers(const populate::Target& target);

// The plain names of the tables that its deferred triggers say they insert into. What those do
// cannot be watched, since they run when the transaction ends.
std::set<std::string> filled_at_commit(const populate::Target& target);

// Writes the rows that its triggers accept, and warns of the others. Returns how many it wrote.
std::uint64_t load_accepted(const populate::Job& job, ParseState* checked);

}  // namespace quarry::schema
