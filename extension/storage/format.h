// The pages of a quarry index. docs/index-format.md explains them, with the rules for changing
// them. Anything that changes what is written here needs a new format, and a reader for the old
// one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "extension/pg/server.h"
#include "kernels/approximate/calibration.h"
#include "kernels/core/tile.h"

extern "C" {
#include <storage/bufpage.h>
#include <storage/itemptr.h>
}

namespace quarry::index {

inline constexpr std::uint32_t kMagic = 0x59525251;  // "QRRY"
inline constexpr std::uint32_t kVectorFormat = 1;
inline constexpr std::uint32_t kTensorFormat = 2;
inline constexpr std::uint32_t kPgvectorFormat = 3;

inline constexpr BlockNumber kMetaBlock = 0;
inline constexpr BlockNumber kFirstDirectoryBlock = 1;

enum class PageKind : std::uint16_t { meta = 1, directory, entries, data };

// A page's special space.
struct PageTail {
    BlockNumber next_directory;
    PageKind kind;
    std::uint16_t page_id;  // lets tools that read raw pages tell access methods apart
};

inline constexpr std::uint16_t kPageId = 0xff71;
inline constexpr std::size_t kContentAt = MAXALIGN(SizeOfPageHeaderData);
inline constexpr std::size_t kContentBytes = BLCKSZ - kContentAt - sizeof(PageTail);

// A segment's place in the directory.
struct SegmentRef {
    std::uint32_t number;
    BlockNumber directory;
};

struct Meta {
    std::uint32_t magic;
    std::uint32_t format;
    std::uint64_t build_id;    // random; tells this index from others that had its file's number
    std::uint64_t version;     // raised by every WAL record that publishes a change
    std::uint64_t emptied_at;  // the version at which VACUUM last emptied a slot
    std::uint64_t rows;        // entries with a value
    std::uint64_t nulls;       // entries without
    std::uint32_t dimensions;  // 0 until there is a vector; kRagged for tensors
    std::uint32_t segments;
    BlockNumber last_directory;
    SegmentRef reuse;  // where the search for an empty slot goes on
    std::uint32_t reuse_slot;
    std::uint64_t ragged_bytes;  // of all tensors
    std::uint64_t oversized;     // rows that no tile takes
    // The least and greatest length of any vector but zero that
    // the index has ever had; kept for pgvector's types, whose scans need them.
    double shortest;
    double longest;

    // All zero for an exact index.
    approximate::Method method;
    std::uint32_t lists;  // 0 if the build had too few rows, or once all have gone
    std::uint64_t seed;
    std::uint64_t built_rows;   // that the build saw; with lists, those that it put in one
    std::uint64_t listed_rows;  // of those, the ones still there
    std::uint32_t bits;         // of the signature at the end of each extra
    std::uint32_t unused;

    bool ragged() const { return format == kTensorFormat; }
    // As it was built, which ALTER INDEX does not change.
    bool can_approximate() const { return lists != 0 || bits != 0; }
};

// The metapage of an approximate index also has a Calibration, which never changes.
inline constexpr std::size_t kCalibrationAt = 256;

inline constexpr std::uint32_t kMaxLists = 1U << 20;

// A run of adjacent blocks: entry pages for `capacity` slots, then the data.
struct Segment {
    std::uint64_t version;
    std::uint64_t emptied_at;
    BlockNumber first_block;
    std::uint32_t capacity;
    std::uint32_t slots;  // in use or emptied; the others have never been written
    std::uint32_t rows;
    std::uint32_t nulls;
    std::uint32_t data_bytes;  // in use or emptied
    std::uint32_t data_limit;  // what data_bytes may grow to
    std::uint32_t list;        // as in a tile. Only a build writes rows that have one.
};

enum class SlotState : std::uint16_t { empty, value, null };

// A slot owns `space` bytes of its segment's data for good. They hold its value, then its payload.
struct Entry {
    std::uint64_t stamp;  // the version at which it was last filled or emptied
    std::uint32_t offset;
    std::uint32_t space;
    std::uint32_t value_bytes;
    std::uint32_t payload_bytes;
    ItemPointerData tid;
    SlotState state;
};

static_assert(sizeof(PageTail) == 8 && sizeof(Meta) == 144 &&
              sizeof(approximate::Calibration) == 484 && sizeof(Segment) == 48 &&
              sizeof(Entry) == 32);

inline constexpr std::uint32_t kSegmentsPerPage = kContentBytes / sizeof(Segment);
inline constexpr std::uint32_t kEntriesPerPage = kContentBytes / sizeof(Entry);

// So that a segment's values, ids and payloads always fit one tile buffer.
inline constexpr std::uint32_t kSegmentDataBytes = 9 * kMiB;
static_assert(kSegmentDataBytes + 20 * kMaxTileRows + 8 <= kTileBufferBytes);

// A segment passes that only to hold one row that is larger, and then has no other slot.
inline constexpr std::uint32_t kMaxSlotBytes = 1024 * kMiB;

inline constexpr std::size_t kMaxStoredPayloadBytes =
    kMaxPayloadBytes + approximate::kMaxIndexBits / 8;

// Rounding lets a slot be used again by a row whose payload is a little longer.
constexpr std::uint32_t space_for(std::size_t value_bytes, std::size_t payload_bytes) {
    return static_cast<std::uint32_t>(value_bytes + round_up<std::size_t>(payload_bytes, 16));
}

struct Place {
    BlockNumber block;
    std::size_t offset;  // within the page's content
};

constexpr Place place_of(const SegmentRef& segment) {
    return {segment.directory, segment.number % kSegmentsPerPage * sizeof(Segment)};
}

constexpr Place place_of_entry(const Segment& segment, std::uint32_t slot) {
    return {segment.first_block + slot / kEntriesPerPage, slot % kEntriesPerPage * sizeof(Entry)};
}

constexpr Place place_of_data(const Segment& segment, std::size_t offset) {
    return {
        static_cast<BlockNumber>(segment.first_block + ceil_div(segment.capacity, kEntriesPerPage) +
                                 offset / kContentBytes),
        offset % kContentBytes};
}

// The first block after the data that a segment has now.
constexpr BlockNumber end_of(const Segment& segment) {
    return place_of_data(segment, segment.data_bytes + kContentBytes - 1).block;
}

}  // namespace quarry::index
