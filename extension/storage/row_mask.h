// Which entries of an index a snapshot sees. The engine decides nothing about rows, so a job that
// reads all of an index is told this, segment by segment.
#pragma once

#include "extension/pg/heap.h"
#include "extension/storage/reader.h"

namespace quarry::index {

struct RowMask {
    std::uint64_t version = 0;    // of the segment
    protocol::SlotMarks slots{};  // the visible rows that have a vector
    std::uint64_t nulls = 0;      // visible rows that have none
};

// `heap` is on the index's table. The mask holds for as long as the snapshot does.
RowMask visible_rows(Reader& index, std::uint32_t segment, pg::HeapFetcher& heap,
                     Snapshot snapshot);

}  // namespace quarry::index
