// The structs that travel in the frames of wire.h.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>

#include "kernels/approximate/method.h"
#include "kernels/core/tile.h"
#include "kernels/core/times.h"
#include "kernels/vector/distance.h"

namespace quarry::protocol {

// Random, and drawn anew for each engine. Only a cluster's own processes can read it, so unlike a
// system identifier or a path, it is not shared with a clone of the cluster.
using ClusterName = std::array<std::uint64_t, 2>;

// The descriptors that the engine inherits: the socket to accept on, and a channel on which the
// worker says `hello`, and sends the settings at each reload. The engine ends when that channel
// closes.
inline constexpr int kListenerFd = 3;
inline constexpr int kControlFd = 4;

inline constexpr std::uint32_t kRingSlots = 3;
inline constexpr std::size_t kRingBytes = kRingSlots * kTileBufferBytes;

struct GpuList {
    static constexpr std::size_t kMax = 32;

    bool all = true;
    std::uint8_t count = 0;
    std::array<std::uint8_t, kMax> ordinals{};

    friend bool operator==(const GpuList&, const GpuList&) = default;
};

// Every job is preceded by its sender's view of these, and the engine follows the newest. So a
// session that has seen a reload is never served under the settings from before it.
struct Settings {
    std::int64_t loaded_at = 0;
    GpuList gpus;
    std::uint64_t device_bytes = 0;  // per GPU; 0 for a share of what is free
    std::uint64_t host_bytes = 0;
    std::uint32_t max_threads = 0;
    std::uint32_t idle_seconds = 0;  // 0 for never

    // The part of host_bytes that the cache leaves to jobs.
    std::uint64_t headroom() const {
        return std::clamp<std::uint64_t>(host_bytes / 4, 16 * kMiB, 512 * kMiB);
    }
    // What a backend sizes a job's state by, and the most that a pass takes beside it.
    std::uint64_t job_bytes() const { return std::min<std::uint64_t>(headroom() / 4, 48 * kMiB); }
    std::uint64_t pass_bytes() const { return headroom() / 3; }
};

enum class Processor : std::uint8_t { automatic, cpu, gpu };

// Random, so that no job of a later engine has it.
using JobId = std::uint64_t;

struct JobOptions {
    Processor processor = Processor::automatic;
    std::uint32_t threads = 0;  // 0 for as many as the engine has
};

struct JobStats {
    bool used_gpu = false;
    std::uint64_t rows = 0;
    std::uint64_t rows_uncached = 0;
    std::uint64_t tiles_resident = 0;
    std::uint64_t tiles_streamed = 0;
    std::uint64_t bytes_copied = 0;
    std::uint64_t rows_rescored = 0;
    std::uint64_t lists_probed = 0;
    std::uint64_t batch_size = 1;  // the most jobs that shared one of its passes
    Times times = {};

    JobStats& operator+=(const JobStats& other) {
        used_gpu |= other.used_gpu;
        rows += other.rows;
        rows_uncached += other.rows_uncached;
        tiles_resident += other.tiles_resident;
        tiles_streamed += other.tiles_streamed;
        bytes_copied += other.bytes_copied;
        rows_rescored += other.rows_rescored;
        lists_probed += other.lists_probed;
        batch_size = std::max(batch_size, other.batch_size);
        times += other.times;
        return *this;
    }
};

// OIDs and file numbers recur, and a copied database starts with the same pages. The two 64-bit
// fields tell such twins apart.
struct IndexKey {
    std::uint32_t database = 0;
    std::uint32_t file = 0;
    std::uint64_t database_birth = 0;
    std::uint64_t build_id = 0;

