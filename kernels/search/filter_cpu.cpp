#include <algorithm>
#include <ranges>

#include "kernels/search/filter.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/search/filter_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::search::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Sets the bits of the rows whose ranks are from `first` up to `end`.
void mark_ranks(const std::int16_t* ranks, int first, int end, std::span<std::uint64_t> mask) {
    const hn::CappedTag<std::int16_t, 32> d;
    const auto below = hn::Set(d, static_cast<std::int16_t>(first - 1));
    const auto above = hn::Set(d, static_cast<std::int16_t>(end));
    for (std::uint64_t& word : mask) {
        std::uint64_t all = 0;
        for (std::size_t row = 0; row < 64; row += hn::Lanes(d), ranks += hn::Lanes(d)) {
            const auto own = hn::LoadU(d, ranks);
            std::uint64_t bits = 0;
            hn::StoreMaskBits(d, hn::And(hn::Gt(own, below), hn::Lt(own, above)),
                              reinterpret_cast<std::uint8_t*>(&bits));
            all |= bits << row;
        }
        word |= all;
    }
}

std::uint32_t count_bits(std::span<const std::uint64_t> mask) {
    std::size_t count = 0;
    for (const std::uint64_t word : mask) count += __builtin_popcountll(word);
    return static_cast<std::uint32_t>(count);
}

}  // namespace quarry::search::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::search {

HWY_EXPORT(mark_ranks);
HWY_EXPORT(count_bits);

