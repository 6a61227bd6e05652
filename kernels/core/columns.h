// A tile's payloads as dictionary-encoded columns, which a filter tests 32 rows at a time.
#pragma once

#include <array>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "kernels/core/tile.h"

namespace quarry {

// A key is a value as bytes that sort as the values do.
std::string integer_key(std::int64_t value);

struct ColumnId {
    std::uint32_t position = 0;  // in the payload
    bool is_integer = false;     // of up to 8 bytes; any other value is its own key

    // Nothing for NULL. The key may lie in `buffer`.
    using KeyBuffer = std::array<char, sizeof(std::int64_t)>;
    std::optional<std::string_view> key_in(std::string_view payload, KeyBuffer& buffer) const;

    friend bool operator==(const ColumnId&, const ColumnId&) = default;
};

class RankColumn {
public:
    RankColumn(const TileView& tile, ColumnId id);

    ColumnId id() const { return id_; }
    std::size_t bytes() const;

    // The distinct keys, in order.
    std::uint32_t size() const { return size_; }
    std::string_view key(std::uint32_t rank) const {
        if (id_.is_integer) return {&keys_[rank * sizeof(std::int64_t)], sizeof(std::int64_t)};
        return std::string_view(keys_).substr(starts_[rank], starts_[rank + 1] - starts_[rank]);
    }

    // Each row's place among those, which for NULL is size(). Ranks of -1 fill the last 64.
    std::span<const std::int16_t> ranks() const { return ranks_; }

private:
    ColumnId id_;
    std::uint32_t size_ = 0;
    std::string keys_;
    std::vector<std::uint32_t> starts_;  // unless they are integers
    std::vector<std::int16_t> ranks_;
};

// The columns of one tile that filters have asked for. Any thread may use it.
class ColumnCache {
public:
    // `charge` is told of the memory that each takes.
    explicit ColumnCache(std::function<void(std::size_t bytes)> charge)
        : charge_(std::move(charge)) {}

    const RankColumn& get(const TileView& tile, ColumnId id);
    bool ids_ascend(const TileView& tile);

private:
    std::function<void(std::size_t)> charge_;
    std::mutex mutex_;
    std::list<RankColumn> columns_;
    std::optional<bool> ids_ascend_;
};

}  // namespace quarry
