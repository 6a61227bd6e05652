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

// Some baskets, ranked but not yet sorted.
struct RankedPart {
    std::vector<Rank> ranks;
    std::vector<std::uint32_t> starts{0};
    TileSize before;
};

RankedPart rank(const Baskets<Code>& tile, std::size_t first, std::size_t end,
                std::span<const Rank> rank_of_code) {
    RankedPart part;
    part.ranks.resize(static_cast<std::size_t>(tile.begin(end) - tile.begin(first)) + kMaxPlaced);
    part.starts.reserve(end - first + 1);
    for (std::size_t basket = first; basket < end; ++basket) {
        std::uint32_t at = part.starts.back();
        for (const Code code : tile[basket]) {
            part.ranks[at] = rank_of_code[code];
            at += rank_of_code[code] != kNoRank ? 1 : 0;
        }
        if (at - part.starts.back() >= 2) part.starts.push_back(at);
    }
    return part;
}

}  // namespace

std::span<const std::byte> BasketPacker::finish() {
    const TileSize size{baskets(), starts_.back()};
    std::memcpy(buffer_.data(), &size, sizeof size);
    copy_to(std::as_bytes(std::span(starts_)), &buffer_[Baskets<Code>::starts_at(size.items)]);
    starts_.assign(1, 0);
    return std::exchange(buffer_, {}).first(Baskets<Code>::bytes(size.baskets, size.items));
}

std::size_t recode(const std::byte* tile, std::span<const Rank> rank_of_code,
                   std::span<std::byte> copy, Executor& executor) {
    constexpr std::size_t kParts = 32;
    const Baskets<Code> baskets(tile);
    const std::size_t grain =
        std::max<std::size_t>(ceil_div<std::size_t>(baskets.size(), kParts), 512);
    std::vector<RankedPart> parts(ceil_div<std::size_t>(baskets.size(), grain));
    executor.run_ranges(baskets.size(), grain, [&](std::size_t first, std::size_t end) {
        parts[first / grain] = rank(baskets, first, end, rank_of_code);
    });

    TileSize size;
    for (RankedPart& part : parts) {
        part.before = size;
        size.baskets += static_cast<std::uint32_t>(part.starts.size() - 1);
        size.items += part.starts.back();
    }
    const std::size_t bytes = Baskets<Rank>::bytes(size.baskets, size.items);
    if (bytes > copy.size()) throw std::length_error("a tile outgrew its buffer");
    std::memcpy(copy.data(), &size, sizeof size);
    auto* items = reinterpret_cast<Rank*>(&copy[sizeof size]);
    auto* starts = reinterpret_cast<std::uint32_t*>(&copy[Baskets<Rank>::starts_at(size.items)]);
    starts[size.baskets] = size.items;
    executor.run(parts.size(), [&](std::size_t index) {
        const RankedPart& part = parts[index];
        for (std::size_t i = 0; i + 1 < part.starts.size(); ++i) {
            const std::uint32_t start = part.before.items + part.starts[i];
            starts[part.before.baskets + i] = start;
            sort_into(&part.ranks[part.starts[i]], part.starts[i + 1] - part.starts[i],
                      items + start);
        }
    });
    return bytes;
}

}  // namespace quarry::itemsets
