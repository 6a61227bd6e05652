// INSERT and UPDATE. A row's data is written first, where no reader looks, and one WAL record then
// publishes its entry. A crash in between leaves nothing to clean up.
#include <algorithm>
#include <optional>

#include "extension/am/method.h"
#include "extension/pg/memory.h"
#include "extension/search/signatures.h"
#include "extension/storage/pages.h"
#include "extension/storage/tuple.h"

extern "C" {
#include <storage/predicate.h>
#include <utils/snapmgr.h>
}

namespace quarry::index {
namespace {

struct Slot {
    SegmentRef ref;
    Segment segment;
    std::uint32_t number;
    std::uint32_t offset;
    std::uint32_t space;

    bool at_end() const { return number == segment.slots; }
};

// Under the WriteLock, so what it has read stays true.
class Inserter {
public:
    Inserter(Relation index, const Tuple& tuple)
        : index_(index), tuple_(tuple), pages_(index), meta_(pages_.meta()) {}

    std::uint32_t dimensions() const { return meta_.dimensions; }

    void insert() {
        std::optional<Slot> slot = emptied_slot();
        write(slot ? *slot : slot_at_end());
    }

private:
    // The cursor only moves on until VACUUM sends it back, so the search costs O(1) per insert on
    // average. A row gives up after one page of slots that are too small for it, and leaves the
    // rest to smaller rows. The slots of a list are not used again, since a new row has none.
    std::optional<Slot> emptied_slot() {
        for (bool misfit = false; !misfit && meta_.reuse.number < meta_.segments;) {
            const Segment segment = pages_.segment(meta_.reuse);
            const bool has_empty = segment.rows + segment.nulls < segment.slots;
            const bool listed = meta_.lists != 0 && segment.list != kNoList;
            if (!has_empty || listed || meta_.reuse_slot >= segment.slots ||
                !tile_has_room(segment, tuple_)) {
                const bool last = meta_.reuse.number + 1 == meta_.segments;
                meta_.reuse = last ? kNoSegment : pages_.next(meta_.reuse);
                meta_.reuse_slot = 0;
                continue;
            }
            const std::uint32_t end =
                std::min(segment.slots, round_up(meta_.reuse_slot + 1, kEntriesPerPage));
            for (const Entry& entry : pages_.entries(segment, meta_.reuse_slot, end)) {
                const std::uint32_t number = meta_.reuse_slot++;
                if (entry.state != SlotState::empty) continue;
                if (entry.space >= tuple_.space()) {
                    return Slot{meta_.reuse, segment, number, entry.offset, entry.space};
                }
                misfit = true;
            }
        }
        return std::nullopt;
    }

    Slot slot_at_end() {
        SegmentRef ref{meta_.segments - 1, meta_.last_directory};
        Segment segment = meta_.segments > 0 ? pages_.segment(ref) : Segment{};
        if (!can_append(segment, tuple_)) start_segment(ref, segment);
        return {ref, segment, segment.slots, segment.data_bytes, tuple_.space()};
    }

    // Closes the last segment where its data ends, and replaces it by a new one there.
    void start_segment(SegmentRef& ref, Segment& segment) {
        Change change(index_);
        BlockNumber block = kFirstDirectoryBlock + 1;
        if (meta_.segments > 0) {
            segment.data_limit = segment.data_bytes;
            change.put(place_of(ref), PageKind::directory, segment);
            block = end_of(segment);
            if (meta_.segments % kSegmentsPerPage == 0) {
                tail_of(change.page(ref.directory, PageKind::directory)).next_directory = block;
                change.page(block, PageKind::directory, true);
                meta_.last_directory = block++;
            }
        }
        // Capacities grow fourfold, so that a small index is small and a large one has full tiles.
        const auto length = tuple_.value.empty() ? meta_.dimensions : tuple_.dimensions();
        const std::uint64_t wanted =
            round_up<std::uint64_t>(3 * (meta_.rows + meta_.nulls) + 1, kBlockRows);
        ref = {meta_.segments++, meta_.last_directory};
        segment = {};
        segment.first_block = block;
        segment.capacity =
            static_cast<std::uint32_t>(std::min<std::uint64_t>(wanted, tile_rows(length)));
        segment.data_limit = tuple_.segment_bytes();
        change.publish(meta_, ref, segment);
    }

    void write(Slot slot) {
        std::string data;
        tuple_.append_to(data);
        // The padding too, so that every page below data_bytes has been started.
        data.resize(tuple_.space());

        Change change(index_);
        for (std::size_t done = 0; done < data.size();) {
            if (change.pages() == Change::kMaxPages) {
                change.commit();
                pg::check_interrupts();
            }
            const Place place = place_of_data(slot.segment, slot.offset + done);
            const std::size_t count = std::min(data.size() - done, kContentBytes - place.offset);
            put_content(
                change.page(place.block, PageKind::data, slot.at_end() && place.offset == 0),
                place.offset, std::as_bytes(std::span(data).subspan(done, count)));
            done += count;
        }

        // Publishing takes three pages of the record: the entry's, the directory's and the first.
        if (change.pages() + 3 > Change::kMaxPages) change.commit();
        const Place place = place_of_entry(slot.segment, slot.number);
        change.put(place, PageKind::entries,
                   tuple_.entry(slot.offset, slot.space, meta_.version + 1),
                   slot.at_end() && place.offset == 0);
        if (slot.at_end()) {
            ++slot.segment.slots;
            slot.segment.data_bytes += slot.space;
        }
        count(tuple_, meta_, slot.segment);
        change.publish(meta_, slot.ref, slot.segment);
    }

    Relation index_;
    const Tuple& tuple_;
    PageReader pages_;
    Meta meta_;
};

// Before the lock is taken. A vector of the wrong length is refused under it.
void add_signature(Relation index, Tuple& tuple) {
    const Meta meta = PageReader(index).meta();
    if (meta.bits == 0) return;
    const auto words =
        approximate::signatures(tuple.value, {meta.seed, meta.bits, tuple.dimensions()});
    tuple.add_signature(std::as_bytes(std::span(words)));
}

// Returns the index's dimensions if the tuple's differ.
std::optional<std::uint32_t> try_insert(Relation index, const Tuple& tuple) {
    const WriteLock lock(index);
    Inserter inserter(index, tuple);
    const std::uint32_t dimensions = inserter.dimensions();
    if (dimensions != 0 && !tuple.value.empty() && tuple.value.size() != dimensions) {
        return dimensions;
    }
    inserter.insert();
    return std::nullopt;
}

// Looking at rows takes other locks, which is not allowed under a page lock.
void insert_new_length(const TupleSource& source, const Tuple& tuple) {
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
        const pg::Scratch memory;
        const pg::Scratch::Use use(memory);
        const TupleSource source{table, index, *tid, values, nulls};
        Tuple tuple = make_tuple(source);
        if (!tuple.ragged && !tuple.value.empty()) add_signature(index, tuple);
        if (try_insert(index, tuple)) insert_new_length(source, tuple);
        // PostgreSQL has looked for SERIALIZABLE readers before this call. One that has come since
        // has read the index without this row, and is found only now.
        pg::call(CheckForSerializableConflictIn, index, nullptr, InvalidBlockNumber);
        return false;
    });
}

}  // namespace quarry::index
