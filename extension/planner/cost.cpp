#include "extension/planner/cost.h"

#include "extension/planner/paths.h"
#include "extension/storage/catalog.h"

extern "C" {
#include <access/amapi.h>
#include <optimizer/cost.h>
#include <optimizer/optimizer.h>
#include <utils/selfuncs.h>
}

namespace quarry::planner {
namespace {

using search::Costs;

constexpr double kMicrosecondsPerUnit = 10;

// The planner takes a bound to pass a third of the rows. Users' bounds pass few, and where one does
// not, the scan turns into a sequential one.
constexpr double kShareWithinBound = 0.01;

// Of the cheapest plan that reads the table without a quarry index.
Cost cheapest_other(const RelOptInfo* table) {
    Cost least = disable_cost;
    for (const Path* path : pg::items<Path>(table->pathlist)) {
        if (path->param_info == nullptr && !is_index_scan(path))
            least = std::min(least, path->total_cost);
    }
    for (const Path* path : pg::items<Path>(table->partial_pathlist))
        least = std::min(least, path->total_cost + parallel_setup_cost);
    return least;
}

}  // namespace

bool is_quarry_index(const IndexOptInfo* index) {
    return reinterpret_cast<amcostestimate_function>(index->amcostestimate) == estimate_cost;
}

bool is_index_scan(const Path* path) {
    return IsA(path, IndexPath) && is_quarry_index(pg::as<IndexPath>(path)->indexinfo);
}

IndexFacts facts_of(const IndexOptInfo* index) {
    return pg::entry([&] {
        const pg::OpenRelation opened(index->indexoid);
        const index::Reader reader(opened.get());
        return IndexFacts{
            static_cast<double>(reader.meta().rows), static_cast<double>(reader.mean_length()),
            reader.meta().can_approximate(),
            index::holds_pgvectors(opened.get()) && index::metric_of(opened.get()) == Metric::ip,
            index->ncolumns - 1};
    });
}

// The scan changes its strategy as it runs, and at worst does what the cheapest other plan would,
// without the sort. So its first row is never dearer than that, whatever the estimates are.
void cost_scan(PlannerInfo* root, Path* path, const ScanWork& work) {
    const RelOptInfo* table = path->parent;
    const Costs costs = Costs::nominal();
    const double length = work.index.length;

    // The searches of a nested loop share passes.
    const bool loops = path->param_info != nullptr ||
                       (root->parent_root != nullptr && pg::any_node(work.query, [](Node* node) {
                            return IsA(node, Param) && pg::as<Param>(node)->paramkind == PARAM_EXEC;
                        }));
    const double queries = loops ? 64 : 1;
    const double search =
        costs.search(work.index.rows * length / (work.is_approximate ? 8 : 1), queries) / queries;

    // Any other plan reads each vector, perhaps from the TOAST table, which the planner overlooks.
    const double row_pages = table->pages / std::max(table->tuples, 1.0);
    const double saved = (Costs::read(length) + Costs::score(length)) / kMicrosecondsPerUnit;
    const Cost each = std::max(0.25 + 3 * row_pages * seq_page_cost - saved, cpu_tuple_cost) +
                      table->baserestrictcost.per_tuple;
    const double rows = path->rows * (work.is_bounded ? kShareWithinBound : 1);
    const double first_rows =
        std::min(rows, root->limit_tuples > 0 ? std::min(root->limit_tuples, 1000.0) : 10);

    const Cost other = cheapest_other(table);
    const Cost rejections = first_rows * each * (table->tuples / std::max(table->rows, 1.0) - 1);
    const Cost most = std::max(0.9 * other - first_rows * each, 0.1 * other);
    // Among several indexes, one that could take more conditions is better.
    path->startup_cost = std::min(search / kMicrosecondsPerUnit + std::max(rejections, 0.0), most) *
                         (1 - 0.02 * std::min(work.index.included_columns, 8));
    path->total_cost = path->startup_cost + rows * each;
    if (work.is_bounded)
        path->total_cost = std::max(path->startup_cost, std::min(path->total_cost, 0.95 * other));
}

// The first row costs a pass over cached tiles, at a small fraction of what the operator costs per
// row. Every further row costs about one exact distance, and its place in a heap. Under row
// security the number of rows that the executor rejects would tell where the hidden ones lie.
// NOLINTNEXTLINE(bugprone-easily-swappable-parameters): PostgreSQL's signature
void estimate_cost(PlannerInfo* root, IndexPath* path, double /*loops*/, Cost* startup, Cost* total,
                   Selectivity* selectivity, double* correlation, double* pages) {
    const IndexOptInfo* index = path->indexinfo;
    *selectivity = clauselist_selectivity(root, add_predicate_to_index_quals(path->indexinfo, NIL),
                                          static_cast<int>(index->rel->relid), JOIN_INNER, nullptr);
    *correlation = 0;
    *pages = 0;
    if (list_length(path->indexorderbys) != 1 || hides_rows(root, index->rel)) {
        *startup = *total = std::numeric_limits<Cost>::infinity();
#if PG_VERSION_NUM >= 180000
        path->path.disabled_nodes = std::numeric_limits<int>::max() / 1024;
#endif
        return;
    }
    *startup = index->tuples * cpu_operator_cost / 4;
    *total = *startup + index->tuples * (cpu_index_tuple_cost + 20 * cpu_operator_cost);
}

}  // namespace quarry::planner
