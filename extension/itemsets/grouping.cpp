#include "extension/itemsets/grouping.h"

#include "extension/pg/spill.h"
#include "extension/pg/varlena.h"

extern "C" {
#include <catalog/pg_type.h>
#include <executor/tuptable.h>
#include <utils/tuplesort.h>
}

namespace quarry::itemsets {

Grouping::Grouping(const ValueType& key_type, std::string column)
    : key_storage_(key_type.storage()),
      type_(OidIsValid(key_type.less_operator()) ? key_type
                                                 : ValueType(INT4OID, InvalidOid, column)) {
    if (!OidIsValid(key_type.less_operator()))
        numbers_ = std::make_unique<Items>(key_type, std::move(column));
    pg::guard([&] {
        TupleDesc columns = CreateTemplateTupleDesc(2);
        TupleDescInitEntry(columns, 1, "key", type_.oid(), -1, 0);
        TupleDescInitEntry(columns, 2, "items", BYTEAOID, -1, 0);
        in_ = MakeSingleTupleTableSlot(columns, &TTSOpsVirtual);
        out_ = MakeSingleTupleTableSlot(columns, &TTSOpsMinimalTuple);
        AttrNumber key = 1;
        Oid less = type_.less_operator();
        Oid collation = type_.collation();
        bool nulls_first = false;
        sort_ = tuplesort_begin_heap(columns, 1, &key, &less, &collation, &nulls_first,
                                     maintenance_work_mem, nullptr, TUPLESORT_NONE);
    });
}

Grouping::~Grouping() {
    pg::release([&] { tuplesort_end(sort_); });
}

void Grouping::add(std::string_view key, std::span<const Code> run) {
    const pg::Scratch::Use use(memory_);
    const Datum value = key_storage_.value_of(key);
    const std::array values{numbers_ ? UInt32GetDatum(numbers_->code_of(value)) : value,
                            pg::varlena_of(pg::bytes_of(run))};
    pg::guard([&] {
        ExecClearTuple(in_);
        std::ranges::copy(values, in_->tts_values);
        std::fill_n(in_->tts_isnull, 2, false);
        tuplesort_puttupleslot(sort_, ExecStoreVirtualTuple(in_));
    });
}

void Grouping::read(const Receive& receive) {
    pg::call(tuplesort_performsort, sort_);
    const auto next = [&] {
        CHECK_FOR_INTERRUPTS();
        if (!tuplesort_gettupleslot(sort_, true, false, out_, nullptr)) return false;
        slot_getallattrs(out_);
        return true;
    };
    pg::Value key;
    std::vector<Code> run;
    for (const pg::Scratch row_memory; pg::guard(next);) {
        const pg::Scratch::Use use(row_memory);
        const bool first = !key || !type_.equal(*key, out_->tts_values[0]);
        if (first) {
            const pg::Scratch::Use keep(memory_);
            key = type_.storage().value_of(type_.storage().bytes_of(out_->tts_values[0]));
        }
        // With a short header, they are not aligned.
        const std::string_view bytes = pg::detoasted_bytes(out_->tts_values[1]);
        run.resize(bytes.size() / sizeof(Code));
        std::memcpy(run.data(), bytes.data(), bytes.size());
        receive(run, first);
    }
}

}  // namespace quarry::itemsets
