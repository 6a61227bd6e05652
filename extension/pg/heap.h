// Finds the rows that an index points at.
#pragma once

#include <cstdint>

#include "extension/pg/function.h"

extern "C" {
#include <access/tableam.h>
}

namespace quarry::pg {

// A row's id is its TID, in the order that TIDs sort, under the number of its partition.
inline constexpr unsigned kTidBits = 48;
inline constexpr std::size_t kMaxPartitions = std::size_t{1} << (64 - kTidBits);

inline std::uint64_t id_of(const ItemPointerData& tid) {
    return std::uint64_t{ItemPointerGetBlockNumberNoCheck(&tid)} << 16 | tid.ip_posid;
}

inline ItemPointerData tid_of(std::uint64_t id) {
    ItemPointerData tid;
    ItemPointerSet(&tid, static_cast<BlockNumber>(id >> 16), static_cast<OffsetNumber>(id));
    return tid;
}

class HeapFetcher {
public:
    // Rows go into `slot`, or else into one of its own.
    explicit HeapFetcher(Relation table, TupleTableSlot* slot = nullptr)
        : table_(table), context_(CurrentMemoryContext), slot_(slot), owns_slot_(slot == nullptr) {}
    HeapFetcher(const HeapFetcher&) = delete;
    HeapFetcher& operator=(const HeapFetcher&) = delete;
    ~HeapFetcher();

    // Follows a HOT chain. Returns whether the snapshot sees a version of the row.
    bool fetch(ItemPointerData tid, Snapshot snapshot);

    // Of the row last fetched. It lasts until the next fetch.
    Value value(AttrNumber column) const;
    TupleTableSlot* row() const { return slot_; }

    // What the visibility map says of the row's page.
    bool all_visible(const ItemPointerData& tid);

private:
    Relation table_;
    MemoryContext context_;
    IndexFetchTableData* fetch_ = nullptr;
    TupleTableSlot* slot_;
    bool owns_slot_;
    Buffer map_ = InvalidBuffer;
};

}  // namespace quarry::pg
