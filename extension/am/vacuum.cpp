// VACUUM. It reads only entry pages, about a fiftieth of an index of 300 dimensions.
#include <algorithm>

#include "extension/am/method.h"
#include "extension/approximate/training.h"
#include "extension/pg/heap.h"
#include "extension/storage/reader.h"
#include "extension/storage/segment_writer.h"
#include "extension/storage/truncation.h"

extern "C" {
#include <access/xlog.h>
#include <commands/vacuum.h>
#include <postmaster/autovacuum.h>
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

// Empties the slots whose entries pass a test, and returns how many those were. Segments and slots
// that are filled meanwhile hold only rows that the caller does not know.
template <typename Test>
double empty_slots(Relation index, BufferAccessStrategy strategy, const Test& is_dead) {
    const Reader reader(index);
    double emptied = 0;
    for (std::uint32_t number = 0; number < reader.meta().segments; ++number) {
        pause_for_vacuum_cost();
        Entries entries = reader.entries(number, strategy);
        std::vector<SegmentWriter::Slot> dead;
        for (auto& [slot, entry] : entries.filled) {
            if (is_dead(entries.segment, entry)) dead.push_back({slot, entry.stamp});
        }
        if (dead.empty()) continue;
        const SegmentLock lock(index, number);
        SegmentWriter(index, number).empty(dead);
        emptied += static_cast<double>(dead.size());
    }
    return emptied;
}

// An index that has no vector left forgets their length, its quantizer and its lists, and takes a
// new id so that no cache mixes the old with the new.
Meta forget_if_empty(Relation index) {
    if (const Meta meta = PageReader(index).meta(); meta.rows != 0 || meta.dimensions == 0)
        return meta;
    Change change(index);
    Meta& meta = change.meta();
    if (meta.rows == 0) {
        meta.dimensions = meta.has_quantizer = meta.lists = 0;
        meta.trained_rows = meta.changed_rows = 0;
        meta.build_id = random_id();
    }
    const Meta after = meta;
    change.commit();
    return after;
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
        if (abandon_if_outdated(info->index)) return result;
        result = or_new(result);
        result->tuples_removed +=
            empty_slots(info->index, info->strategy, [&](const Segment& /*segment*/, Entry& entry) {
                return pg::call(is_dead, &entry.tid, state);
            });
        return result;
    });
}

bool has_vector(Relation table, Relation index, Snapshot snapshot) {
    pg::HeapFetcher heap(table);
    const Reader reader(index);
    for (std::uint32_t number = 0; number < reader.meta().segments; ++number) {
        const Entries entries = reader.entries(number);
        const auto is_seen = [&](const Entries::Filled& own) {
            return heap.fetch(own.entry.tid, snapshot);
        };
        if (entries.segment.holds_nulls == 0 && std::ranges::any_of(entries.filled, is_seen))
            return true;
    }
    return false;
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
    empty_slots(index, nullptr, [&](const Segment& segment, const Entry& entry) {
        return segment.holds_nulls == 0 && !heap.fetch(entry.tid, &needed);
    });
    forget_if_empty(index);
}

// Autovacuum analyzes a growing table more often than it vacuums it.
IndexBulkDeleteResult* vacuum_cleanup(IndexVacuumInfo* info, IndexBulkDeleteResult* result) {
#if PG_VERSION_NUM >= 170000
    const bool is_automatic = AmAutoVacuumWorkerProcess();
#else
    const bool is_automatic = IsAutoVacuumWorkerProcess();
#endif
    if (info->analyze_only && !is_automatic) return result;
    return pg::entry([&] {
        if (is_outdated(info->index)) return result;
        const Meta meta = forget_if_empty(info->index);
        approximate::train_if_due(info->index, meta, approximate::Occasion::vacuum);
        if (info->analyze_only) return result;
        truncate_at_commit(info->index);
        result = or_new(result);
        result->num_pages = pg::call(RelationGetNumberOfBlocksInFork, info->index, MAIN_FORKNUM);
        result->num_index_tuples = static_cast<double>(meta.rows + meta.nulls);
        return result;
    });
}

}  // namespace quarry::index
