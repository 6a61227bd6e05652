#include "extension/storage/segment_writer.h"

namespace quarry::index {
namespace {

using protocol::flip_mark;
using protocol::is_marked;

// A lane takes a segment only if this share of it is free. Inserts then go to few segments at a
// time, which keeps the cache's patches few.
constexpr std::uint32_t kMinFreeShare = 16;

// The entries are searched for gaps no more often than once in so many inserts.
constexpr std::uint64_t kInsertsPerGapSearch = 32;

}  // namespace

void put_summary(Change& change, std::uint32_t segment, const Summary& summary) {
    change.write(change.meta().directory, PageKind::directory, segment * sizeof summary,
                 bytes_of(summary));
}

Summary summary_of(const Segment& segment, BlockNumber block) {
    const std::uint32_t limit = segment.heap_limit();
    const std::uint32_t free_bytes = limit - std::min(limit, segment.heap_used);
    const bool is_open =
        segment.capacity() - segment.filled >= segment.capacity() / kMinFreeShare &&
        free_bytes >= limit / kMinFreeShare;
    const std::uint32_t room = segment.filled == 0 ? UINT32_MAX : is_open ? free_bytes + 1 : 0;
    return {segment.version, block, segment.rows(), segment.filled - segment.rows(), room};
}

// Its versions start at the index's, and so above those of any segment that had its number before.
void start_segment(Change& change, std::uint32_t number) {
    Meta& meta = change.meta();
    meta.segments = std::max(meta.segments, number + 1);
    change.reserve(meta.directory, meta.segments * sizeof(Summary));
    Segment segment{};
    segment.version = segment.seal.emptied_at = meta.version + 1;
    const Summary summary = summary_of(segment, meta.blocks++);
    put_summary(change, number, summary);
    change.put({summary.block, 0}, PageKind::segment, bytes_of(segment), true);
    change.log({0, segment.version, number, 0, LogRecord::kNoSlot, 0});
}

SegmentWriter::SegmentWriter(Relation index, std::uint32_t number)
    : index_(index),
      number_(number),
      meta_(PageReader(index).meta()),
      summary_(PageReader(index).summary(meta_, number)),
      segment_(PageReader(index).segment(summary_.block)) {}

// Returns whether the segment is for such tuples, as an empty one is for any.
bool SegmentWriter::take_shape(const Tuple& tuple) {
    const bool null = tuple.value.empty();
    if (segment_.filled > 0)
        return (segment_.holds_nulls != 0) == null && segment_.dimensions == tuple.dimensions();
    segment_.holds_nulls = null ? 1 : 0;
    segment_.dimensions = tuple.dimensions();
    segment_.has_codes = tuple.code.empty() ? 0 : 1;
    segment_.slots = segment_.heap_end = segment_.gap_count = 0;
    return true;
}

void SegmentWriter::find_gaps() {
    std::vector<Segment::Gap> used;
    for (std::uint32_t slot = 0; const Entry& entry : entries()) {
        if (is_marked(segment_.occupied, slot++) && entry.heap_bytes > 0)
            used.push_back({entry.offset, entry.heap_bytes});
    }
    std::ranges::sort(used, {}, &Segment::Gap::offset);
    std::vector<Segment::Gap> gaps;
    std::uint64_t end = 0;
    for (const auto [offset, bytes] : used) {
        if (offset < end || std::uint64_t{offset} + bytes > segment_.heap_end)
            throw damaged(index_, concat("the entries of segment ", number_, " are inconsistent"));
        if (offset > end)
            gaps.push_back(
                {static_cast<std::uint32_t>(end), static_cast<std::uint32_t>(offset - end)});
        end = offset + bytes;
    }
    std::ranges::stable_sort(gaps, std::greater(), &Segment::Gap::bytes);
    gaps.resize(std::min(gaps.size(), segment_.gaps.size()));
    std::ranges::copy(gaps, segment_.gaps.begin());
    segment_.gap_count = static_cast<std::uint32_t>(gaps.size());
    segment_.heap_end = static_cast<std::uint32_t>(end);
    segment_.gaps_at = segment_.version;
}

// From the smallest gap that is large enough, or else at the end.
std::optional<std::uint32_t> SegmentWriter::allocate(std::uint32_t bytes) {
    if (bytes == 0) return 0;
    const auto best_gap = [&] {
        Segment::Gap* best = nullptr;
        for (Segment::Gap& gap : std::span(segment_.gaps).first(segment_.gap_count)) {
            if (gap.bytes >= bytes && (best == nullptr || gap.bytes < best->bytes)) best = &gap;
        }
        return best;
    };
    Segment::Gap* gap = best_gap();
    if (gap == nullptr && segment_.heap_end - segment_.heap_used >= bytes &&
        (segment_.seal.emptied_at > segment_.gaps_at ||
         segment_.version >= segment_.gaps_at + kInsertsPerGapSearch)) {
        find_gaps();
        gap = best_gap();
    }
    if (gap == nullptr) {
        if (segment_.filled > 0 && std::uint64_t{segment_.heap_end} + bytes > segment_.heap_limit())
            return std::nullopt;
        return std::exchange(segment_.heap_end, segment_.heap_end + bytes);
    }
    if (std::uint64_t{gap->offset} + gap->bytes > segment_.heap_end)
        throw damaged(index_, concat("the gaps of segment ", number_, " are inconsistent"));
    gap->bytes -= bytes;
    return std::exchange(gap->offset, gap->offset + bytes);
}

// The stored header takes only the new extents, in the record that gives them out.
void SegmentWriter::reserve(std::uint32_t slot) {
    Change change(index_);
    const auto grow = [&](Stream& stream, std::size_t bytes, std::size_t most) {
        if (pages_for(bytes) <= stream.blocks()) return;
        change.reserve(stream, bytes, most);
        const auto at =
            static_cast<std::size_t>(bytes_of(stream).data() - bytes_of(segment_).data());
        change.put({summary_.block, at}, PageKind::segment, bytes_of(stream));
    };
    const auto grow_array = [&](Stream& stream, std::size_t each) {
        grow(stream, (slot + 1) * each, segment_.capacity() * each);
    };
    grow_array(segment_.entries, sizeof(Entry));
    grow_array(segment_.values, value_bytes(meta_.type, segment_.dimensions));
    if (segment_.has_codes != 0) grow_array(segment_.codes, code_bytes(segment_.dimensions));
    grow(segment_.heap, segment_.heap_end, segment_.heap_limit());
    change.commit();
}

// So that no lane takes this segment for such a row again, until VACUUM has made room.
void SegmentWriter::refuse(const Tuple& tuple) {
    const std::uint32_t room = std::min(summary_.room, tuple.heap_bytes());
    if (room == summary_.room) return;
    summary_.room = room;
    Change change(index_);
    put_summary(change, number_, summary_);
    change.commit();
}

SegmentWriter::Outcome SegmentWriter::insert(const Tuple& tuple) {
    if (!take_shape(tuple)) return Outcome::no_room;
    if (segment_.has_codes != 0 && tuple.code.empty())
        throw damaged(index_, "it has codes and no quantizer");
    const std::optional<std::uint32_t> offset =
        segment_.filled < segment_.capacity() ? allocate(tuple.heap_bytes()) : std::nullopt;
    if (!offset) {
        refuse(tuple);
        return Outcome::no_room;
    }
    const auto* word =
        std::ranges::find_if(segment_.occupied, [](std::uint64_t own) { return ~own != 0; });
    const auto slot = static_cast<std::uint32_t>(64 * (word - segment_.occupied.begin()) +
                                                 std::countr_one(*word));
    reserve(slot);

    Change change(index_);
    const Entry entry = tuple.entry(*offset, segment_.version + 1);
    change.write(segment_.entries, PageKind::entries, slot * sizeof entry, bytes_of(entry));
    if (segment_.has_codes != 0)
        change.write(segment_.codes, PageKind::codes, slot * tuple.code.size(),
                     std::as_bytes(std::span(tuple.code)));
    std::string values;
    std::string heap;
    tuple.append_to(meta_.type, values, heap);
    change.write(segment_.values, PageKind::values, slot * values.size(),
                 std::as_bytes(std::span(values)));
    change.write(segment_.heap, PageKind::heap, *offset, std::as_bytes(std::span(heap)));
    change.commit();

    Meta& meta = change.meta();
    if (meta.build_id != meta_.build_id ||
        (!tuple.value.empty() && meta.dimensions != 0 && meta.dimensions != tuple.dimensions()))
        return Outcome::index_changed;
    count(tuple, meta);
    meta_ = meta;
    occupy(segment_, slot, tuple);
    segment_.filled_at = entry.stamp;
    publish(change, tuple.value.empty() ? LogRecord::kNoSlot : slot);
    return Outcome::inserted;
}

void SegmentWriter::empty(std::span<const Slot> slots) {
    const std::vector<Entry> now = entries();
    Change change(index_);
    Meta& meta = change.meta();
    for (const auto [slot, stamp] : slots) {
        if (!is_marked(segment_.occupied, slot) || now[slot].stamp != stamp) continue;
        const Entry& entry = now[slot];
        flip_mark(segment_.occupied, slot);
        --segment_.filled;
        segment_.heap_used -= entry.heap_bytes;
        --(segment_.holds_nulls != 0 ? meta.nulls : meta.rows);
        meta.changed_rows += segment_.holds_nulls != 0 ? 0 : 1;
        meta.ragged_bytes -= entry.tensor_bytes();
        if (is_oversized(entry.tensor_bytes())) --meta.oversized;
    }
    meta.emptied_at = meta.version + 1;
    meta.lanes.fill(kNoSegment);  // so that inserts fill the lowest segments first
    segment_.seal.emptied_at = segment_.version + 1;
    segment_.gap_count = 0;
    publish(change, LogRecord::kNoSlot);
}

void SegmentWriter::publish(Change& change, std::uint32_t slot) {
    ++segment_.version;
    summary_ = summary_of(segment_, summary_.block);
    change.log({0, segment_.version, number_, segment_.rows(), slot, 0});
    put_summary(change, number_, summary_);
    change.put({summary_.block, 0}, PageKind::segment, bytes_of(segment_));
    change.commit();
}

void SegmentWriter::store_header() {
    Change change(index_);
    change.put({summary_.block, 0}, PageKind::segment, bytes_of(segment_));
    change.commit();
}

// While the entries are written they are of no model.
void SegmentWriter::label(std::uint64_t model, std::span<const Slot> slots,
                          std::span<const approximate::Labels> labels) {
    std::vector<Entry> all = entries();
    for (Entry& entry : all) entry.labels = {};
    for (std::size_t i = 0; i < slots.size(); ++i) {
        if (slots[i].number < all.size() && all[slots[i].number].stamp == slots[i].stamp)
            all[slots[i].number].labels = labels[i];
    }
    if (std::exchange(segment_.seal.labelled_by, 0) != 0) store_header();
    Change change(index_);
    change.write(segment_.entries, PageKind::entries, 0, std::as_bytes(std::span(all)));
    change.commit();
    segment_.seal.labelled_by = model;
    store_header();
}

}  // namespace quarry::index
