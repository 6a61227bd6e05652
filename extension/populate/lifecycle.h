// What the names of columns say about a row's life: the order of its times, and whether it is live.
#pragma once

#include "extension/populate/rows.h"

namespace quarry::populate {

// Of a column such as deleted_at or is_archived, which is set only once a row is gone.
bool marks_an_end(const std::string& column);
// Of a boolean such as is_active.
bool marks_life(const std::string& column);

// Makes those of the chosen columns that are free times follow each other.
// The first of them is returned, if there is one and it follows nothing.
std::optional<std::size_t> order_times(Target& target, const Rules& rules, const Columns& chosen);

// Makes a time later than the first of each parent's.
void follow_parents(Target& target, const Job& job, std::size_t column);

}  // namespace quarry::populate
