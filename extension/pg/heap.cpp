#include "extension/pg/heap.h"

extern "C" {
#include <access/visibilitymap.h>
#include <executor/tuptable.h>
#include <storage/bufmgr.h>
}

namespace quarry::pg {

HeapFetcher::~HeapFetcher() {
    release([&] {
        if (owns_slot_ && slot_ != nullptr) ExecDropSingleTupleTableSlot(slot_);
        if (fetch_ != nullptr) table_index_fetch_end(fetch_);
        if (BufferIsValid(map_)) ReleaseBuffer(map_);
    });
}

bool HeapFetcher::fetch(ItemPointerData tid, Snapshot snapshot) {
    return guard([&] {
        if (fetch_ == nullptr) {
            MemoryContext outer = MemoryContextSwitchTo(context_);
            if (owns_slot_) slot_ = table_slot_create(table_, nullptr);
            fetch_ = table_index_fetch_begin(table_);
            MemoryContextSwitchTo(outer);
        }
        bool again = false;
        return table_index_fetch_tuple(fetch_, &tid, snapshot, slot_, &again, nullptr);
    });
}

Value HeapFetcher::value(AttrNumber column) const {
    bool null = false;
    const Datum datum = call(slot_getattr, slot_, column, &null);
    return null ? std::nullopt : Value(datum);
}

bool HeapFetcher::all_visible(const ItemPointerData& tid) {
    return guard([&] { return VM_ALL_VISIBLE(table_, ItemPointerGetBlockNumber(&tid), &map_); });
}

}  // namespace quarry::pg
