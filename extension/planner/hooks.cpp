// Opening a quarry index loads the library before any path is made, so these need no preloading.
#include "extension/planner/cost.h"
#include "extension/planner/paths.h"
#include "extension/storage/pages.h"

extern "C" {
#include <optimizer/paths.h>
#include <optimizer/plancat.h>
#include <optimizer/planner.h>
}

namespace quarry::planner {
namespace {

get_relation_info_hook_type earlier_info_hook = nullptr;
set_rel_pathlist_hook_type earlier_table_hook = nullptr;
set_join_pathlist_hook_type earlier_join_hook = nullptr;
create_upper_paths_hook_type earlier_upper_hook = nullptr;

void on_relation(PlannerInfo* root, Oid oid, bool is_parent, RelOptInfo* table) {
    if (earlier_info_hook != nullptr) earlier_info_hook(root, oid, is_parent, table);
    for (int i = list_length(table->indexlist); i-- > 0;) {
        const auto* index = pg::as<IndexOptInfo>(list_nth(table->indexlist, i));
        if (is_quarry_index(index) &&
            pg::entry([&] { return index::is_outdated(pg::OpenRelation(index->indexoid).get()); }))
            table->indexlist = list_delete_nth_cell(table->indexlist, i);
    }
}

void on_table(PlannerInfo* root, RelOptInfo* table, Index number, RangeTblEntry* entry) {
    if (earlier_table_hook != nullptr) earlier_table_hook(root, table, number, entry);
    add_scan_paths(root, table, entry);
    replace_function_scan(root, table, entry);
}

void on_join(PlannerInfo* root, RelOptInfo* join, RelOptInfo* outer, RelOptInfo* inner,
             JoinType type, JoinPathExtraData* extra) {
    if (earlier_join_hook != nullptr) earlier_join_hook(root, join, outer, inner, type, extra);
    batch_nested_loops(root, join);
}

void on_upper(PlannerInfo* root, UpperRelationKind stage, RelOptInfo* input, RelOptInfo* output,
              void* extra) {
    if (earlier_upper_hook != nullptr) earlier_upper_hook(root, stage, input, output, extra);
    if (stage == UPPERREL_WINDOW) offer_rank_order(root, output);
    if (stage == UPPERREL_DISTINCT) offer_sorted_distinct(root, input, output);
    if (stage == UPPERREL_FINAL) pass_limits_down(root, output);
}

}  // namespace

void install_hooks() {
    for (const CustomScanMethods* methods :
         {&kScanMethods, &kMergeMethods, &kBatchMethods, &kFunctionMethods})
        RegisterCustomScanMethods(methods);
    earlier_info_hook = std::exchange(get_relation_info_hook, on_relation);
    earlier_table_hook = std::exchange(set_rel_pathlist_hook, on_table);
    earlier_join_hook = std::exchange(set_join_pathlist_hook, on_join);
    earlier_upper_hook = std::exchange(create_upper_paths_hook, on_upper);
}

}  // namespace quarry::planner
