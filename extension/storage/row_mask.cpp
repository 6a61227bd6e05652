#include "extension/storage/row_mask.h"

namespace quarry::index {
namespace {

RowMask mask_of(const Reader& index, std::span<const Entry> entries, pg::HeapFetcher& heap,
                Snapshot snapshot, bool trust_map) {
    RowMask mask;
    BlockNumber block = InvalidBlockNumber;
    bool all_visible = false;
    for (std::uint32_t slot = 0; slot < entries.size(); ++slot) {
        const Entry& entry = entries[slot];
        if (entry.state == SlotState::empty || entry.stamp > index.meta().version) continue;
        if (const BlockNumber next = ItemPointerGetBlockNumberNoCheck(&entry.tid); next != block) {
            pg::check_interrupts();
            block = next;
            all_visible = trust_map && heap.all_visible(entry.tid);
        }
        if (!all_visible && !heap.fetch(entry.tid, snapshot)) continue;
        if (entry.state == SlotState::null) {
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
    const Segment before = index.segment(segment);
    if (before.list == kCentroids) return {};
    const std::vector<Entry> entries =
        PageReader(index.relation()).entries(before, 0, before.slots);
    const RowMask mask = mask_of(index, entries, heap, snapshot, true);
    if (index.segment(segment).emptied_at == before.emptied_at) return mask;
    return mask_of(index, entries, heap, snapshot, false);
}

}  // namespace quarry::index
