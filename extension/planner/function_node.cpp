// A function scan for the functions that may return very many rows. It reads them from a RowStore.
#include "extension/client/settings.h"
#include "extension/pg/row_store.h"
#include "extension/planner/custom_node.h"
#include "extension/planner/paths.h"

extern "C" {
#include <funcapi.h>
#include <optimizer/clauses.h>
#include <optimizer/optimizer.h>
#include <optimizer/plancat.h>
#include <optimizer/restrictinfo.h>
#include <utils/tuplestore.h>
#if PG_VERSION_NUM >= 180000
#include <commands/explain_format.h>
#endif
}

namespace quarry::planner {
namespace {

using pg::as;

class FunctionNode {
public:
    FunctionNode(CustomScanState* node, int /*flags*/)
        : node_(node),
          call_(as<FuncExpr>(linitial(as<CustomScan>(node->ss.ps.plan)->custom_exprs))),
          function_(pg::call(ExecInitTableFunctionResult, &call_->xpr, node->ss.ps.ps_ExprContext,
                             &node->ss.ps)),
          parameters_(pg::call(pull_paramids, &call_->xpr)),
          arguments_(pg::guard([] {
              return AllocSetContextCreate(CurrentMemoryContext, "quarry arguments",
                                           ALLOCSET_DEFAULT_SIZES);
          })) {}

    // Under EvalPlanQual, older minor releases take each row of a node that scans no table from its
    // recheck, in a subquery too.
    TupleTableSlot* next() { return pg::call(ExecScan, &node_->ss, access, recheck); }

    // Other parameters, such as those of a condition, leave the result as it is.
    void rescan() {
        pg::call(ExecScanReScan, &node_->ss);
        if (bms_overlap(node_->ss.ps.chgParam, parameters_)) rows_.reset();
        if (rows_) rows_->rewind();
    }

    void end() { rows_.reset(); }

    void explain(List* /*ancestors*/, ExplainState* state) const {
        pg::guard(
            [&] { ExplainPropertyText("Function Name", get_func_name(call_->funcid), state); });
    }

private:
    static TupleTableSlot* access(ScanState* node) {
        return pg::entry([&] { return NodeState<FunctionNode>::of(node).fetch(); });
    }
    static bool recheck(ScanState* node, TupleTableSlot* /*row*/) {
        return !TTS_EMPTY(access(node));
    }

    TupleTableSlot* fetch() {
        TupleTableSlot* row = ExecClearTuple(node_->ss.ss_ScanTupleSlot);
        if (!rows_) run(row->tts_tupleDescriptor);
        return rows_ && rows_->next(row->tts_values, row->tts_isnull) ? ExecStoreVirtualTuple(row)
                                                                      : row;
    }

    void run(TupleDesc columns) {
        ExprContext* context = node_->ss.ps.ps_ExprContext;
        const pg::RowStore::Request request(context, rows_);
        pg::guard([&] {
            tuplestore_end(
                ExecMakeTableFunctionResult(function_, context, arguments_, columns, false));
        });
        if (!rows_) throw std::logic_error("a function with quarry.result_support is not quarry's");
    }

    CustomScanState* node_;
    FuncExpr* call_;
    SetExprState* function_;
    Bitmapset* parameters_;
    MemoryContext arguments_;
    std::optional<pg::RowStore> rows_;
};

Plan* make_function_plan(PlannerInfo* root, RelOptInfo* result, CustomPath* path, List* targets,
                         List* conditions, List* /*children*/) {
    CustomScan* scan = makeNode(CustomScan);
    scan->scan.plan.targetlist = targets;
    scan->scan.plan.qual = extract_actual_clauses(conditions, false);
    scan->custom_scan_tlist = build_physical_tlist(root, result);
    scan->custom_exprs = path->custom_private;
    scan->flags = path->flags;
    scan->methods = &kFunctionMethods;
    return &scan->scan.plan;
}

constexpr CustomPathMethods kFunctionPathMethods{"quarry function", make_function_plan, nullptr};

// Null unless that is all of the entry. The parameters that a subplan reads are not known here.
FuncExpr* marked_call(const RangeTblEntry* entry) {
    if (entry->rtekind != RTE_FUNCTION || entry->funcordinality ||
        list_length(entry->functions) != 1)
        return nullptr;
    Node* call = as<RangeTblFunction>(linitial(entry->functions))->funcexpr;
    const Oid support = IsA(call, FuncExpr) ? get_func_support(as<FuncExpr>(call)->funcid) : 0;
    return is_result_support(support) && !contain_subplans(call) ? as<FuncExpr>(call) : nullptr;
}

bool needs_whole_rows(const RelOptInfo* result) {
    List* read = list_concat(extract_actual_clauses(result->baserestrictinfo, false),
                             result->reltarget->exprs);
    return pg::any_node(read, [](Node* node) {
        return IsA(node, Var) && as<Var>(node)->varattno == InvalidAttrNumber;
    });
}

}  // namespace

const CustomScanMethods kFunctionMethods{"quarry function", create_state<FunctionNode>};

void replace_function_scan(PlannerInfo* root, RelOptInfo* result, const RangeTblEntry* entry) {
    FuncExpr* call = marked_call(entry);
    if (call == nullptr || !client::custom_scan_enabled() || may_recheck(root) ||
        !bms_is_empty(result->lateral_relids) || list_length(result->pathlist) != 1 ||
        needs_whole_rows(result))
        return;
    auto* plain = as<Path>(linitial(result->pathlist));
    if (plain->pathtype != T_FunctionScan) return;
    auto* path = as<CustomPath>(path_over(plain, kFunctionPathMethods));
    path->custom_paths = NIL;
    path->custom_private = lappend(NIL, call);
    result->pathlist = lappend(NIL, path);
}

}  // namespace quarry::planner
