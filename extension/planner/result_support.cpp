// quarry.result_support: how many rows a function of quarry's will return.
#include "extension/pg/function.h"
#include "extension/planner/paths.h"

extern "C" {
#include <catalog/pg_class.h>
#include <funcapi.h>
#include <nodes/supportnodes.h>
#include <optimizer/optimizer.h>
#include <utils/syscache.h>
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

// It marks the functions that may return very many rows. Asking it for their number loads the
// library before any path is made.
QUARRY_FUNCTION(result_support) {
    auto* request = as<SupportRequestRows>(DatumGetPointer(call[0]));
    if (!IsA(request, SupportRequestRows) || !IsA(request->node, FuncExpr)) return 0;
    const double rows = pg::call(expected_rows, request->root, as<FuncExpr>(request->node));
    if (!(rows > 0)) return 0;
    request->rows = clamp_row_est(rows);
    return PointerGetDatum(request);
}

bool is_result_support(Oid function) {
    if (!OidIsValid(function)) return false;
    FmgrInfo found;
    fmgr_info(function, &found);
    return found.fn_addr == quarry_result_support;
}

}  // namespace quarry::planner