    friend auto operator<=>(const IndexKey&, const IndexKey&) = default;
};

// Of the centroids and the calibration of an index's lists.
struct ModelName {
    std::uint64_t id = 0;       // random
    std::uint64_t version = 0;  // of the index, once it had them
};

struct ScanRequest {
    IndexKey key;
    ModelName model;
    std::uint32_t bits = 0;   // of its signatures, under lsh
    std::uint32_t index = 0;  // its OID, for the cache's listing; 0 if it is one session's alone
    std::uint32_t dimensions = 0;
    std::uint32_t mean_length = 0;  // of its rows: the dimensions, unless they are ragged
    std::uint64_t version = 0;
    std::uint64_t id_base = 0;
    // The indexes of a table's partitions share their quantizers, so that one pass can read them
    // all. This is the same for all of those, and 0 for any other index.
    std::uint64_t family = 0;
    std::uint64_t rows_in_job = 0;  // if it scans several indexes, which then share a processor
    bool whole_tiles = false;       // never ask for single rows
    bool last = false;              // finish the job after this scan, unasked
};

struct SegmentState {
    std::uint64_t version = 0;
    std::uint32_t rows = 0;
};

struct SegmentChange {
    std::uint64_t segment = 0;
    SegmentState state;
};

// Asks for a patch of what has changed in a segment after `since`, or for all of it if that is 0.
struct SegmentRequest {
    std::uint64_t segment = 0;
    std::uint64_t since = 0;
    TileParts parts = {};  // of a whole one. A patch has all that the index has.
};

// A patch with more values than this comes as the whole segment.
inline constexpr std::size_t kMaxPatchBytes = 512 * kKiB;

// Comes with a tile of the segment's rows, or for a patch of those that are new, with a RowNote for
// each, and with the SlotMarks of its filled slots if a patch has emptied any.
struct SegmentUpdate {
    std::uint64_t segment = 0;
    std::uint64_t since = 0;
    std::uint64_t version = 0;
    std::uint64_t labelled_by = 0;  // the id of the model that the notes' labels are of
    TileShape shape;
};

using approximate::RowNote;

// Asks for the row that a slot held at `version`.
struct RowRequest {
    std::uint32_t segment = 0;
    std::uint32_t slot = 0;
    std::uint64_t version = 0;
};

// A small tile travels in its message, which spares the job a ring.
inline constexpr std::size_t kMaxInlineBytes = 128 * kKiB;
inline constexpr std::uint32_t kInline = UINT32_MAX;

struct TileHeader {
    std::uint32_t ring_slot = kInline;
    bool answers = false;  // a SegmentRequest; otherwise the rows are searched and forgotten
    SegmentUpdate update;
};

// An iterative job's tile in the ring.
struct OpaqueHeader {
    std::uint32_t ring_slot = 0;
    std::uint32_t rows = 0;
    std::uint64_t bytes = 0;
    std::uint64_t reader = 0;  // the process that made it: 0 for the leader, or a worker's number
};

struct TileFate {
    bool kept = false;
    OpaqueHeader tile;  // what is now in the ring, for the backend to spool if it was not kept
};

// The rows in an iterative job's tile of plain float32 rows: whole blocks, if one fits.
constexpr std::size_t plain_tile_rows(std::size_t row_bytes) {
    const std::size_t fit = 4 * kMiB / row_bytes;
    return fit < kBlockRows ? fit : fit / kBlockRows * kBlockRows;
}

// A row mask: one bit for each slot of a segment.
using SlotMarks = std::array<std::uint64_t, kMaxTileRows / 64>;

inline bool is_marked(std::span<const std::uint64_t> marks, std::uint32_t slot) {
    return slot / 64 < marks.size() && (marks[slot / 64] >> slot % 64 & 1) != 0;
}
inline void flip_mark(std::span<std::uint64_t> marks, std::uint32_t slot) {
    marks[slot / 64] ^= std::uint64_t{1} << slot % 64;
}

// Names the segment that a row mask is for, and the version that has all its marked rows.
struct MaskRequest {
    IndexKey key;
    std::uint64_t segment = 0;
    std::uint64_t version = 0;
};

// Asks a job that makes rows to write some into the ring.
struct FillRequest {
    std::uint32_t ring_slot = 0;
    std::uint32_t rows = 0;
    std::uint64_t first_row = 0;
};

// Followed by its name and by a note: why it cannot be used, or what limits it.
struct DeviceRow {
    bool gpu = false;
    bool usable = false;
    std::int32_t ordinal = -1;
    std::uint32_t threads = 0;
    std::uint64_t total_bytes = 0;
    std::uint64_t limit_bytes = 0;
    std::uint64_t used_bytes = 0;
    std::uint64_t streamed_bytes = 0;
    std::int32_t numa_node = -1;
};

struct CacheRow {
    IndexKey key;
    std::uint32_t index = 0;
    std::uint64_t tiles = 0;
    std::uint64_t rows = 0;
    std::uint64_t host_bytes = 0;
    std::uint64_t device_bytes = 0;
};

}  // namespace quarry::protocol
