// The pages of a quarry index. docs/index-format.md explains them, with the rules for changing
// them. Anything that changes what is written here needs a new format, and an upgrade to it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "engine/protocol/messages.h"
#include "extension/pg/server.h"
#include "kernels/approximate/method.h"

extern "C" {
#include <storage/bufpage.h>
#include <storage/itemptr.h>
}

namespace quarry::index {

inline constexpr std::uint32_t kMagic = 0x59525251;  // "QRRY"
inline constexpr std::uint32_t kFormat = 4;
// What an index of an earlier format gets once a write has passed it by, so that no release trusts
// it.
inline constexpr std::uint32_t kAbandonedFormat = 0;

inline constexpr BlockNumber kMetaBlock = 0;

enum class PageKind : std::uint16_t {
    meta = 1,
    directory,
    segment,
    entries,
    codes,
    values,
    heap,
    blob
};

// A page's special space.
struct PageTail {
    std::uint32_t unused;
    PageKind kind;
    std::uint16_t page_id;  // lets tools that read raw pages tell access methods apart
};

inline constexpr std::uint16_t kPageId = 0xff71;
inline constexpr std::size_t kContentAt = MAXALIGN(SizeOfPageHeaderData);
inline constexpr std::size_t kContentBytes = BLCKSZ - kContentAt - sizeof(PageTail);

constexpr std::uint32_t pages_for(std::size_t bytes) {
    return static_cast<std::uint32_t>(ceil_div(bytes, kContentBytes));
}

struct Place {
    BlockNumber block;
    std::size_t offset;  // within the page's content
};

// An array of bytes across pages of one kind, which lie in runs of adjacent blocks.
struct Stream {
    struct Extent {
        BlockNumber first;
        std::uint32_t blocks;
    };

    std::uint32_t pages;  // that have been started; the others may lie past the file's end
    std::uint32_t extent_count;
    std::array<Extent, 47> extents;

    std::span<const Extent> runs() const {
        return std::span(extents).first(std::min<std::size_t>(extent_count, extents.size()));
    }
    std::uint64_t blocks() const {
        std::uint64_t sum = 0;
        for (const Extent& extent : runs()) sum += extent.blocks;
        return sum;
    }
    // The block is invalid past its end.
    Place place_of(std::size_t offset) const {
        std::size_t page = offset / kContentBytes;
        for (const Extent& extent : runs()) {
            if (page < extent.blocks)
                return {static_cast<BlockNumber>(extent.first + page), offset % kContentBytes};
            page -= extent.blocks;
        }
        return {InvalidBlockNumber, 0};
    }
};

// Something that is written whole.
struct Blob {
    Stream stream;
    std::uint64_t bytes;
    std::uint64_t checksum;
};

enum class ValueType : std::uint32_t { float32, float16, tensor };

constexpr std::size_t value_bytes(ValueType type, std::uint32_t dimensions) {
    return std::size_t{dimensions} * (type == ValueType::float16 ? 2 : 4);
}

// Each lane holds a segment that inserts go to, and one more those of NULLs.
inline constexpr std::size_t kLanes = 8;
inline constexpr std::uint32_t kNoSegment = UINT32_MAX;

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
    BlockNumber blocks;  // that have been given out
    ValueType type;
    std::uint64_t ragged_bytes;  // of all tensors
    std::uint64_t oversized;     // rows that no tile takes
    // The least and greatest length of any vector but zero that the index has ever had. Scans of
    // pgvector's types need them.
    double shortest;
    double longest;

    // The options that it was built with, which ALTER INDEX does not change.
    approximate::Method method;
    std::uint32_t wanted_lists;
    std::uint64_t seed;
    std::uint32_t bits;

    std::uint32_t has_quantizer;
    std::uint32_t lists;  // 0 until they are trained
    std::uint32_t model_blob;
    protocol::ModelName model;
    std::uint64_t trained_rows;  // that it had when a training last began
    std::uint64_t changed_rows;  // inserted or removed since then

    std::array<std::uint32_t, kLanes + 1> lanes;
    Stream directory;

    bool ragged() const { return type == ValueType::tensor; }
    bool can_approximate() const { return lists != 0 || (bits != 0 && has_quantizer != 0); }
};

