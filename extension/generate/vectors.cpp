// quarry.generate_vectors, which streams in a select list.
#include "kernels/generate/vectors.h"

#include <array>

#include "extension/pg/function.h"
#include "extension/pg/memory.h"
#include "extension/pg/vectors.h"
#include "extension/status/activity.h"

extern "C" {
#include <access/htup_details.h>
#include <funcapi.h>
#include <nodes/supportnodes.h>
#include <optimizer/optimizer.h>
#include <utils/builtins.h>
}

namespace quarry::generate {
namespace {

// No normal value passes 7 in size, so no element overflows.
constexpr double kLargestSpread = 1e37;

Error invalid(std::string message) {
    return {sqlstate::invalid_parameter_value, {std::move(message)}};
}

// A numeric, so that it can be typed as 1e9.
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
                         shown.substr(0, 40), shown.size() > 40 ? "..." : ""));
}

class Generator {
public:
    explicit Generator(const pg::Call& call)
        : rows_(row_count(call[0])),
          dimensions_(DatumGetInt32(call[1])),
          first_row_(DatumGetInt64(call[5])) {
        const int clusters = DatumGetInt32(call[3]);
        const double spread = DatumGetFloat8(call[4]);
        if (dimensions_ < 1 || dimensions_ > static_cast<int>(kMaxDimensions)) {
            throw invalid(
                concat("dimensions must be from 1 to ", kMaxDimensions, ", not ", dimensions_));
        }
        if (clusters < 0) throw invalid(concat("clusters must not be negative, but is ", clusters));
        if (!(spread >= 0 && spread <= kLargestSpread)) {
            throw invalid(concat("spread must be from 0 to ", kLargestSpread, ", not ", spread));
        }
        if (rows_ > 0 && first_row_ > INT64_MAX - (rows_ - 1)) {
            throw Error(
                sqlstate::numeric_value_out_of_range,
                {concat(rows_, " rows from row ", first_row_, " on pass the largest bigint")});
        }
        mixture_ = {static_cast<std::uint64_t>(DatumGetInt64(call[2])),
                    static_cast<std::uint32_t>(clusters), static_cast<float>(spread)};
        activity_.begin("generating", static_cast<std::uint64_t>(rows_));
    }

    bool done() const { return made_ == rows_; }

    Datum next(TupleDesc columns) {
        const std::int64_t id = first_row_ + made_++;
        if (made_ % 256 == 0) activity_.reach(static_cast<std::uint64_t>(made_));
        const pg::NewArray vector = pg::new_real_array(static_cast<std::size_t>(dimensions_));
        const std::uint32_t cluster =
            mixture_row(mixture_, static_cast<std::uint64_t>(id), vector.elements);
        std::array values{Int64GetDatum(id), UInt32GetDatum(cluster), vector.datum};
        std::array nulls{false, cluster == 0, false};
        return pg::guard([&] {
            return HeapTupleGetDatum(heap_form_tuple(columns, values.data(), nulls.data()));
        });
    }

private:
    std::int64_t rows_;
    int dimensions_;
    std::int64_t first_row_;
    std::int64_t made_ = 0;
    Mixture mixture_;
    status::Activity activity_{"generate_vectors", "generating"};
};

FuncCallContext* begin_set(FunctionCallInfo fcinfo) {
    FuncCallContext* set = SRF_FIRSTCALL_INIT();
    MemoryContext outer = MemoryContextSwitchTo(set->multi_call_memory_ctx);
    get_call_result_type(fcinfo, nullptr, &set->tuple_desc);
    BlessTupleDesc(set->tuple_desc);
    MemoryContextSwitchTo(outer);
    return set;
}

}  // namespace

// quarry.generate_vectors(rows, dimensions, seed, clusters, spread, first_row)
QUARRY_FUNCTION(generate_vectors) {
    FunctionCallInfo fcinfo = call.info();
    if (SRF_IS_FIRSTCALL()) {
        FuncCallContext* set = pg::call(begin_set, fcinfo);
        set->user_fctx = pg::make_in<Generator>(set->multi_call_memory_ctx, call);
    }
    FuncCallContext* set = SRF_PERCALL_SETUP();
    auto& generator = *static_cast<Generator*>(set->user_fctx);
    if (generator.done()) return pg::guard([&]() -> Datum { SRF_RETURN_DONE(set); });
    const Datum row = generator.next(set->tuple_desc);
    SRF_RETURN_NEXT(set, row);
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
