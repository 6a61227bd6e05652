// INSERT and UPDATE. Each of several lanes holds a segment, and a row goes to the first lane that
// no other writer is in.
#include <algorithm>
#include <optional>

#include "extension/am/method.h"
#include "extension/approximate/training.h"
#include "extension/pg/memory.h"
#include "extension/storage/reader.h"
#include "extension/storage/segment_writer.h"

extern "C" {
#include <storage/predicate.h>
#include <utils/snapmgr.h>
}

namespace quarry::index {
namespace {

// Gives a lane the lowest segment that has room for the tuple, or else a new one, unless another
// writer has changed the lanes since `meta` was read.
void advance_lane(Relation index, const Meta& meta, std::size_t lane, const Tuple& tuple) {
    const std::vector<Summary> directory = PageReader(index).directory(meta);
    std::uint32_t number = 0;
    for (; number < directory.size(); ++number) {
        const Summary& summary = directory[number];
        if (summary.room > tuple.heap_bytes() &&
            (tuple.value.empty() ? summary.rows : summary.nulls) == 0 &&
            std::ranges::count(meta.lanes, number) == 0)
            break;
    }
    Change change(index);
    Meta& now = change.meta();
    if (now.lanes != meta.lanes || now.segments != meta.segments) return;
    // It may have been started, filled and left by its lane meanwhile.
    if (number == directory.size() ||
        (!directory[number].has_pages() && !PageReader(index).summary(now, number).has_pages()))
        start_segment(change, number);
    now.lanes.at(lane) = number;
    change.commit();
}

// Returns the first page as it then is, or nothing if the insert must start again.
std::optional<Meta> insert_in_lane(Relation index, const Meta& meta, const Tuple& tuple) {
    const std::size_t lanes = tuple.value.empty() ? 1 : kLanes;
    for (std::size_t turn = 0;; ++turn) {
        const bool waits = turn == lanes;
        const std::size_t lane = tuple.value.empty() ? kLanes : waits ? MyProcPid % kLanes : turn;
        if (const std::uint32_t number = meta.lanes.at(lane); number != kNoSegment) {
            const SegmentLock lock(index, number, waits ? Wait::yes : Wait::no);
            if (!lock.held()) continue;
            SegmentWriter writer(index, number);
            if (writer.meta().build_id != meta.build_id) return std::nullopt;
            const SegmentWriter::Outcome outcome = writer.insert(tuple);
            if (outcome == SegmentWriter::Outcome::inserted) return writer.meta();
            if (outcome == SegmentWriter::Outcome::index_changed) return std::nullopt;
        }
        advance_lane(index, meta, lane, tuple);
        return std::nullopt;
    }
}

// Returns the index's dimensions if the tuple's differ.
std::optional<std::uint32_t> try_insert(Relation index, Tuple& tuple) {
    while (true) {
        pg::check_interrupts();
        const Meta meta = PageReader(index).meta();
        if (meta.dimensions != 0 && !tuple.value.empty() && tuple.value.size() != meta.dimensions)
            return meta.dimensions;
        tuple.code.clear();
        if (const auto quantizer = tuple.value.empty() ? nullptr : quantizer_of(index, meta))
            tuple.encode(*quantizer);
        if (const std::optional<Meta> after = insert_in_lane(index, meta, tuple)) {
            approximate::train_if_due(index, *after, approximate::Occasion::insert);
            return std::nullopt;
        }
    }
}

void insert_new_length(const TupleSource& source, Tuple& tuple) {
    verify_dimensions(source.index);
    forget_dead_vectors(source.table, source.index);
    const std::optional<std::uint32_t> dimensions = try_insert(source.index, tuple);
    if (!dimensions) return;
    SnapshotData undeleted{};
    InitDirtySnapshot(undeleted);
    if (has_vector(source.table, source.index, &undeleted))
        throw_wrong_length(source, tuple.value.size(), *dimensions);
    throw_wrong_length(
        source, tuple.value.size(), *dimensions,
        "The rows of that length are deleted, but an open transaction may still need "
        "them. Empty the table with TRUNCATE, or try again after it has ended.");
}

}  // namespace

bool insert(Relation index, Datum* values, bool* nulls, ItemPointer tid, Relation table,
            IndexUniqueCheck /*unique*/, bool /*unchanged*/, IndexInfo* /*info*/) {
    return pg::entry([&] {
        if (abandon_if_outdated(index)) return false;
        const pg::Scratch memory;
        const pg::Scratch::Use use(memory);
        const TupleSource source{table, index, *tid, values, nulls};
        Tuple tuple = make_tuple(source);
        if (try_insert(index, tuple)) insert_new_length(source, tuple);
        // PostgreSQL has looked for SERIALIZABLE readers before this call. One that has come since
        // has read the index without this row, and is found only now.
        pg::call(CheckForSerializableConflictIn, index, nullptr, InvalidBlockNumber);
        return false;
    });
}

}  // namespace quarry::index