namespace {

using Mask = std::span<std::uint64_t>;

// Past this many ranges of ranks, looking each row up is faster than comparing them all.
constexpr std::size_t kMaxRanges = 8;

void mark_all(std::uint32_t rows, Mask mask) {
    std::ranges::fill(mask, ~std::uint64_t{0});
    if (rows % 64 != 0) mask.back() >>= 64 - rows % 64;
}

template <typename Passes>
void mark_each(std::uint32_t rows, Mask mask, const Passes& passes) {
    for (std::uint32_t first = 0; first < rows; first += 64) {
        std::uint64_t word = 0;
        for (std::uint32_t i = 0; i < std::min(64U, rows - first); ++i)
            word |= std::uint64_t{passes(first + i)} << i;
        mask[first / 64] = word;
    }
}

// The test's edges as ranks, each of which ends or begins a range that passes. Whichever of the
// edges and the keys are fewer are looked up among the others.
std::vector<std::uint32_t> rank_edges(const Condition& test, const RankColumn& column) {
    std::vector<std::uint32_t> found;
    const auto flip = [&](std::uint32_t rank) {
        if (!found.empty() && found.back() == rank) return found.pop_back();
        found.push_back(rank);
    };
    const auto edges_up_to = [&](std::uint32_t rank) {
        return static_cast<std::size_t>(
            std::ranges::upper_bound(test.edges, column.key(rank), std::less<std::string_view>()) -
            test.edges.begin());
    };
    if (const std::uint32_t size = column.size(); size > 0) {
        const std::size_t first = edges_up_to(0);
        const std::size_t end = edges_up_to(size - 1);
        if (first % 2 == 1) flip(0);
        for (std::uint32_t rank = 1; end - first > size && rank < size; ++rank) {
            if (edges_up_to(rank) % 2 != found.size() % 2) flip(rank);
        }
        for (std::size_t i = first, rank = 0; end - first <= size && i < end; ++i) {
            const auto before = [&](std::uint32_t own) { return column.key(own) < test.edges[i]; };
            rank =
                *std::ranges::partition_point(std::views::iota(std::uint32_t(rank), size), before);
            flip(rank);
        }
    }
    if (test.passes_null != (found.size() % 2 == 1)) flip(column.size());
    if (test.passes_null) flip(column.size() + 1);
    return found;
}

void mark_test(const Condition& test, const TileRef& tile_ref, Mask mask) {
    const RankColumn& column = tile_ref.columns->get(tile_ref.tile, test.column);
    const std::vector<std::uint32_t> edges = rank_edges(test, column);
    const std::int16_t* ranks = column.ranks().data();
    if (edges.size() <= 2 * kMaxRanges) {
        std::ranges::fill(mask, 0);
        for (std::size_t i = 0; i < edges.size(); i += 2)
            HWY_DYNAMIC_DISPATCH(mark_ranks)(ranks, edges[i], edges[i + 1], mask);
        return;
    }
    std::vector<std::uint8_t> passes(column.size() + 1);
    for (std::size_t i = 0; i < edges.size(); i += 2)
        std::fill(passes.begin() + edges[i], passes.begin() + edges[i + 1], 1);
    mark_each(tile_ref.tile.rows(), mask, [&](std::uint32_t row) { return passes[ranks[row]]; });
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the condition, which the backend limits
void mark_condition(const Condition& condition, const TileRef& tile_ref, Mask mask) {
    if (condition.kind == Condition::Kind::test) return mark_test(condition, tile_ref, mask);
    const bool all = condition.kind == Condition::Kind::all_of;
    if (condition.parts.empty())
        return all ? mark_all(tile_ref.tile.rows(), mask) : void(std::ranges::fill(mask, 0));
    mark_condition(condition.parts.front(), tile_ref, mask);
    std::array<std::uint64_t, kMaxTileRows / 64> other;
    for (const Condition& part : std::span(condition.parts).subspan(1)) {
        if (all && std::ranges::none_of(mask, std::identity())) return;
        mark_condition(part, tile_ref, std::span(other).first(mask.size()));
        for (std::size_t i = 0; i < mask.size(); ++i)
            mask[i] = all ? mask[i] & other[i] : mask[i] | other[i];
    }
}

// Each of the two sequences leaps to where the other is.
void keep_few_ids(const IdSet& ids, const TileView& tile, Mask mask) {
    std::array<std::uint64_t, kMaxTileRows / 64> kept{};
    for (std::uint32_t row = 0; row < tile.rows();) {
        const std::optional<std::uint64_t> id = ids.next(tile.id(row) & kRowIdMask);
        if (!id) break;
        const auto before = [&](std::uint32_t own) { return (tile.id(own) & kRowIdMask) < *id; };
        row = *std::ranges::partition_point(std::views::iota(row, tile.rows()), before);
        if (row == tile.rows() || (tile.id(row) & kRowIdMask) != *id) continue;
        kept[row / 64] |= std::uint64_t{1} << row % 64;
        ++row;
    }
    for (std::size_t i = 0; i < mask.size(); ++i) mask[i] &= kept[i];
}

void keep_ids(const IdSet& ids, const TileRef& tile_ref, Mask mask) {
    const TileView& tile = tile_ref.tile;
    if (ids.is_sparse() && tile_ref.columns->ids_ascend(tile)) return keep_few_ids(ids, tile, mask);
    for (std::uint32_t first = 0; first < tile.rows(); first += 64) {
        std::uint64_t word = 0;
        if (mask[first / 64] == 0) continue;
        mark_each(std::min(64U, tile.rows() - first), {&word, 1},
                  [&](std::uint32_t i) { return ids.contains(tile.id(first + i) & kRowIdMask); });
        mask[first / 64] &= word;
    }
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion): likewise
bool Condition::admits(std::string_view payload) const {
    if (kind != Kind::test) {
        const bool all = kind == Kind::all_of;
        for (const Condition& part : parts) {
            if (part.admits(payload) != all) return !all;
        }
        return all;
    }
    ColumnId::KeyBuffer buffer{};
    const std::optional<std::string_view> key = column.key_in(payload, buffer);
    if (!key) return passes_null;
    const auto above = std::ranges::upper_bound(edges, *key, std::less<std::string_view>());
    return (above - edges.begin()) % 2 == 1;
}

bool Filter::admits(std::uint64_t id, std::string_view payload) const {
    const auto found = tables.find(id >> kTableShift);
    if (found == tables.end()) return true;
    const Table& table = found->second;
    return (!table.ids || table.ids->contains(id & kRowIdMask)) && table.condition.admits(payload);
}

// All rows of a cached tile are of one table.
std::uint32_t Filter::mark(const TileRef& tile_ref, std::span<std::uint64_t> mask) const {
    const TileView& tile = tile_ref.tile;
    if (tile.rows() == 0 || (tile_ref.columns == nullptr && !tables.empty())) {
        mark_each(tile.rows(), mask,
                  [&](std::uint32_t row) { return admits(tile.id(row), tile.payload(row)); });
    } else if (const auto found = tables.find(tile.id(0) >> kTableShift); found == tables.end()) {
        mark_all(tile.rows(), mask);
    } else {
        mark_condition(found->second.condition, tile_ref, mask);
        if (const IdSet* ids = found->second.ids.get()) keep_ids(*ids, tile_ref, mask);
    }
    for (std::size_t i = 0; tile.removed() != nullptr && i < mask.size(); ++i)
        mask[i] &= ~tile.removed()[i];
    return count_marks(mask);
}

std::uint32_t count_marks(std::span<const std::uint64_t> mask) {
    return HWY_DYNAMIC_DISPATCH(count_bits)(mask);
}

}  // namespace quarry::search
#endif
