// VACUUM. It reads only entry pages, about a fortieth of an index of 300 dimensions.
#include <algorithm>

#include "extension/index/method.h"
#include "extension/index/pages.h"

extern "C" {
#include <commands/vacuum.h>
}

namespace quarry::index {
namespace {

void pause_for_vacuum_cost() {
#if PG_VERSION_NUM >= 180000
    pg::call(vacuum_delay_point, false);
#else
    pg::call(vacuum_delay_point);
#endif
}

struct DeadSlot {
    std::uint32_t number;
    Entry entry;
};

// Only VACUUM empties slots, so these still hold the entries that it read without the lock.
void empty_slots(Relation index, const SegmentRef& ref, std::span<DeadSlot> slots) {
    const WriteLock lock(index);
    PageReader pages(index);
    Meta meta = pages.meta();
    Segment segment = pages.segment(ref);
    meta.emptied_at = segment.emptied_at = meta.version + 1;

    Change change(index);
    for (auto& [number, entry] : slots) {
        const bool null = entry.state == SlotState::null;
        --(null ? meta.nulls : meta.rows);
        --(null ? segment.nulls : segment.rows);
        if (meta.lists != 0 && segment.list != kNoList) --meta.listed_rows;
        if (meta.ragged()) meta.ragged_bytes -= entry.value_bytes;
        if (is_outsize(entry.value_bytes)) --meta.outsize;
        entry.state = SlotState::empty;
        entry.stamp = meta.emptied_at;
        change.put(place_of_entry(segment, number), PageKind::entries, entry);
    }
    change.publish(meta, ref, segment);
}

// Sends inserts back to the first emptied slot. An index that has no vector left forgets their
// length and its lists, and takes a new id so that no cache mixes the old with the new.
Meta reopen(Relation index) {
    const WriteLock lock(index);
    Meta meta = PageReader(index).meta();
    const bool rewind = meta.emptied_at != 0 && (meta.reuse.number != 0 || meta.reuse_slot != 0);
    const bool forget = meta.rows == 0 && meta.dimensions != 0;
    if (!rewind && !forget) return meta;
    meta.reuse = kFirstSegment;
    meta.reuse_slot = 0;
    if (forget) {
        meta.dimensions = 0;
        meta.lists = 0;
        meta.build_id = new_build_id();
    }
    Change change(index);
    change.put({kMetaBlock, 0}, PageKind::meta, meta);
    change.commit();
    return meta;
}

IndexBulkDeleteResult* or_new(IndexBulkDeleteResult* result) {
    return result != nullptr ? result
                             : static_cast<IndexBulkDeleteResult*>(
                                   pg::call(palloc0, sizeof(IndexBulkDeleteResult)));
}

}  // namespace

// Segments and slots that are added meanwhile hold only rows that this VACUUM does not know.
IndexBulkDeleteResult* bulk_delete(IndexVacuumInfo* info, IndexBulkDeleteResult* result,
                                   IndexBulkDeleteCallback is_dead, void* state) {
    return pg::entry([&] {
        result = or_new(result);
        PageReader pages(info->index, info->strategy);
        const std::uint32_t segments = pages.meta().segments;
        for (SegmentRef ref = kFirstSegment; ref.number < segments; ref = pages.next(ref)) {
            const Segment segment = pages.segment(ref);
            if (segment.list == kCentroids) continue;
            for (std::uint32_t first = 0; first < segment.slots; first += kEntriesPerPage) {
                pause_for_vacuum_cost();
                std::vector<DeadSlot> dead;
                const std::uint32_t end = std::min(segment.slots, first + kEntriesPerPage);
                for (std::uint32_t number = first;
                     Entry & entry : pages.entries(segment, first, end)) {
                    if (entry.state != SlotState::empty && pg::call(is_dead, &entry.tid, state)) {
                        dead.push_back({number, entry});
                    }
                    ++number;
                }
                if (!dead.empty()) empty_slots(info->index, ref, dead);
                result->tuples_removed += static_cast<double>(dead.size());
            }
        }
        return result;
    });
}

IndexBulkDeleteResult* vacuum_cleanup(IndexVacuumInfo* info, IndexBulkDeleteResult* result) {
    if (info->analyze_only) return result;
    return pg::entry([&] {
        result = or_new(result);
        const Meta meta = reopen(info->index);
        result->num_pages = pg::call(RelationGetNumberOfBlocksInFork, info->index, MAIN_FORKNUM);
        result->num_index_tuples = static_cast<double>(meta.rows + meta.nulls);
        return result;
    });
}

}  // namespace quarry::index
