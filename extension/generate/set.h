// Functions that return a row for each call, and so stream in a select list.
#pragma once

#include "extension/pg/function.h"
#include "extension/pg/memory.h"

extern "C" {
#include <access/htup_details.h>
#include <funcapi.h>
}

namespace quarry::generate {

// `Set` is made from the call, in a memory context that lasts as long as it does. Its next() gives
// each row's Datum in turn, and then nothing.
template <typename Set>
Datum stream_rows(const pg::Call& call) {
    FunctionCallInfo fcinfo = call.info();
    if (SRF_IS_FIRSTCALL()) [[unlikely]] {
        FuncCallContext* context = pg::call(init_MultiFuncCall, fcinfo);
        MemoryContext outer = MemoryContextSwitchTo(context->multi_call_memory_ctx);
        context->user_fctx = pg::make_in<Set>(context->multi_call_memory_ctx, call);
        MemoryContextSwitchTo(outer);
    }
    auto* context = static_cast<FuncCallContext*>(fcinfo->flinfo->fn_extra);
    if (const pg::Value row = static_cast<Set*>(context->user_fctx)->next()) [[likely]] {
        SRF_RETURN_NEXT(context, *row);
    }
    return pg::guard([&]() -> Datum { SRF_RETURN_DONE(context); });
}

// The columns that the function declares, or that the query gives it; null if neither does.
inline TupleDesc result_columns(const pg::Call& call) {
    return pg::guard([&]() -> TupleDesc {
        TupleDesc columns = nullptr;
        if (get_call_result_type(call.info(), nullptr, &columns) != TYPEFUNC_COMPOSITE) {
            return nullptr;
        }
        return BlessTupleDesc(CreateTupleDescCopy(columns));
    });
}

inline Datum record(TupleDesc columns, Datum* values, bool* nulls) {
    return pg::guard([&] { return HeapTupleGetDatum(heap_form_tuple(columns, values, nulls)); });
}

}  // namespace quarry::generate
