// VACUUM. It reads only entry pages, about a fortieth of an index of 300 dimensions.
#include <algorithm>

#include "extension/am/method.h"
#include "extension/pg/heap.h"
#include "extension/storage/pages.h"

extern "C" {
#include <access/xlog.h>
#include <commands/vacuum.h>
#include <storage/standby.h>
#include <utils/snapmgr.h>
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

struct FilledSlot {
    std::uint32_t number;
    Entry entry;
};

// The slots are on one page, and were read without the lock. An insert of a new length may have
// emptied some since, and filled them again.
void empty_slots(Relation index, const SegmentRef& ref, std::span<FilledSlot> slots) {
    const WriteLock lock(index);
    PageReader pages(index);
    Meta meta = pages.meta();
    Segment segment = pages.segment(ref);
    const std::uint32_t first = slots.front().number;
    const std::vector<Entry> now = pages.entries(segment, first, slots.back().number + 1);
    meta.emptied_at = segment.emptied_at = meta.version + 1;

    Change change(index);
    for (auto& [number, entry] : slots) {
        if (now[number - first].stamp != entry.stamp) continue;
        const bool null = entry.state == SlotState::null;
        --(null ? meta.nulls : meta.rows);
        --(null ? segment.nulls : segment.rows);
        if (meta.lists != 0 && segment.list != kNoList) --meta.listed_rows;
        if (meta.ragged()) meta.ragged_bytes -= entry.value_bytes;
        if (is_oversized(entry.value_bytes)) --meta.oversized;
        entry.state = SlotState::empty;
        entry.stamp = meta.emptied_at;
        change.put(place_of_entry(segment, number), PageKind::entries, entry);
    }
    change.publish(meta, ref, segment);
}

// Gives `visit` the filled slots of each entry page, until it returns false. Segments and slots
// that are added meanwhile hold only rows that the caller does not know.
template <typename Visit>
void for_entry_pages(Relation index, BufferAccessStrategy strategy, const Visit& visit) {
    PageReader pages(index, strategy);
    const std::uint32_t segments = pages.meta().segments;
    for (SegmentRef ref = kFirstSegment; ref.number < segments; ref = pages.next(ref)) {
        const Segment segment = pages.segment(ref);
        if (segment.list == kCentroids) continue;
        for (std::uint32_t first = 0; first < segment.slots; first += kEntriesPerPage) {
            std::vector<FilledSlot> slots;
            const std::uint32_t end = std::min(segment.slots, first + kEntriesPerPage);
            for (std::uint32_t number = first;
                 const Entry& entry : pages.entries(segment, first, end)) {
                if (entry.state != SlotState::empty) slots.push_back({number, entry});
                ++number;
            }
            if (!visit(ref, slots)) return;
        }
    }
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
        meta.build_id = random_id();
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

IndexBulkDeleteResult* bulk_delete(IndexVacuumInfo* info, IndexBulkDeleteResult* result,
                                   IndexBulkDeleteCallback is_dead, void* state) {
    return pg::entry([&] {
        result = or_new(result);
        for_entry_pages(info->index, info->strategy, [&](const SegmentRef& ref, auto& slots) {
            pause_for_vacuum_cost();
            std::erase_if(slots, [&](FilledSlot& slot) {
                return !pg::call(is_dead, &slot.entry.tid, state);
            });
            if (!slots.empty()) empty_slots(info->index, ref, slots);
            result->tuples_removed += static_cast<double>(slots.size());
            return true;
        });
        return result;
    });
}

bool has_vector(Relation table, Relation index, Snapshot snapshot) {
    pg::HeapFetcher heap(table);
    bool found = false;
    for_entry_pages(index, nullptr, [&](const SegmentRef& /*ref*/, const auto& slots) {
        found = std::ranges::any_of(slots, [&](const FilledSlot& slot) {
            return slot.entry.state == SlotState::value && heap.fetch(slot.entry.tid, snapshot);
        });
        return !found;
    });
    return found;
}

void forget_dead_vectors(Relation table, Relation index) {
    SnapshotData needed{};
    InitNonVacuumableSnapshot(needed, pg::call(GlobalVisTestFor, table));
    if (has_vector(table, index, &needed)) return;

    // The table has not been pruned, so nothing else tells a standby that its scans must end.
    if (XLogStandbyInfoActive() && RelationNeedsWAL(index)) {
        pg::call(LogAccessExclusiveLockPrepare);
        pg::call(LogAccessExclusiveLock, MyDatabaseId, RelationGetRelid(index));
    }
    pg::HeapFetcher heap(table);
    for_entry_pages(index, nullptr, [&](const SegmentRef& ref, auto& slots) {
        std::erase_if(slots, [&](const FilledSlot& slot) {
            return slot.entry.state == SlotState::null || heap.fetch(slot.entry.tid, &needed);
        });
        if (!slots.empty()) empty_slots(index, ref, slots);
        return true;
    });
    reopen(index);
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
