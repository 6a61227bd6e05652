// The planner's hooks, and the paths that they offer. All of it is plain C, which an error may jump
// over.
#pragma once

#include "extension/planner/scan_plan.h"
#include "extension/planner/score.h"

namespace quarry::planner {

void install_hooks();

// Paths are shared, so one that changes is copied.
template <typename T>
T* copy_of(const T& value) {
    return new (palloc(sizeof value)) T(value);
}

inline bool descends(const PathKey* key) {
#if PG_VERSION_NUM >= 180000
    return key->pk_cmptype == COMPARE_GT;
#else
    return key->pk_strategy == BTGreaterStrategyNumber;
#endif
}

// Whether EvalPlanQual may check a row again, by a copy of the plan that reads one row of each
// table.
inline bool may_recheck(const PlannerInfo* root) {
    return root->rowMarks != NIL ||
           (root->parse->commandType != CMD_SELECT && root->parse->commandType != CMD_INSERT);
}

// What a path of a scan keeps until it becomes a plan.
struct ScanPath {
    IndexOptInfo* index;
    Score score;
    ScanPlan::Settings settings;
    bool may_approximate = false;  // if the nodes above allow
    Node* offset = nullptr;
    Node* count = nullptr;

    // Null for any other path.
    static const ScanPath* of(const Path* path);
    // A copy of `path` that has these.
    Path* in(const Path* path) const;
};

// paths.cpp
void add_scan_paths(PlannerInfo* root, RelOptInfo* table, const RangeTblEntry* entry);
bool hides_rows(const PlannerInfo* root, const RelOptInfo* table);
// A path that puts out the rows of another, at the same cost.
Path* path_over(Path* child, const CustomPathMethods& methods);
Plan* plan_over(List* targets, List* children, const CustomScanMethods& methods);

// limit.cpp
void offer_rank_order(PlannerInfo* root, RelOptInfo* windows);
void offer_sorted_distinct(PlannerInfo* root, RelOptInfo* input, RelOptInfo* distinct);
Path* with_partitions_merged(PlannerInfo* root, Path* path);
void pass_limits_down(PlannerInfo* root, RelOptInfo* final);

// batch.cpp
void batch_nested_loops(PlannerInfo* root, RelOptInfo* join);

// result_support.cpp
bool is_result_support(Oid function);

// function_node.cpp
void replace_function_scan(PlannerInfo* root, RelOptInfo* result, const RangeTblEntry* entry);

// The input of a path that has just one, or null.
Path** input_of(Path* path);
// Those of an Append or a MergeAppend, or null.
List** parts_of(Path* path);

}  // namespace quarry::planner
