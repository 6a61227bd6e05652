#include "extension/storage/reader.h"

#include <sys/stat.h>

#include <algorithm>

#include "engine/protocol/descriptor.h"
#include "extension/pg/heap.h"
#include "extension/storage/catalog.h"
#include "kernels/approximate/signature.h"
#include "kernels/tensor/corpus.h"

namespace quarry::index {
namespace {

// This file is written when a database is created, also as a copy or under an OID used before.
std::uint64_t database_birth() {
    struct stat file {};
    if (stat(concat(DatabasePath, "/PG_VERSION").c_str(), &file) != 0) {
        throw os_error("stat the database");
    }
    return static_cast<std::uint64_t>(file.st_mtim.tv_sec * 1'000'000'000 + file.st_mtim.tv_nsec);
}

// Keeps the reading of a large index from flushing shared buffers, as a sequential scan does. A
// ring pins nothing, so the process keeps one for all its reads.
BufferAccessStrategy strategy_for(const Meta& meta) {
    const std::uint64_t pages =
        (meta.rows * meta.dimensions * sizeof(float) + meta.ragged_bytes) / BLCKSZ;
    if (pages <= static_cast<std::uint64_t>(NBuffers) / 4) return nullptr;
    static BufferAccessStrategyData* const ring = pg::guard([] {
        MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);
        BufferAccessStrategy made = GetAccessStrategy(BAS_BULKREAD);
        MemoryContextSwitchTo(outer);
        return made;
    });
    return ring;
}

}  // namespace

void require_reader(Relation index) {
    if (may_count_rows(index)) return;
    throw Error(sqlstate::insufficient_privilege,
                {.message = concat("permission denied for index ", pg::name_of(index)),
                 .hint = "It takes SELECT on the index's column and on those in its predicate, for "
                         "every row of the table."});
}

protocol::IndexKey Reader::key() const {
    static const std::uint64_t birth = database_birth();
    return {MyDatabaseId, index_->rd_rel->relfilenode, birth, meta_.build_id};
}

std::uint32_t Reader::mean_length() const {
    if (!meta_.ragged() || meta_.rows == 0) return meta_.dimensions;
    return static_cast<std::uint32_t>(meta_.ragged_bytes / sizeof(float) / meta_.rows);
}

SegmentRef Reader::ref_of(PageReader& pages, std::uint64_t segment) {
    while (directory_.size() <= segment / kSegmentsPerPage) {
        const auto last = static_cast<std::uint32_t>(directory_.size() * kSegmentsPerPage - 1);
        directory_.push_back(pages.next({last, directory_.back()}).directory);
    }
    return {static_cast<std::uint32_t>(segment), directory_[segment / kSegmentsPerPage]};
}

// No version is later than the metapage's, so all describe rows of its dimensions and its id.
std::vector<protocol::SegmentState> Reader::manifest() {
    PageReader pages(index_);
    std::vector<protocol::SegmentState> states;
    for (std::uint32_t i = 0; i < meta_.segments; ++i) {
        const Segment segment = pages.segment(ref_of(pages, i));
        states.push_back({std::min(segment.version, meta_.version), segment.rows, segment.list});
    }
    return states;
}

Segment Reader::segment(std::uint32_t number) {
    PageReader pages(index_);
    return pages.segment(ref_of(pages, number));
}

std::size_t Reader::length_of(const Entry& entry) const {
    if (meta_.ragged() ? entry.value_bytes % sizeof(std::uint64_t) != 0
                       : entry.value_bytes != meta_.dimensions * sizeof(float)) {
        throw damaged(index_, "a value has the wrong length");
    }
    if (entry.payload_bytes < approximate::words_for(meta_.bits) * sizeof(approximate::Word)) {
        throw damaged(index_, "a row lacks its signature");
    }
    return entry.value_bytes / sizeof(float);
}

void Reader::copy_row(PageReader& pages, const Segment& segment, const Entry& entry,
                      std::span<float> values) {
    pages.data(segment, entry.offset, std::as_writable_bytes(values));
    payload_.resize(entry.payload_bytes);
    pages.data(segment, entry.offset + entry.value_bytes,
               std::as_writable_bytes(std::span(payload_)));
}

// Only of a copy that is known not to be torn.
void Reader::check(std::span<const float> values) const {
    if (meta_.ragged() ? tensor::is_sound(values) : all_finite(values)) return;
    throw damaged(index_, meta_.ragged() ? "a tensor is malformed" : "a vector is not finite");
}

// A slot that changed after the version asked for counts as empty: its old row is dead to every
// snapshot, and its new one is newer than the snapshot of whoever asks for that version.
Reader::Changes Reader::copy_segment(PageReader& pages, const Segment& segment,
                                     const protocol::SegmentRequest& request, pg::TileSink& sink) {
    const std::vector<Entry> entries = pages.entries(segment, 0, segment.slots);
    Changes changes;
    std::vector<std::uint32_t> written;
    std::size_t values = 0;
    std::size_t payload_bytes = 0;
    for (std::uint32_t slot = 0; slot < segment.slots; ++slot) {
        const Entry& entry = entries[slot];
        if (entry.stamp <= request.since) continue;
        if (entry.state == SlotState::value && entry.stamp <= request.version &&
            !is_oversized(entry.value_bytes)) {
            written.push_back(slot);
            values += length_of(entry);
            payload_bytes += entry.payload_bytes;
        } else if (request.since != 0) {
            changes.emptied.push_back(slot);
        }
    }
    if (written.size() > tile_rows(meta_.dimensions) ||
        values * sizeof(float) + payload_bytes > kSegmentDataBytes) {
        throw damaged(index_, "a segment has too many rows");
    }

    const auto rows = static_cast<std::uint32_t>(written.size());
    const TileShape whole{meta_.dimensions, rows, rows, static_cast<std::uint32_t>(payload_bytes),
                          meta_.ragged() ? static_cast<std::uint32_t>(values) : 0};
    TileBuilder tile(sink.buffer(whole.bytes()), meta_.dimensions, rows, values);
    for (const std::uint32_t slot : written) {
        const std::span<float> place = tile.next_values(length_of(entries[slot]));
        copy_row(pages, segment, entries[slot], place);
        tile.add({pg::id_of(entries[slot].tid), slot, place, payload_});
    }
    changes.written = tile.shape();
    changes.written.list = segment.list;
    return changes;
}

// A slot that VACUUM empties during the copy may be filled again, and so be copied torn. VACUUM
// visits a segment once for each of its entry pages, so the repeats end.
Reader::Changes Reader::read_segment(const protocol::SegmentRequest& request, pg::TileSink& sink) {
    PageReader pages(index_, strategy_for(meta_));
    const SegmentRef ref = ref_of(pages, request.segment);
    while (true) {
        const Segment segment = pages.segment(ref);
        Changes changes = copy_segment(pages, segment, request, sink);
        if (pages.segment(ref).emptied_at != segment.emptied_at) continue;
        const TileView tile(changes.written, sink.buffer(changes.written.bytes()));
        if (!meta_.ragged()) check(tile.values());
        for (std::uint32_t i = 0; meta_.ragged() && i < tile.rows(); ++i) check(tile.values(i));
        return changes;
    }
}

std::optional<Row> Reader::read_row(const protocol::RowRequest& request) {
    PageReader pages(index_);
    const Segment segment = pages.segment(ref_of(pages, request.segment));
    const auto current = [&] {
        return pages.entries(segment, request.slot, request.slot + 1).front();
    };
    const Entry entry = current();
    if (entry.stamp > request.version || entry.state != SlotState::value) return std::nullopt;
    values_.resize(length_of(entry));
    copy_row(pages, segment, entry, values_);
    if (current().stamp != entry.stamp) return std::nullopt;
    check(values_);
    return Row{pg::id_of(entry.tid), request.slot, values_, payload_};
}

void Reader::read_all(pg::TileSink& sink) {
    for (std::uint32_t i = 0; i < meta_.segments; ++i) {
        if (segment(i).list == kCentroids) continue;
        sink.submit(read_segment({i, 0, meta_.version}, sink).written);
    }
}

// A row that VACUUM takes meanwhile was dead to every snapshot.
void Reader::read_oversized(const std::function<void(const Row&)>& receive) {
    for (std::uint32_t number = 0; meta_.oversized > 0 && number < meta_.segments; ++number) {
        const Segment found = segment(number);
        if (!is_oversized(found.data_bytes)) continue;
        const std::vector<Entry> entries = PageReader(index_).entries(found, 0, found.slots);
        for (std::uint32_t slot = 0; slot < found.slots; ++slot) {
            if (!is_oversized(entries[slot].value_bytes)) continue;
            if (const auto row = read_row({number, slot, meta_.version})) receive(*row);
        }
    }
}

std::vector<std::uint64_t> Reader::read_ids(std::uint32_t segment, bool only_nulls) {
    PageReader pages(index_);
    const Segment found = pages.segment(ref_of(pages, segment));
    std::vector<std::uint64_t> ids;
    if ((only_nulls && found.nulls == 0) || found.list == kCentroids) return ids;
    for (const Entry& entry : pages.entries(found, 0, found.slots)) {
        if (entry.state == SlotState::null || (entry.state == SlotState::value && !only_nulls)) {
            ids.push_back(pg::id_of(entry.tid));
        }
    }
    return ids;
}

}  // namespace quarry::index
