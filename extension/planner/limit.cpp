#include "extension/planner/limit.h"

#include <algorithm>

#include "extension/pg/nodes.h"
#include "extension/planner/cost.h"
#include "extension/storage/catalog.h"
#include "extension/storage/pages.h"

extern "C" {
#include <access/amapi.h>
#include <access/genam.h>
#include <catalog/pg_type.h>
#include <executor/executor.h>
#include <miscadmin.h>
#include <nodes/execnodes.h>
#include <nodes/makefuncs.h>
#include <nodes/nodeFuncs.h>
#include <optimizer/cost.h>
#include <optimizer/paths.h>
}

// All of this is plain data, which an error may jump over.
namespace quarry::index {
namespace {

// It travels in the key's function, which only the access method could call.
struct Note {
    const LimitState* limit;
    double passing_rows;
};

set_rel_pathlist_hook_type earlier_path_hook = nullptr;
ExecutorStart_hook_type earlier_start_hook = nullptr;

// The planner makes Limit nodes of its own, for min() and DISTINCT, which look like a user's. So
// the count of one that may be approximate is marked by a cast from bigint to bigint. The planner
// has removed all others, and this one does nothing, and reaches cached plans and parallel workers.
Node* mark(Node* count) {
    return reinterpret_cast<Node*>(makeRelabelType(reinterpret_cast<Expr*>(count), INT8OID, -1,
                                                   InvalidOid, COERCE_IMPLICIT_CAST));
}

bool is_marked(const Node* count) {
    return count != nullptr && IsA(count, RelabelType) &&
           exprType(reinterpret_cast<Node*>(reinterpret_cast<const RelabelType*>(count)->arg)) ==
               INT8OID;
}

bool is_plain_top_n(const PlannerInfo* root) {
    const Query* query = root->parse;
    const Node* count = query->limitCount;
    return count != nullptr &&
           !(IsA(count, Const) && reinterpret_cast<const Const*>(count)->constisnull) &&
           query->limitOption != LIMIT_OPTION_WITH_TIES && root->rowMarks == NIL &&
           !query->hasAggs && query->groupClause == NIL && query->groupingSets == NIL &&
           !root->hasHavingQual && !query->hasWindowFuncs && query->distinctClause == NIL &&
           !query->hasTargetSRFs && bms_membership(root->all_baserels) == BMS_SINGLETON &&
           root->sort_pathkeys != NIL;
}

// NULLs come last, so a test for them drops no row that has a place in the order.
bool filters_rows(const IndexPath* path) {
    const void* indexed = linitial(static_cast<OpExpr*>(linitial(path->indexorderbys))->args);
    const List* conditions = path->indexinfo->indrestrictinfo;
    for (int i = 0; i < list_length(conditions); ++i) {
        const auto* condition = static_cast<RestrictInfo*>(list_nth(conditions, i));
        const auto* test = reinterpret_cast<const NullTest*>(condition->clause);
        const bool not_null =
            IsA(test, NullTest) && test->nulltesttype == IS_NOT_NULL && equal(test->arg, indexed);
        if (!condition->pseudoconstant && !not_null) return true;
    }
    return false;
}

// Every page of such a query must take the same plan, whatever its LIMIT and OFFSET would make
// cheapest: an exact page could repeat a row of an approximate one.
void choose_path(PlannerInfo* root, RelOptInfo* table, Index number, RangeTblEntry* entry) {
    if (earlier_path_hook != nullptr) earlier_path_hook(root, table, number, entry);
    for (int i = 0; i < list_length(table->pathlist); ++i) {
        auto* path = static_cast<IndexPath*>(list_nth(table->pathlist, i));
        if (!IsA(path, IndexPath) || !is_approximate(root, path)) continue;
        table->pathlist = lappend(NIL, path);
        table->partial_pathlist = NIL;
        root->parse->limitCount = mark(root->parse->limitCount);
        return;
    }
}

// Goes down through the nodes that take rows in order, and only as they need them.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the plan, and checked
void pass_down(PlanState* node, Note note) {
    check_stack_depth();
    note.passing_rows = std::min(note.passing_rows, node->plan->plan_rows);
    if (IsA(node, IndexScanState)) {
        auto* scan = reinterpret_cast<IndexScanState*>(node);
        if (scan->iss_RelationDesc == nullptr || scan->iss_NumOrderByKeys != 1 ||
            !is_quarry_index(scan->iss_RelationDesc)) {
            return;
        }
        auto* kept = static_cast<Note*>(MemoryContextAlloc(node->state->es_query_cxt, sizeof note));
        *kept = note;
        scan->iss_OrderByKeys->sk_func.fn_extra = kept;
    } else if (IsA(node, SubqueryScanState)) {
        pass_down(reinterpret_cast<SubqueryScanState*>(node)->subplan, note);
    } else if (IsA(node, MergeAppendState)) {
        const auto* merge = reinterpret_cast<MergeAppendState*>(node);
        for (int i = 0; i < merge->ms_nplans; ++i) pass_down(merge->mergeplans[i], note);
    } else if (IsA(node, ResultState) || IsA(node, LockRowsState) || IsA(node, NestLoopState) ||
               IsA(node, IncrementalSortState)) {
        if (outerPlanState(node) != nullptr) pass_down(outerPlanState(node), note);
    }
}

bool find_limits(PlanState* node, void* unused) {
    if (IsA(node, LimitState)) {
        pass_down(outerPlanState(node),
                  {reinterpret_cast<LimitState*>(node), outerPlanState(node)->plan->plan_rows});
    }
    return planstate_tree_walker(node, pg::as_walker(find_limits), unused);
}

void start_executor(QueryDesc* query, int flags) {
    (earlier_start_hook != nullptr ? earlier_start_hook : standard_ExecutorStart)(query, flags);
    if (query->planstate != nullptr) find_limits(query->planstate, nullptr);
}

}  // namespace

void watch_limits() {
    earlier_path_hook = std::exchange(set_rel_pathlist_hook, choose_path);
    earlier_start_hook = std::exchange(ExecutorStart_hook, start_executor);
}

bool is_approximate(const PlannerInfo* root, const IndexPath* path) {
    const IndexOptInfo* index = path->indexinfo;
    if (reinterpret_cast<amcostestimate_function>(index->amcostestimate) != estimate_cost ||
        index->hypothetical || !enable_indexscan || list_length(path->indexorderbys) != 1 ||
        index->rel->reloptkind != RELOPT_BASEREL || !is_plain_top_n(root) ||
        !pathkeys_contained_in(root->sort_pathkeys, path->path.pathkeys) || filters_rows(path)) {
        return false;
    }
    Relation opened = index_open(index->indexoid, NoLock);
    const bool approximate = pg::entry([&] { return PageReader(opened).meta().can_approximate(); });
    index_close(opened, NoLock);
    return approximate;
}

// A LIMIT may be a parameter, which its node has evaluated by now.
std::optional<Limit> limit_of(const ScanKeyData& order) {
    const auto* note = static_cast<const Note*>(order.sk_func.fn_extra);
    if (note == nullptr || note->limit->noCount) return std::nullopt;
    const LimitState& limit = *note->limit;
    return Limit{static_cast<std::uint64_t>(limit.offset), static_cast<std::uint64_t>(limit.count),
                 note->passing_rows,
                 is_marked(reinterpret_cast<::Limit*>(limit.ps.plan)->limitCount)};
}

}  // namespace quarry::index
