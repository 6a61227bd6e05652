// What a scan of a quarry index costs.
#pragma once

#include "extension/pg/server.h"

extern "C" {
#include <nodes/pathnodes.h>
}

namespace quarry::index {

void estimate_cost(PlannerInfo* root, IndexPath* path, double loops, Cost* startup, Cost* total,
                   Selectivity* selectivity, double* correlation, double* pages);

}  // namespace quarry::index
