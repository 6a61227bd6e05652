// Reads columns of any relation, as a SELECT by the caller would.
#pragma once

#include <functional>
#include <span>

#include "extension/pg/function.h"

namespace quarry::pg {

struct Select {
    Relation relation;

    // System columns among these serve only to order ties, and need no privilege.
    std::span<const AttrNumber> columns;

    // Reads just this table, as a part of a parent that the caller has checked. As in a query on
    // the parent, its own privileges and policies then do not apply.
    bool as_partition = false;
};

// Runs to completion under the statement's snapshot, in parallel if the planner likes. Each call
// of `receive` has a memory context of its own.
void run_select(const Select& select, const std::function<void(std::span<const Value>)>& receive);

}  // namespace quarry::pg
