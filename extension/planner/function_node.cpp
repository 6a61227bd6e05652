// A function scan for the functions that may return very many rows. It reads them from a RowStore.
#include "extension/client/settings.h"
#include "extension/pg/row_store.h"
#include "extension/planner/custom_node.h"
#include "extension/planner/paths.h"

extern "C" {
#include <catalog/pg_class.h>
#include <funcapi.h>
#include <nodes/supportnodes.h>
#include <optimizer/clauses.h>
#include <optimizer/optimizer.h>
#include <optimizer/plancat.h>
#include <optimizer/restrictinfo.h>
#include <utils/syscache.h>
#include <utils/tuplestore.h>
#if PG_VERSION_NUM >= 180000
#include <commands/explain_format.h>
#endif
}

namespace quarry::planner {
namespace {

using pg::as;

// As of its last ANALYZE or VACUUM. Not above 0 if there was none.
double rows_of_table(Oid table) {
    HeapTuple entry = SearchSysCache1(RELOID, ObjectIdGetDatum(table));
    if (entry == nullptr) return 0;
    const double rows = as<FormData_pg_class>(GETSTRUCT(entry))->reltuples;
    ReleaseSysCache(entry);
    return rows;
}

// A function that returns the column `id` has a row, or k, for each row of the first table that it
// is given. Not above 0 if that is not known.
double expected_rows(PlannerInfo* root, const FuncExpr* function) {
    HeapTuple entry = SearchSysCache1(PROCOID, ObjectIdGetDatum(function->funcid));
    Oid* types = nullptr;
    char** names = nullptr;
    char* modes = nullptr;
    const int count = get_func_arg_info(entry, &types, &names, &modes);
    ReleaseSysCache(entry);
    const auto position = [&](std::string_view name) {
        return static_cast<int>(std::find(names, names + count, name) - names);
    };
    const auto value = [&](int argument) -> Datum {
        const Node* own =
            estimate_expression_value(root, as<Node>(list_nth(function->args, argument)));
        return IsA(own, Const) && !as<Const>(own)->constisnull ? as<Const>(own)->constvalue : 0;
    };
    const int table = std::min(position("queries"), position("source"));
    const int k = position("k");
    if (position("id") == count || table == count) return 0;
    return rows_of_table(DatumGetObjectId(value(table))) *
           (k == count ? 1 : std::max(DatumGetInt32(value(k)), 0));
}

}  // namespace

// It marks those functions. Asking it for their rows loads the library before any path is made.
QUARRY_FUNCTION(result_support) {
    auto* request = as<SupportRequestRows>(DatumGetPointer(call[0]));
    if (!IsA(request, SupportRequestRows) || !IsA(request->node, FuncExpr)) return 0;
    const double rows = pg::call(expected_rows, request->root, as<FuncExpr>(request->node));
    if (!(rows > 0)) return 0;
    request->rows = clamp_row_est(rows);
    return PointerGetDatum(request);
}

namespace {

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
    if (!OidIsValid(support) || contain_subplans(call)) return nullptr;
    FmgrInfo marker;
    fmgr_info(support, &marker);
    return marker.fn_addr == quarry_result_support ? as<FuncExpr>(call) : nullptr;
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
