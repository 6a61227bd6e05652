#include "extension/index/limit.h"

#include <algorithm>

#include "extension/index/method.h"

extern "C" {
#include <executor/executor.h>
#include <miscadmin.h>
#include <nodes/execnodes.h>
#include <nodes/nodeFuncs.h>
}

// All of this is plain data, which an error may jump over.
namespace quarry::index {
namespace {

// It travels in the key's function, which only the access method could call.
struct Note {
    const LimitState* limit;
    double passing_rows;
};

ExecutorStart_hook_type earlier_hook = nullptr;

// Goes down through the nodes that take rows in order, and only as they need them.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the plan, and checked
void pass_down(PlanState* node, Note note) {
    check_stack_depth();
    note.passing_rows = std::min(note.passing_rows, node->plan->plan_rows);
    if (IsA(node, IndexScanState)) {
        auto* scan = reinterpret_cast<IndexScanState*>(node);
        if (scan->iss_RelationDesc == nullptr || scan->iss_NumOrderByKeys != 1 ||
            scan->iss_RelationDesc->rd_indam->amgettuple != get_tuple) {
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
#if PG_VERSION_NUM >= 160000
    return planstate_tree_walker(node, find_limits, unused);
#else
    return planstate_tree_walker(
        node, reinterpret_cast<bool (*)()>(reinterpret_cast<void (*)()>(find_limits)), unused);
#endif
}

void start_executor(QueryDesc* query, int flags) {
    (earlier_hook != nullptr ? earlier_hook : standard_ExecutorStart)(query, flags);
    if (query->planstate != nullptr) find_limits(query->planstate, nullptr);
}

}  // namespace

void watch_limits() {
    earlier_hook = ExecutorStart_hook;
    ExecutorStart_hook = start_executor;
}

// A LIMIT may be a parameter, which its node has evaluated by now.
std::optional<Limit> limit_of(const ScanKeyData& order) {
    const auto* note = static_cast<const Note*>(order.sk_func.fn_extra);
    if (note == nullptr || note->limit->noCount) return std::nullopt;
    return Limit{static_cast<double>(note->limit->count) + static_cast<double>(note->limit->offset),
                 note->passing_rows};
}

}  // namespace quarry::index
