// A C++ class as a node of the executor.
#pragma once

#include "extension/pg/memory.h"
#include "extension/pg/nodes.h"

extern "C" {
#include <commands/explain.h>
#include <executor/executor.h>
#include <nodes/extensible.h>
}

namespace quarry::planner {

template <typename T>
struct NodeState {
    CustomScanState base;
    T* own;

    static T& of(const void* node) { return *pg::as<NodeState>(node)->own; }
};

// T is made of the node and the executor's flags, and has next(), rescan(), end() and explain().
// What it holds of PostgreSQL's it must give back in end().
template <typename T>
Node* create_state(CustomScan* plan) {
    using State = NodeState<T>;
    static const CustomExecMethods methods = [&] {
        CustomExecMethods own{};
        own.CustomName = plan->methods->CustomName;
        own.BeginCustomScan = [](CustomScanState* node, EState* state, int flags) {
            pg::as<State>(node)->own =
                pg::entry([&] { return pg::make_in<T>(state->es_query_cxt, node, flags); });
        };
        own.ExecCustomScan = [](CustomScanState* node) {
            return pg::entry([&] { return State::of(node).next(); });
        };
        own.ReScanCustomScan = [](CustomScanState* node) {
            pg::entry([&] { State::of(node).rescan(); });
        };
        own.EndCustomScan = [](CustomScanState* node) {
            pg::entry([&] { State::of(node).end(); });
        };
        own.ExplainCustomScan = [](CustomScanState* node, List* ancestors, ExplainState* state) {
            pg::entry([&] { State::of(node).explain(ancestors, state); });
        };
        return own;
    }();
    auto* node = pg::as<CustomScanState>(newNode(sizeof(State), T_CustomScanState));
    node->methods = &methods;
    return pg::as<Node>(node);
}

// Null if it has none.
inline PlanState* start_child(CustomScanState* node, int flags) {
    const List* children = pg::as<CustomScan>(node->ss.ps.plan)->custom_plans;
    if (children == NIL) return nullptr;
    PlanState* child =
        pg::call(ExecInitNode, pg::as<Plan>(linitial(children)), node->ss.ps.state, flags);
    node->custom_ps = pg::call(lappend, NIL, child);
    return child;
}

inline void rescan_child(const CustomScanState* node, PlanState* child) {
    pg::guard([&] {
        if (node->ss.ps.chgParam != nullptr) UpdateChangedParamSet(child, node->ss.ps.chgParam);
        ExecReScan(child);
    });
}

// A child's row, or null, as the row of a node that scans no table.
inline TupleTableSlot* pass_on(CustomScanState* node, TupleTableSlot* row) {
    if (TupIsNull(row)) return nullptr;
    return pg::guard([&] {
        TupleTableSlot* own = ExecClearTuple(node->ss.ss_ScanTupleSlot);
        slot_getallattrs(row);
        std::copy_n(row->tts_values, own->tts_tupleDescriptor->natts, own->tts_values);
        std::copy_n(row->tts_isnull, own->tts_tupleDescriptor->natts, own->tts_isnull);
        ExecStoreVirtualTuple(own);
        if (node->ss.ps.ps_ProjInfo == nullptr) return own;
        ResetExprContext(node->ss.ps.ps_ExprContext);
        node->ss.ps.ps_ExprContext->ecxt_scantuple = own;
        return ExecProject(node->ss.ps.ps_ProjInfo);
    });
}

}  // namespace quarry::planner
