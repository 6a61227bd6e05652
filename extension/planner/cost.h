// What a scan of a quarry index costs. It is all plain C.
#pragma once

#include "extension/pg/server.h"

extern "C" {
#include <nodes/pathnodes.h>
}

namespace quarry::planner {

bool is_quarry_index(const IndexOptInfo* index);
bool is_index_scan(const Path* path);  // the access method's own

struct IndexFacts {
    double rows = 0;
    double length = 0;  // of a vector
    bool can_approximate = false;
    bool depends_on_norms = false;
    int included_columns = 0;
};
IndexFacts facts_of(const IndexOptInfo* index);

struct ScanWork {
    IndexFacts index;
    bool is_approximate;
    bool is_bounded;
    Node* query;
};
// For the custom scan. Call it before the table's other paths are gone.
void cost_scan(PlannerInfo* root, Path* path, const ScanWork& work);

void estimate_cost(PlannerInfo* root, IndexPath* path, double loops, Cost* startup, Cost* total,
                   Selectivity* selectivity, double* correlation, double* pages);

}  // namespace quarry::planner
