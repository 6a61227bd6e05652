// PostgreSQL does not tell an index scan about the LIMIT above it, so two hooks do. The planner's
// finds the queries that may be answered approximately, and the executor's hands each scan its
// LIMIT.
#pragma once

#include <optional>

#include "extension/pg/server.h"

extern "C" {
#include <access/skey.h>
#include <nodes/pathnodes.h>
}

namespace quarry::index {

void watch_limits();

// Whether a path would answer its query approximately. That takes a LIMIT of the user's that gets
// the scan's rows as they are: no filter, join, lock or further sort may drop or reorder any.
bool is_approximate(const PlannerInfo* root, const IndexPath* path);

struct Limit {
    std::uint64_t offset;
    std::uint64_t count;
    double passing_rows;  // that the planner expects to reach it, if it took them all
    bool approximate;
};

// For a scan's ORDER BY key, once the executor asks for the first row. Nothing if there is no
// LIMIT, or if a node that needs every row comes in between.
std::optional<Limit> limit_of(const ScanKeyData& order);

}  // namespace quarry::index
