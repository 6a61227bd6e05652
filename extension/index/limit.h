// PostgreSQL does not tell an index scan about the LIMIT above it. Yet a scan that is to return
// every row must be exact, so a hook at the start of each query passes the word on.
#pragma once

#include <optional>

#include "extension/pg/server.h"

extern "C" {
#include <access/skey.h>
}

namespace quarry::index {

void watch_limits();

struct Limit {
    double rows;          // with the OFFSET
    double passing_rows;  // that the planner expects to reach it, if it took them all
};

// For a scan's ORDER BY key, once the executor asks for the first row. Nothing if there is no
// LIMIT, or if a node that needs every row comes in between.
std::optional<Limit> limit_of(const ScanKeyData& order);

}  // namespace quarry::index
