// Ranges that cannot overlap, for an exclusion constraint. Time is cut into slots, the slot is a
// part of the key, and each range lies within its own.
#pragma once

#include "extension/populate/rows.h"

namespace quarry::populate {

// Generators for those of the period's columns that are open. `limits` are its first column's.
std::map<std::size_t, std::string> slots_for(const Job& job, const UniqueKey& key,
                                             const Limits& limits, const Columns& open);

}  // namespace quarry::populate
