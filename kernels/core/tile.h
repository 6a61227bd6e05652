// A tile: a few megabytes of float32 rows with their ids. Every source produces tiles, and every
// job consumes them. The rows of a ragged tile have lengths of their own, and are opaque words. A
// tile of an index may have its rows' quantized codes beside their values, or in their place.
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
// little enough to load again when it has changed much.
inline constexpr std::size_t kTileValueBytes = 8 * kMiB;
inline constexpr std::uint32_t kMaxTileRows = 16384;

// Room for a full tile's values, codes and ids, and at least 1.5 MiB of payloads.
inline constexpr std::size_t kTileBufferBytes = 12 * kMiB;

// As a number of dimensions. Every ragged row is a multiple of 8 bytes, and so starts at one.
inline constexpr std::uint32_t kRagged = 0;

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
    const std::byte* code = nullptr;
};

// A row's code is two words and an int8 for each dimension: see kernels/search/row_code.h.
constexpr std::size_t code_bytes(std::uint32_t dimensions) { return 8 + round_up(dimensions, 4U); }

// Vector instructions may read this far past the last code of an array.
inline constexpr std::size_t kCodePadding = 64;

inline bool has_bit(const std::uint64_t* words, std::size_t bit) {
    return (words[bit / 64] >> bit % 64 & 1) != 0;
}

// The parts of a tile that lie beside its head.
struct TileParts {
    bool values = true;
    bool codes = false;

    friend bool operator==(const TileParts&, const TileParts&) = default;
};

// Where a tile's arrays lie. A tile is values, codes and a head (ids, slots, payloads), and a
// cache may keep the head without the others.
struct TileShape {
    std::uint32_t dimensions = 0;
    std::uint32_t capacity = 0;  // rows that each array has room for
    std::uint32_t rows = 0;
    std::uint32_t payload_bytes = 0;
    std::uint32_t ragged_room = 0;  // values that a ragged tile has room for
    TileParts parts = {};

    bool ragged() const { return dimensions == kRagged; }

    // Both are multiples of 8, since the head follows them in a single buffer.
    std::size_t codes_bytes() const {
        return parts.codes
                   ? round_up<std::size_t>(capacity * code_bytes(dimensions), 8) + kCodePadding
                   : 0;
    }
    std::size_t value_bytes() const {
        if (!parts.values) return 0;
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
    std::size_t bytes() const { return value_bytes() + codes_bytes() + head_bytes(); }

    // The same rows with no room to spare in the head.
    TileShape trimmed() const {
        return {dimensions, rows, rows, payload_bytes, ragged_room, parts};
    }
};

class Duplicates;

class TileView {
public:
    TileView() = default;

    // `values` is null for a codes-only tile, whose float32 rows are elsewhere.
    TileView(TileShape shape, const std::byte* values, const std::byte* head,
             const std::byte* codes = nullptr)
        : shape_(shape),
          values_(reinterpret_cast<const float*>(values)),
          codes_(codes),
          head_(head) {
        shape_.parts = {values != nullptr, codes != nullptr};
    }

    TileView(TileShape shape, std::span<const std::byte> buffer)
        : TileView(shape, shape.parts.values ? buffer.data() : nullptr,
                   buffer.data() + shape.value_bytes() + shape.codes_bytes(),
                   shape.parts.codes ? buffer.data() + shape.value_bytes() : nullptr) {}

    // Adds to every id, so that rows of several partitions stay distinct.
    void set_id_base(std::uint64_t base) { id_base_ = base; }

    void drop_codes() {
        codes_ = nullptr;
        shape_.parts.codes = false;
    }

    // Searches pass over the rows that are marked as removed, and score one row of each set of
    // duplicates. Either may be null.
    void set_removed(const std::uint64_t* marks) { removed_ = marks; }
    void set_duplicates(const Duplicates* duplicates) { duplicates_ = duplicates; }
    const std::uint64_t* removed() const { return removed_; }
    const Duplicates* duplicates() const { return duplicates_; }
    bool is_removed(std::size_t row) const { return removed_ != nullptr && has_bit(removed_, row); }
    bool skips_rows() const { return removed_ != nullptr || duplicates_ != nullptr; }

    const TileShape& shape() const { return shape_; }
    std::uint32_t rows() const { return shape_.rows; }
    std::uint32_t dimensions() const { return shape_.dimensions; }
    bool codes_only() const { return values_ == nullptr; }
    bool has_codes() const { return codes_ != nullptr; }
    const std::byte* code(std::size_t row) const {
        return has_codes() ? codes_ + row * code_bytes(dimensions()) : nullptr;
    }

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
    Row row(std::size_t row) const {
        return {id(row), slot(row), values(row), payload(row), code(row)};
    }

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
    const std::byte* codes_ = nullptr;
    const std::byte* head_ = nullptr;
    const std::uint64_t* removed_ = nullptr;
    const Duplicates* duplicates_ = nullptr;
    std::uint64_t id_base_ = 0;
};

// Packs rows into memory that the caller owns, aligned to 8 bytes.
class TileBuilder {
public:
    struct Memory {
        std::span<std::byte> values;  // empty to build a codes-only tile
        std::span<std::byte> head;
        std::span<std::byte> codes = {};
    };

    TileBuilder(Memory memory, std::uint32_t dimensions, std::uint32_t capacity,
                std::size_t ragged_room = 0);
    TileBuilder(std::span<std::byte> buffer, std::uint32_t dimensions, std::uint32_t capacity,
                std::size_t ragged_room = 0, TileParts parts = {});

    bool fits(const Row& row) const {
        return shape_.rows < shape_.capacity &&
               shape_.head_bytes() + row.payload.size() <= memory_.head.size() &&
               (!shape_.ragged() || values_ + row.values.size() <= shape_.ragged_room);
    }

    // The next row's values, for a caller that writes them in place and then adds a row that
    // points there.
    std::span<float> next_values(std::size_t length) const;
    std::byte* next_code() const {
        return &memory_.codes[shape_.rows * code_bytes(shape_.dimensions)];
    }

    void add(const Row& row);

    const TileShape& shape() const { return shape_; }
    TileView view() const {
        return {shape_, memory_.values.data(), memory_.head.data(), memory_.codes.data()};
    }

private:
    Memory memory_;
    TileShape shape_;
    std::size_t values_ = 0;  // so far
};

}  // namespace quarry
