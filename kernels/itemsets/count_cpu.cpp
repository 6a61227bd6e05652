#include "kernels/itemsets/count_cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/itemsets/count_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::itemsets::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Words = hn::CappedTag<std::uint64_t, 8>;

// Counts the bits that each of up to four rows shares with the prefix. No count reaches 2^16, so
// one sum across the lanes serves them all.
template <std::size_t Count, typename Row>
HWY_INLINE void count_shared(const std::uint64_t* prefix, std::size_t words, const Row& row,
                             const Rank* items, std::uint16_t* counts) {
    const Words tag;
    std::array<const std::uint64_t*, Count> rows;
    std::array<hn::Vec<Words>, Count> sums;
    for (std::size_t i = 0; i < Count; ++i) {
        rows[i] = row(items[i]);
        sums[i] = hn::Zero(tag);
    }
    for (std::size_t word = 0; word < words; word += hn::Lanes(tag)) {
        const auto shared = hn::Load(tag, prefix + word);
        for (std::size_t i = 0; i < Count; ++i) {
            sums[i] = hn::Add(sums[i],
                              hn::PopulationCount(hn::And(shared, hn::Load(tag, rows[i] + word))));
        }
    }
    auto packed = sums[Count - 1];
    for (std::size_t i = Count - 1; i-- > 0;) packed = hn::Or(hn::ShiftLeft<16>(packed), sums[i]);
    const std::uint64_t total = hn::GetLane(hn::SumOfLanes(tag, packed));
    for (std::size_t i = 0; i < Count; ++i) counts[i] = static_cast<std::uint16_t>(total >> 16 * i);
}

// After the slice's rows, `bits` has room for one more for each item of a prefix. Row `rows + d`
// holds what the first d + 1 items share, which the next group mostly begins with too.
void intersect_rows(const SliceView& slice, std::uint64_t* bits, std::size_t stride,
                    std::size_t words, std::uint16_t* counts) {
    const Words tag;
    const auto row = [&](std::size_t index) HWY_ATTR { return bits + index * stride; };
    const std::size_t length = slice.size - 1;
    for (std::size_t group = 0; group < slice.groups; ++group) {
        const Rank* items = slice.prefixes + group * length;
        const auto shared_by = [&](std::size_t depth) HWY_ATTR {
            return row(depth == 0 ? items[0] : slice.rows + depth);
        };
        const std::size_t known =
            group == 0 ? 0 : std::mismatch(items, items + length, items - length).first - items;
        for (std::size_t depth = std::max<std::size_t>(known, 1); depth < length; ++depth) {
            const std::uint64_t* before = shared_by(depth - 1);
            const std::uint64_t* added = row(items[depth]);
            std::uint64_t* both = shared_by(depth);
            for (std::size_t word = 0; word < words; word += hn::Lanes(tag)) {
                hn::Store(hn::And(hn::Load(tag, before + word), hn::Load(tag, added + word)), tag,
                          both + word);
            }
        }
        const std::uint64_t* prefix = shared_by(length - 1);
        const std::size_t end = slice.starts[group + 1];
        std::size_t cell = slice.starts[group];
        for (; cell + 4 <= end; cell += 4) {
            count_shared<4>(prefix, words, row, slice.items + cell, counts + cell);
        }
        for (; cell < end; ++cell) {
            count_shared<1>(prefix, words, row, slice.items + cell, counts + cell);
        }
    }
}

// Only AVX-512 has an instruction that counts the bits of a vector.
double bit_nanoseconds() {
    return HWY_TARGET == HWY_AVX3_DL ? 0.0015 : 0.016 / static_cast<double>(hn::Lanes(Words()));
}

}  // namespace quarry::itemsets::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::itemsets {

HWY_EXPORT(intersect_rows);
HWY_EXPORT(bit_nanoseconds);

namespace {

constexpr std::size_t kLineBits = 512;
constexpr std::size_t kBitmapSliceBytes = 1536 * kKiB;

// As many baskets as keep the rows within a core's second-level cache.
std::uint32_t bitmap_baskets(std::uint32_t rows) {
    constexpr std::size_t kCacheBits = 8 * 768 * kKiB;
    return static_cast<std::uint32_t>(
        std::clamp<std::size_t>(kCacheBits / rows / kLineBits, 1, 16) * kLineBits);
}

// Odd, so that the same word of every row does not fall in the same few sets of the cache.
std::size_t row_lines(std::size_t baskets) { return ceil_div(baskets, kLineBits) | 1; }

// As many items as take some 50 microseconds.
std::uint32_t list_items(const Plan& plan, std::size_t slices) {
    const double each = plan.nanoseconds_per_item() / static_cast<double>(slices);
    return static_cast<std::uint32_t>(std::clamp(5e4 / each, 64.0, 16384.0));
}

}  // namespace

