// A tile: a few megabytes of float32 rows with their ids. Every source produces tiles, and every
// job consumes them. The rows of a ragged tile have lengths of their own, and are opaque words.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/core/portable.h"

namespace quarry {

inline constexpr std::uint32_t kMaxDimensions = 16000;

// The most that may travel with one row: its key, or an index's INCLUDE columns.
inline constexpr std::size_t kMaxPayloadBytes = 32 * kKiB;

// Kernels work on blocks of this many rows.
inline constexpr std::uint32_t kBlockRows = 128;

// 8 MiB of float32 is 2 to 4 MiB in low precision: enough for one copy to fill a PCIe link, and
// little enough to rebuild when VACUUM takes a row out.
inline constexpr std::size_t kTileValueBytes = 8 * kMiB;
inline constexpr std::uint32_t kMaxTileRows = 16384;

// Room for a full tile's values, ids and at least 1.5 MiB of payloads.
inline constexpr std::size_t kTileBufferBytes = 10 * kMiB;

// As a number of dimensions. Every ragged row is a multiple of 8 bytes, and so starts at one.
inline constexpr std::uint32_t kRagged = 0;

// An index may split space into lists, numbered from 1. All rows of a tile then have one list.
inline constexpr std::uint32_t kNoList = 0;
// Not the table's rows, but one centroid for each list.
inline constexpr std::uint32_t kCentroids = UINT32_MAX;

// A ragged row that no tile takes. It stays in the backend.
constexpr bool is_oversized(std::size_t value_bytes) { return value_bytes > kTileValueBytes; }

constexpr std::uint32_t tile_rows(std::uint32_t dimensions,
                                  std::size_t value_bytes = kTileValueBytes) {
    if (dimensions == kRagged) return kMaxTileRows;
    const std::size_t fit = value_bytes / (sizeof(float) * dimensions);
    return static_cast<std::uint32_t>(
        std::clamp<std::size_t>(fit / kBlockRows * kBlockRows, kBlockRows, kMaxTileRows));
}

struct Row {
    std::uint64_t id = 0;    // orders ties
    std::uint32_t slot = 0;  // its place in its index segment, if it has one
    std::span<const float> values = {};
    std::string_view payload = {};  // opaque outside the backend
};

// Where a tile's arrays lie. A tile is a head (ids, slots, payloads) and values, and a cache may
// keep the first without the second.
struct TileShape {
    std::uint32_t dimensions = 0;
    std::uint32_t capacity = 0;  // rows that each array has room for
    std::uint32_t rows = 0;
    std::uint32_t payload_bytes = 0;
    std::uint32_t ragged_room = 0;  // values that a ragged tile has room for
    std::uint32_t list = kNoList;

    bool ragged() const { return dimensions == kRagged; }

    // A multiple of 8, since the head follows the values in a single buffer.
    std::size_t value_bytes() const {
        return round_up((std::size_t{capacity} * dimensions + ragged_room) * sizeof(float),
                        sizeof(std::uint64_t));
    }
    std::size_t slots_at() const { return std::size_t{capacity} * sizeof(std::uint64_t); }
    std::size_t ends_at() const { return slots_at() + capacity * sizeof(std::uint32_t); }
    std::size_t value_ends_at() const { return ends_at() + capacity * sizeof(std::uint32_t); }
    std::size_t payloads_at() const {
        return value_ends_at() + (ragged() ? capacity * sizeof(std::uint32_t) : 0);
    }
    std::size_t head_bytes() const { return payloads_at() + payload_bytes; }
    std::size_t bytes() const { return value_bytes() + head_bytes(); }

    // The same rows with no room to spare in the head.
    TileShape trimmed() const { return {dimensions, rows, rows, payload_bytes, ragged_room}; }
};

class TileView {
public:
    TileView() = default;

    // `values` is null for a codes-only tile, whose float32 rows are elsewhere.
    TileView(TileShape shape, const std::byte* values, const std::byte* head)
        : shape_(shape), values_(reinterpret_cast<const float*>(values)), head_(head) {}

    TileView(TileShape shape, std::span<const std::byte> buffer)
        : TileView(shape, buffer.data(), buffer.data() + shape.value_bytes()) {}

    // Adds to every id, so that rows of several partitions stay distinct.
    void set_id_base(std::uint64_t base) { id_base_ = base; }

    void set_list(std::uint32_t list) { shape_.list = list; }

    const TileShape& shape() const { return shape_; }
    std::uint32_t list() const { return shape_.list; }
    std::uint32_t rows() const { return shape_.rows; }
    std::uint32_t dimensions() const { return shape_.dimensions; }
    bool codes_only() const { return values_ == nullptr; }

    // How many values the rows before `row` have.
    std::size_t start(std::size_t row) const {
        if (!shape_.ragged()) return row * dimensions();
        return row == 0 ? 0 : array<std::uint32_t>(shape_.value_ends_at())[row - 1];
    }
    std::uint32_t mean_length() const {
        return static_cast<std::uint32_t>(start(rows()) / std::max(rows(), 1U));
    }

    std::span<const float> values() const { return {values_, start(rows())}; }
    std::span<const float> values(std::size_t row) const {
        return codes_only() ? std::span<const float>()
                            : std::span(values_ + start(row), values_ + start(row + 1));
    }
    std::uint64_t id(std::size_t row) const { return id_base_ + array<std::uint64_t>(0)[row]; }
    std::uint32_t slot(std::size_t row) const {
        return array<std::uint32_t>(shape_.slots_at())[row];
    }
    std::string_view payload(std::size_t row) const {
        const auto* ends = array<std::uint32_t>(shape_.ends_at());
        const std::uint32_t begin = row == 0 ? 0 : ends[row - 1];
        return {array<char>(shape_.payloads_at()) + begin, ends[row] - begin};
    }
    Row row(std::size_t row) const { return {id(row), slot(row), values(row), payload(row)}; }

    // For id() and payload(), which are to follow soon.
    void prefetch_head(std::size_t row) const {
        __builtin_prefetch(array<std::uint64_t>(0) + row);
        __builtin_prefetch(array<std::uint32_t>(shape_.ends_at()) + row);
    }

private:
    template <typename T>
    const T* array(std::size_t offset) const {
        return reinterpret_cast<const T*>(head_ + offset);
    }

    TileShape shape_;
    const float* values_ = nullptr;
    const std::byte* head_ = nullptr;
    std::uint64_t id_base_ = 0;
};

// Packs rows into memory that the caller owns, aligned to 8 bytes.
class TileBuilder {
public:
    struct Memory {
        std::span<std::byte> values;  // empty to build a codes-only tile
        std::span<std::byte> head;
    };

    TileBuilder(Memory memory, std::uint32_t dimensions, std::uint32_t capacity,
                std::size_t ragged_room = 0);
    TileBuilder(std::span<std::byte> buffer, std::uint32_t dimensions, std::uint32_t capacity,
                std::size_t ragged_room = 0);

    bool fits(const Row& row) const {
        return shape_.rows < shape_.capacity &&
               shape_.head_bytes() + row.payload.size() <= memory_.head.size() &&
               (!shape_.ragged() || values_ + row.values.size() <= shape_.ragged_room);
    }

    // The next row's values, for a caller that writes them in place and then adds a row that
    // points there.
    std::span<float> next_values(std::size_t length) const;

    void add(const Row& row);

    const TileShape& shape() const { return shape_; }
    TileView view() const { return {shape_, memory_.values.data(), memory_.head.data()}; }

private:
    Memory memory_;
    TileShape shape_;
    std::size_t values_ = 0;  // so far
};

}  // namespace quarry
