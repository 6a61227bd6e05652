#include "extension/itemsets/grouping.h"

extern "C" {
#include <catalog/pg_type.h>
#include <executor/tuptable.h>
#include <utils/tuplesort.h>
}

namespace quarry::itemsets {

Grouping::Grouping(const ValueType& key_type, std::string column)
    : type_(OidIsValid(key_type.less_operator()) ? key_type
                                                 : ValueType(INT4OID, InvalidOid, column)) {
    if (!OidIsValid(key_type.less_operator())) numbers_.emplace(key_type, std::move(column));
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

bool Grouping::is_current(Datum key) const { return key_ && type_.equal(*key_, key); }

void Grouping::make_current(Datum key) {
    const pg::Scratch::Use use(key_memory_);
    key_ = type_.copy(key);
}

void Grouping::add(Datum key, std::optional<Code> item) {
    constexpr std::size_t kLongestRun = 1024;
    key = numbers_ ? UInt32GetDatum(numbers_->code_of(numbers_->type().untoasted(key)))
                   : type_.untoasted(key);
    if (run_.size() > kLongestRun || !is_current(key)) {
        end_run();
        make_current(key);
    }
    if (item) run_.push_back(*item);
}

void Grouping::end_run() {
    if (!key_) return;
    SET_VARSIZE(run_.data(), run_.size() * sizeof(Code));
    pg::guard([&, key = *key_] {
        ExecClearTuple(in_);
        in_->tts_values[0] = key;
        in_->tts_values[1] = PointerGetDatum(run_.data());
        std::fill_n(in_->tts_isnull, 2, false);
        tuplesort_puttupleslot(sort_, ExecStoreVirtualTuple(in_));
    });
    run_.resize(1);
    key_.reset();
}

void Grouping::read(const Receive& receive) {
    end_run();
    pg::call(tuplesort_performsort, sort_);
    const auto next = [&] {
        CHECK_FOR_INTERRUPTS();
        if (!tuplesort_gettupleslot(sort_, true, false, out_, nullptr)) return false;
        slot_getallattrs(out_);
        return true;
    };
    for (const pg::Scratch row_memory; pg::guard(next);) {
        const pg::Scratch::Use use(row_memory);
        const bool first = !is_current(out_->tts_values[0]);
        if (first) make_current(out_->tts_values[0]);
        // With a short header, they are not aligned.
        const auto* items = reinterpret_cast<const varlena*>(DatumGetPointer(out_->tts_values[1]));
        run_.resize(VARSIZE_ANY_EXHDR(items) / sizeof(Code));
        std::memcpy(run_.data(), VARDATA_ANY(items), run_.size() * sizeof(Code));
        receive(run_, first);
    }
}

}  // namespace quarry::itemsets