Profile cpu_profile() {
    return {.nanoseconds = {.pair = 1.3,
                            .probe = 12,
                            .item = 1.6,
                            .bit = HWY_DYNAMIC_DISPATCH(bit_nanoseconds)()},
            .most_rows = 8192,
            .most_group_cells = UINT16_MAX,
            .slice_bytes = 48 * kMiB,
            .bitmap_slice_bytes = kBitmapSliceBytes};
}

std::size_t CpuCounter::bytes_per_thread(const Plan& plan, const Candidates& candidates) {
    if (plan.method() != Method::bitmaps) return 0;
    return (plan.rows() + candidates.size()) * row_lines(bitmap_baskets(plan.rows())) *
               sizeof(Line) +
           std::min(candidates.count() * sizeof(std::uint16_t), kBitmapSliceBytes / 2);
}

CpuCounter::CpuCounter(const Plan& plan, std::span<const Slice> slices, unsigned threads)
    : bitmaps_(plan.method() == Method::bitmaps),
      block_size_(bitmaps_ ? bitmap_baskets(plan.rows()) : list_items(plan, slices.size())),
      scratch_(threads) {
    for (const Slice& slice : slices) {
        slices_.push_back(view_of(slice, [](const auto& array) { return array.data(); }));
    }
}

std::span<const std::uint16_t> CpuCounter::count_bitmaps(const SliceView& slice, Block block,
                                                         Scratch& scratch) const {
    const Baskets<Rank> tile(block.tile);
    const std::size_t baskets = std::min(block_size_, tile.size() - block.first);
    const std::size_t lines = row_lines(baskets);
    const std::size_t stride = lines * kLineBits / 64;
    scratch.bits.resize((slice.rows + slice.size) * lines);
    scratch.counts.resize(slice.cells);
    std::fill_n(scratch.bits.begin(), (slice.rows + 1) * lines, Line{});

    auto* bits = reinterpret_cast<std::uint64_t*>(scratch.bits.data());
    const std::uint32_t* rows = slice.by_rank;
    for (std::size_t i = 0; i < baskets; ++i) {
        std::uint64_t* column = bits + i / 64;
        for (const Rank item : tile[block.first + i]) {
            column[rows[item] * stride] |= std::uint64_t{1} << i % 64;
        }
    }
    HWY_DYNAMIC_DISPATCH(intersect_rows)
    (slice, bits, stride, round_up(baskets, kLineBits) / 64, scratch.counts.data());
    return scratch.counts;
}

// A basket belongs to the block that has its first item. The slice is a copy, so that the
// compiler knows that no fold changes it.
template <typename Cells>
void CpuCounter::count_lists(SliceView slice, Block block, Cells& cells) const {
    const Baskets<Rank> tile(block.tile);
    const auto found = [&](std::uint32_t cell) { cells.fold(slice.first_cell + cell, 1); };
    const std::uint32_t end = tile.first_from(block.first + block_size_);
    for (std::uint32_t basket = tile.first_from(block.first); basket < end; ++basket) {
        const Share share{tile.begin(basket), tile.end(basket), 1};
        if (slice.method == Method::pairs) {
            find_pairs(slice, share, found);
        } else {
            walk_trie(slice, share, found);
        }
    }
}

void CpuCounter::count(std::span<const EncodedRef> tiles, Counts& counts, Executor& executor) {
    // Where each tile's blocks begin.
    std::vector<std::size_t> starts{0};
    for (const EncodedRef& copy : tiles) {
        const Baskets<Rank> tile(copy.data);
        starts.push_back(starts.back() +
                         ceil_div(bitmaps_ ? tile.size() : tile.items(), block_size_));
    }
    const std::size_t blocks = starts.back();
    counts.run_units(
        executor, slices_.size() * blocks, scratch_.size(),
        [&](std::size_t unit, std::size_t thread, auto& cells) {
            const SliceView& slice = slices_[unit / blocks];
            const auto start = std::ranges::upper_bound(starts, unit % blocks) - 1;
            const Block block{tiles[start - starts.begin()].data,
                              static_cast<std::uint32_t>(unit % blocks - *start) * block_size_};
            if (bitmaps_) {
                cells.fold_run(slice.first_cell, count_bitmaps(slice, block, scratch_[thread]));
            } else {
                count_lists(slice, block, cells);
            }
        });
}

}  // namespace quarry::itemsets
#endif
