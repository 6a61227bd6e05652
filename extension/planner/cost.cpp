#include "extension/planner/cost.h"

#include "extension/planner/limit.h"

extern "C" {
#include <optimizer/cost.h>
#include <optimizer/optimizer.h>
#include <utils/selfuncs.h>
}

namespace quarry::index {

// The first row costs a pass over cached tiles, at a small fraction of what the operator costs per
// row. Every further row costs about one exact distance, and its place in a heap.
// NOLINTNEXTLINE(bugprone-easily-swappable-parameters): PostgreSQL's signature
void estimate_cost(PlannerInfo* root, IndexPath* path, double /*loops*/, Cost* startup, Cost* total,
                   Selectivity* selectivity, double* correlation, double* pages) {
    const IndexOptInfo* index = path->indexinfo;
    *selectivity = clauselist_selectivity(root, add_predicate_to_index_quals(path->indexinfo, NIL),
                                          static_cast<int>(index->rel->relid), JOIN_INNER, nullptr);
    *correlation = 0;
    *pages = 0;
    if (list_length(path->indexorderbys) != 1) {
        *startup = *total = std::numeric_limits<Cost>::infinity();
#if PG_VERSION_NUM >= 180000
        path->path.disabled_nodes = std::numeric_limits<int>::max() / 1024;
#endif
        return;
    }
    *startup = index->tuples * cpu_operator_cost / (is_approximate(root, path) ? 16 : 4);
    *total = *startup + index->tuples * (cpu_index_tuple_cost + 20 * cpu_operator_cost);
}

}  // namespace quarry::index