// The metapage also has three blobs: the quantizer, and two that take turns to hold the lists'
// model.
inline constexpr std::uint32_t kQuantizerBlob = 2;
inline constexpr std::uint32_t kBlobs = 3;
constexpr Place place_of_blob(std::uint32_t number) {
    return {kMetaBlock, sizeof(Meta) + number * sizeof(Blob)};
}

// And after those what each of the last versions changed, so that a search can bring the cache up
// to date without reading the directory.
struct LogRecord {
    static constexpr std::uint32_t kNoSlot = UINT32_MAX;

    std::uint64_t version;
    std::uint64_t segment_version;
    std::uint32_t segment;  // kNoSegment if none changed
    std::uint32_t rows;     // that it then had
    std::uint32_t slot;     // that was filled with a value, if one was
    std::uint32_t unused;
};

inline constexpr std::size_t kLogRecords = 32;
constexpr Place place_of_log(std::uint64_t version) {
    return {kMetaBlock, place_of_blob(kBlobs).offset + version % kLogRecords * sizeof(LogRecord)};
}

// A segment's record in the directory.
struct Summary {
    std::uint64_t version;
    BlockNumber block;   // of its Segment
    std::uint32_t rows;  // entries with a value
    std::uint32_t nulls;
    // A lane may take it for a row with fewer bytes than this in the heap, and so not at all if it
    // is 0.
    std::uint32_t room;

    // An empty one may have lost them when the file was truncated.
    bool has_pages() const { return block != InvalidBlockNumber || rows != 0 || nulls != 0; }
};

// A slot's record. Its value and its code lie at the slot's place in their streams, and its payload
// in the heap. So does a tensor, before the payload.
struct Entry {
    std::uint64_t stamp;  // the segment's version once it was filled
    std::uint32_t offset;
    std::uint32_t heap_bytes;
    approximate::Labels labels;
    std::uint16_t payload_bytes;
    ItemPointerData tid;

    std::size_t tensor_bytes() const { return heap_bytes - payload_bytes; }
};

// Up to a tile of rows, or only NULLs. An empty segment may be taken for any others.
struct Segment {
    struct Gap {
        std::uint32_t offset;
        std::uint32_t bytes;
    };

    // While these stay as they are, so does all that a filled slot has.
    struct Seal {
        std::uint64_t emptied_at;
        std::uint64_t labelled_by;  // the id of the model that its entries' labels are of

        friend bool operator==(const Seal&, const Seal&) = default;
    };

    Seal seal;
    std::uint64_t version;  // rises by one with each change, and never passes the index's
    std::uint64_t filled_at;
    std::uint32_t holds_nulls;
    std::uint32_t dimensions;
    std::uint32_t has_codes;  // it has none if it was begun before the index had a quantizer
    std::uint32_t slots;      // filled or emptied; the others have never been written
    std::uint32_t filled;
    std::uint32_t heap_end;
    std::uint32_t heap_used;
    std::uint32_t gap_count;
    std::uint64_t gaps_at;  // the version at which they were last looked for
    Stream entries;
    Stream codes;
    Stream values;
    Stream heap;
    protocol::SlotMarks occupied;
    std::array<Gap, 256> gaps;  // the largest unused parts of the heap

    std::uint32_t rows() const { return holds_nulls != 0 ? 0 : filled; }
    std::uint32_t capacity() const {
        return holds_nulls != 0 ? kMaxTileRows : tile_rows(dimensions);
    }

    // So that all its rows fit one tile buffer. It passes that only to hold a single, larger
    // tensor.
    std::uint32_t heap_limit() const {
        const TileShape full{dimensions, tile_rows(dimensions), 0, 0, 0, {true, true}};
        return static_cast<std::uint32_t>(dimensions == kRagged ? 9 * kMiB
                                                                : kTileBufferBytes - full.bytes());
    }
};

inline constexpr std::uint32_t kMaxHeapBytes = 1024 * kMiB;

static_assert(sizeof(PageTail) == 8 && sizeof(Stream) == 384 && sizeof(Meta) == 584 &&
              sizeof(Summary) == 24 && sizeof(Entry) == 32 && sizeof(Segment) == 5704);
static_assert(kContentBytes % sizeof(Summary) == 0 && kMaxPayloadBytes <= UINT16_MAX);

}  // namespace quarry::index
