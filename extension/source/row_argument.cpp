#include "extension/source/row_argument.h"

extern "C" {
#include <access/htup_details.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/typcache.h>
}

namespace quarry::source {

RowArgument::RowArgument(const pg::Call& call, std::string_view example) {
    FmgrInfo& function = *call.info()->flinfo;
    const Oid type = pg::call(get_fn_expr_argtype, &function, 1);
    if (!pg::call(type_is_rowtype, type)) {
        throw Error(sqlstate::datatype_mismatch,
                    {.message = concat("source_row must be a row, but has type ",
                                       pg::call(format_type_be, type)),
                     .hint = concat("Pass a table's name or alias, as in ", example, " FROM t.")});
    }
    memory_ = pg::guard([&] {
        return AllocSetContextCreate(function.fn_mcxt, "quarry row", ALLOCSET_SMALL_SIZES);
    });
}

bool RowArgument::read(Datum row) {
    HeapTupleData tuple{};
    tuple.t_data = pg::guard([&] { return DatumGetHeapTupleHeader(row); });
    tuple.t_len = HeapTupleHeaderGetDatumLength(tuple.t_data);
    const Oid type = HeapTupleHeaderGetTypeId(tuple.t_data);
    const std::int32_t typmod = HeapTupleHeaderGetTypMod(tuple.t_data);
    const std::uint64_t layout = pg::call(assign_record_type_identifier, type, typmod);
    const bool changed = fields_ == nullptr || layout != layout_;
    if (changed) {
        forget();
        MemoryContextReset(memory_);
        const pg::InContext kept(memory_);
        pg::guard([&] {
            TupleDesc fields = lookup_rowtype_tupdesc_copy(type, typmod);
            values_ = static_cast<Datum*>(palloc(fields->natts * sizeof(Datum)));
            nulls_ = static_cast<bool*>(palloc(fields->natts));
            fields_ = fields;
        });
        layout_ = layout;
    }
    pg::guard([&] { heap_deform_tuple(&tuple, fields_, values_, nulls_); });
    return changed;
}

}  // namespace quarry::source
