#include "extension/generate/range.h"

#include "extension/pg/excerpt.h"
#include "extension/pg/function.h"

extern "C" {
#include <nodes/supportnodes.h>
#include <optimizer/optimizer.h>
#include <utils/builtins.h>
}

namespace quarry::generate {

RowRange::RowRange(std::int64_t rows, std::int64_t first) : rows(rows), first(first) {
    if (rows > 0 && first > INT64_MAX - (rows - 1)) {
        throw Error(sqlstate::numeric_value_out_of_range,
                    {concat(rows, " rows from row ", first, " on pass the largest bigint")});
    }
}

std::int64_t row_count(Datum rows) {
    const auto compare = [](PGFunction function, Datum a, Datum b) {
        return DatumGetBool(pg::call(DirectFunctionCall2Coll, function, InvalidOid, a, b));
    };
    const auto convert = [](PGFunction function, Datum a) {
        return pg::call(DirectFunctionCall1Coll, function, InvalidOid, a);
    };
    if (compare(numeric_ge, rows, convert(int8_numeric, Int64GetDatum(0))) &&
        compare(numeric_le, rows, convert(int8_numeric, Int64GetDatum(INT64_MAX))) &&
        compare(numeric_eq, rows, convert(numeric_floor, rows))) {
        return DatumGetInt64(convert(numeric_int8, rows));
    }
    const std::string_view shown = DatumGetCString(convert(numeric_out, rows));
    throw invalid(concat("rows must be a whole number from 0 to ", INT64_MAX, ", not ",
                         pg::clipped(shown, 40)));
}

// Tells the planner that a function returns as many rows as its first argument says.
QUARRY_FUNCTION(generate_support) {
    auto* request = reinterpret_cast<SupportRequestRows*>(DatumGetPointer(call[0]));
    if (!IsA(request, SupportRequestRows) || !IsA(request->node, FuncExpr)) return 0;
    return pg::guard([&]() -> Datum {
        const auto* function = reinterpret_cast<const FuncExpr*>(request->node);
        const auto* rows = reinterpret_cast<const Const*>(
            estimate_expression_value(request->root, static_cast<Node*>(linitial(function->args))));
        if (!IsA(rows, Const) || rows->constisnull) return 0;
        request->rows = clamp_row_est(
            DatumGetFloat8(DirectFunctionCall1(numeric_float8_no_overflow, rows->constvalue)));
        return PointerGetDatum(request);
    });
}

}  // namespace quarry::generate
