// Reads a heap table a page at a time, through shared buffers. PostgreSQL's own scan fetches each
// page, decides what the snapshot sees, and takes the predicate locks.
#pragma once

#include "extension/pg/memory.h"
#include "extension/source/select.h"

extern "C" {
#include <access/heapam.h>
#include <executor/executor.h>
}

namespace quarry::source {

class HeapScan {
public:
    // The scan must outlive this. `shared` is a parallel scan's description, or null.
    HeapScan(const TableScan& scan, std::byte* shared);
    HeapScan(const HeapScan&) = delete;
    HeapScan& operator=(const HeapScan&) = delete;
    ~HeapScan();

    // Reads the next page or, if its expressions take much memory, a part of it. Returns false at
    // the end. A batch may have no rows, and lasts until the next call.
    bool next_batch() {
        return pg::guard([&] { return fill(); });
    }
    std::size_t rows() const { return rows_; }
    Row row(std::size_t i) const {
        return {std::span(values_).subspan(i * width_, width_), ids_[i]};
    }

private:
    void prepare(const TableScan& scan, std::byte* shared);
    bool next_page();
    bool fill();
    std::uint64_t id_of_tuple();

    pg::OpenRelation table_;
    pg::Scratch memory_;
    const TableScan& scan_;
    std::size_t width_;
    HeapScanDesc heap_ = nullptr;
    TupleTableSlot* slot_ = nullptr;
    HeapTupleData tuple_{};
    std::int64_t next_ = 0;  // of the page's visible tuples
    std::int64_t visible_ = 0;
    bool has_roots_ = false;
    std::array<OffsetNumber, MaxHeapTuplesPerPage> roots_{};

    ExprContext* context_ = nullptr;
    ExprState* filter_ = nullptr;
    ProjectionInfo* projection_ = nullptr;  // null if every target is a plain column
    std::vector<int> positions_;  // of the targets, in the table's row or the projection's
    int last_column_ = 0;
    std::size_t wanted_bytes_ = 64;  // about how much of a tuple will be read

    std::size_t rows_ = 0;
    std::vector<pg::Value> values_;
    std::array<std::uint64_t, MaxHeapTuplesPerPage> ids_{};
};

}  // namespace quarry::source
