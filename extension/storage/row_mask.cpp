#include "extension/storage/row_mask.h"

namespace quarry::index {
namespace {

RowMask mask_of(const Entries& entries, pg::HeapFetcher& heap, Snapshot snapshot, bool trust_map) {
    RowMask mask{entries.segment.version};
    BlockNumber block = InvalidBlockNumber;
    bool all_visible = false;
    for (const auto& [slot, entry] : entries.filled) {
        if (const BlockNumber next = ItemPointerGetBlockNumberNoCheck(&entry.tid); next != block) {
            pg::check_interrupts();
            block = next;
            all_visible = trust_map && heap.all_visible(entry.tid);
        }
        if (!all_visible && !heap.fetch(entry.tid, snapshot)) continue;
        if (entries.segment.holds_nulls != 0) {
            ++mask.nulls;
        } else {
            protocol::flip_mark(mask.slots, slot);
        }
    }
    return mask;
}

}  // namespace

// The map's word is good only if VACUUM had not taken the entry by the time the map was read. The
// heap's is good in any case: a row that has since taken the entry's TID is too new to be seen.
RowMask visible_rows(Reader& index, std::uint32_t segment, pg::HeapFetcher& heap,
                     Snapshot snapshot) {
    const Entries entries = index.entries(segment);
    const RowMask mask = mask_of(entries, heap, snapshot, true);
    if (PageReader(index.relation()).seal(entries.block).emptied_at ==
        entries.segment.seal.emptied_at)
        return mask;
    return mask_of(entries, heap, snapshot, false);
}

}  // namespace quarry::index
