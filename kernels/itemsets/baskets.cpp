#include "kernels/itemsets/baskets.h"

#include <array>
#include <stdexcept>
#include <utility>

namespace quarry::itemsets {
namespace {

// Each item's place is the number of smaller ones. That is vector code without a branch, where a
// sort would mispredict about once for each item.
template <std::size_t Width>
void place(const Rank* ranks, std::size_t count, Rank* sorted) {
    std::array<std::int16_t, Width> keys;  // signed, which SSE2 can compare
    std::array<std::int16_t, Width> places{};
    for (std::size_t j = 0; j < Width; ++j) keys[j] = static_cast<std::int16_t>(ranks[j] ^ 0x8000);
    for (std::size_t i = 0; i < count; ++i) {
        const auto key = static_cast<std::int16_t>(ranks[i] ^ 0x8000);
#pragma GCC unroll 1  // or GCC unrolls it into scalar code before it looks for vectors
        for (std::size_t j = 0; j < Width; ++j) {
            places[j] += static_cast<std::int16_t>(key < keys[j]);
        }
    }
    for (std::size_t i = 0; i < count; ++i) sorted[places[i]] = ranks[i];
}

constexpr std::size_t kMaxPlaced = 64;

// Reads up to kMaxPlaced ranks, whatever the count.
void sort_into(const Rank* ranks, std::size_t count, Rank* sorted) {
    if (count <= 16) return place<16>(ranks, count, sorted);
    if (count <= 32) return place<32>(ranks, count, sorted);
    if (count <= kMaxPlaced) return place<kMaxPlaced>(ranks, count, sorted);
    std::sort(sorted, std::copy_n(ranks, count, sorted));
}

// Completes a tile whose items have been written.
template <typename Item>
std::span<std::byte> seal(std::span<std::byte> tile, std::span<const std::uint32_t> starts) {
    const TileSize size{static_cast<std::uint32_t>(starts.size() - 1), starts.back()};
    std::memcpy(tile.data(), &size, sizeof size);
    copy_to(std::as_bytes(starts), &tile[Baskets<Item>::starts_at(size.items)]);
    return tile.first(Baskets<Item>::bytes(size.baskets, size.items));
}

}  // namespace

std::span<const std::byte> BasketPacker::finish() {
    return seal<Code>(std::exchange(buffer_, {}), std::exchange(starts_, {0}));
}

std::size_t recode(const std::byte* tile, std::span<const Rank> rank_of_code,
                   std::span<std::byte> copy) {
    const Baskets<Code> baskets(tile);
    if (Baskets<Rank>::bytes(baskets.size(), baskets.items()) > copy.size())
        throw std::length_error("a tile outgrew its buffer");
    auto* items = reinterpret_cast<Rank*>(&copy[sizeof(TileSize)]);
    std::vector<std::uint32_t> starts{0};
    starts.reserve(baskets.size() + 1);
    std::vector<Rank> ranks;
    // NOLINTNEXTLINE(modernize-loop-convert): they have no iterator
    for (std::size_t basket = 0; basket < baskets.size(); ++basket) {
        ranks.resize(std::max(ranks.size(), baskets[basket].size() + kMaxPlaced));
        std::uint32_t count = 0;
        for (const Code code : baskets[basket]) {
            ranks[count] = rank_of_code[code];
            count += rank_of_code[code] != kNoRank ? 1 : 0;
        }
        if (count < 2) continue;
        sort_into(ranks.data(), count, items + starts.back());
        starts.push_back(starts.back() + count);
    }
    return seal<Rank>(copy, starts).size();
}

}  // namespace quarry::itemsets
