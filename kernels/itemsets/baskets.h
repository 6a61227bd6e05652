// Tiles of baskets. A backend gives each distinct item a code as it reads. Once the frequent items
// are known, each tile is recoded to their ranks, and every level reads that copy.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/core/portable.h"

namespace quarry::itemsets {

using Code = std::uint32_t;

// The rarest frequent item has rank 0. Itemsets are kept in the order of their ranks, so each
// begins with its rarest items, which few baskets have.
using Rank = std::uint16_t;

// Also the most items that can be paired: they make 2.1 billion pairs.
inline constexpr Rank kNoRank = UINT16_MAX;

inline constexpr std::size_t kBasketTileBytes = 4 * kMiB;
inline constexpr std::size_t kMaxBasketItems = 1000000;

struct TileSize {
    std::uint32_t baskets = 0;
    std::uint32_t items = 0;
};

// A tile is its size, the items of all its baskets, and where each basket starts and the last ends.
// No basket repeats an item. In a tile of ranks they ascend.
template <typename Item>
class Baskets {
public:
    QUARRY_PORTABLE static constexpr std::size_t starts_at(std::size_t items) {
        return sizeof(TileSize) + round_up(items * sizeof(Item), sizeof(std::uint32_t));
    }
    static constexpr std::size_t bytes(std::size_t baskets, std::size_t items) {
        return starts_at(items) + (baskets + 1) * sizeof(std::uint32_t);
    }

    QUARRY_PORTABLE explicit Baskets(const std::byte* tile)
        : size_(*reinterpret_cast<const TileSize*>(tile)),
          items_(reinterpret_cast<const Item*>(tile + sizeof(TileSize))),
          starts_(reinterpret_cast<const std::uint32_t*>(tile + starts_at(size_.items))) {}

    QUARRY_PORTABLE std::uint32_t size() const { return size_.baskets; }
    std::uint32_t items() const { return size_.items; }
    QUARRY_PORTABLE const Item* begin(std::size_t basket) const { return items_ + starts_[basket]; }
    QUARRY_PORTABLE const Item* end(std::size_t basket) const { return begin(basket + 1); }
    std::span<const Item> operator[](std::size_t basket) const {
        return {begin(basket), end(basket)};
    }

    // The first basket that starts at or after some item of the tile.
    std::uint32_t first_from(std::uint32_t item) const {
        return static_cast<std::uint32_t>(std::lower_bound(starts_, starts_ + size(), item) -
                                          starts_);
    }

private:
    TileSize size_;
    const Item* items_;
    const std::uint32_t* starts_;
};

static_assert(Baskets<Code>::bytes(1, kMaxBasketItems) <= kBasketTileBytes);

// Packs baskets of codes into a buffer that the caller owns, aligned to 4 bytes.
class BasketPacker {
public:
    void start(std::span<std::byte> buffer) {
        buffer_ = buffer;
        starts_.assign(1, 0);
    }

    std::uint32_t baskets() const { return static_cast<std::uint32_t>(starts_.size() - 1); }

    bool fits(std::size_t items) const {
        return Baskets<Code>::bytes(starts_.size(), starts_.back() + items) <= buffer_.size();
    }

    void add(std::span<const Code> basket) {
        copy_to(basket,
                reinterpret_cast<Code*>(buffer_.data() + sizeof(TileSize)) + starts_.back());
        starts_.push_back(starts_.back() + static_cast<std::uint32_t>(basket.size()));
    }

    // Returns the tile. Nothing more fits until the next start().
    std::span<const std::byte> finish();

private:
    std::span<std::byte> buffer_;
    std::vector<std::uint32_t> starts_{0};
};

// Leaves out the items without a rank, and the baskets that then hold no pair. Returns the bytes
// that it wrote, which are no more than the tile's.
std::size_t recode(const std::byte* tile, std::span<const Rank> rank_of_code,
                   std::span<std::byte> copy);

}  // namespace quarry::itemsets
