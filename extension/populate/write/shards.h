// A load in which each shard generates its own rows.
#pragma once

#include "extension/populate/rows.h"

namespace quarry::shards {

// Returns how many rows were written. If the target has no shards, or the rows might differ from
// those that routing them from here gives, it writes none and returns nothing.
std::optional<std::uint64_t> populate_by_ranges(const populate::Job& job);

}  // namespace quarry::shards
