#include <array>
#include <bit>
#include <numeric>

#include "kernels/trees/counting_pass.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/trees/counting_pass_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::trees::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t kRunWords = kRunRows / 64;
using RunBits = std::array<std::uint64_t, kRunWords>;
using Keys = hn::CappedTag<Word, 16>;

// A bit for each of 64 keys.
template <typename Holds>
HWY_INLINE std::uint64_t bits_where(const Word* keys, const Holds& holds) {
    const Keys d;
    std::uint64_t bits = 0;
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < 64; i += hn::Lanes(d)) {
        std::uint64_t some = 0;
        hn::StoreMaskBits(d, holds(hn::LoadU(d, keys + i)), reinterpret_cast<std::uint8_t*>(&some));
        bits |= some << i;
    }
    return bits;
}

HWY_INLINE std::uint64_t at_most(const Word* keys, Word limit) {
    const auto limits = hn::Set(Keys(), limit);
    return ~bits_where(keys, [&](auto some) HWY_ATTR { return hn::Lt(limits, some); });
}

// The commonest test. Where a mask fills whole bytes, it goes to memory as it is.
HWY_INLINE void mark_at_most(const Word* keys, Word limit, std::span<std::uint64_t> left) {
    const Keys d;
    const auto bound = hn::Set(d, limit + 1);
    for (std::uint64_t& bits : left) {
        if (hn::Lanes(d) < 8) {
            bits = at_most(keys, limit);
        } else {
            HWY_UNROLL(8)
            for (std::size_t i = 0; i < 64; i += hn::Lanes(d)) {
                hn::StoreMaskBits(d, hn::Lt(hn::LoadU(d, keys + i), bound),
                                  reinterpret_cast<std::uint8_t*>(&bits) + i / 8);
            }
        }
        keys += 64;
    }
}

// Keys past the end of a plane are another feature's, so an index is held within the set.
HWY_INLINE std::uint64_t among(const Word* keys, const Word* set, std::uint32_t size) {
    const Keys d;
    const auto one = hn::Set(d, 1);
    return bits_where(keys, [&](auto some) HWY_ATTR {
        const auto at = hn::BitCast(hn::RebindToSigned<Keys>(),
                                    hn::Min(hn::ShiftRight<5>(some), hn::Set(d, size - 1)));
        const auto words = size == 1 ? hn::Set(d, set[0]) : hn::GatherIndex(d, set, at);
        return hn::TestBit(words >> hn::And(some, hn::Set(d, 31)), one);
    });
}

// A later word matters only to the rows that tie in all those before it.
HWY_INLINE std::uint64_t at_most(Planes planes, std::size_t row, const Word* limit,
                                 std::uint32_t size) {
    std::uint64_t left = 0;
    std::uint64_t tied = ~std::uint64_t{0};
    for (std::uint32_t i = 0; i + 1 < size; ++i) {
        const std::uint64_t below = limit[i] == 0 ? 0 : at_most(planes[i] + row, limit[i] - 1);
        left |= tied & below;
        tied &= at_most(planes[i] + row, limit[i]) & ~below;
        if (tied == 0) return left;
    }
    return left | (tied & at_most(planes[size - 1] + row, limit[size - 1]));
}

void mark(const Probe& probe, const Word* all_words, Planes planes, std::span<std::uint64_t> left) {
    const Word* words = all_words + probe.at;
    const Word* keys = planes[probe.plane];
    const std::uint32_t size = probe.size;
    if (!probe.ordered) {
        for (std::size_t i = 0; i < left.size(); ++i) left[i] = among(keys + 64 * i, words, size);
    } else if (size == 1) {
        mark_at_most(keys, words[0], left);
    } else {
        for (std::size_t i = 0; i < left.size(); ++i) {
            left[i] = at_most({keys, planes.stride}, 64 * i, words, size);
        }
    }
    if (!probe.missing_left) return;
    for (std::size_t i = 0; i < left.size(); ++i) left[i] |= ~at_most(keys + 64 * i, kMissing - 1);
}

std::uint32_t count(std::span<const std::uint64_t> bits) {
    std::uint32_t sum = 0;
    for (const std::uint64_t word : bits) sum += static_cast<std::uint32_t>(hwy::PopCount(word));
    return sum;
}

// Adds to each leaf's sum, and calls found(pick, row) for the rows of the cells that have a pick.
void count_run(const Questions& questions, Planes planes, std::uint32_t rows, std::uint32_t label,
               std::uint32_t* sums,
               const std::function<void(std::uint32_t, std::uint32_t)>& found) {
    const std::size_t words = ceil_div(rows, 64U);
    RunBits all{};
    std::fill_n(all.begin(), rows / 64, ~std::uint64_t{0});
    if (rows % 64 != 0) all[rows / 64] = (std::uint64_t{1} << rows % 64) - 1;

    alignas(64) std::array<RunBits, kMaxSlots> slots;
    for (std::size_t s = 0; s + 1 < questions.slices.size(); ++s) {
        const Slice begin = questions.slices[s];
        const Slice end = questions.slices[s + 1];
        for (std::uint32_t i = begin.first_probe; i < end.first_probe; ++i) {
            const Probe& probe = questions.probes[i];
            if (words < kRunWords) slots[probe.slot] = {};
            // A run is about a page, and the processor does not fetch ahead across pages.
            if (i == 0 || probe.plane != questions.probes[i - 1].plane) {
                for (std::uint32_t row = 0; row < rows; row += 16)
                    __builtin_prefetch(planes[probe.plane] + rows + row, 0, 2);
            }
            mark(probe, questions.words.data(), planes, std::span(slots[probe.slot]).first(words));
        }
        for (std::uint32_t leaf = begin.first_leaf; leaf < end.first_leaf; ++leaf) {
            RunBits bits = all;
            for (std::uint32_t i = questions.starts[leaf]; i < questions.starts[leaf + 1]; ++i) {
                const RunBits& left = slots[questions.conditions[i] / 2];
                const std::uint64_t flip = 0 - std::uint64_t{questions.conditions[i] % 2};
                for (std::size_t w = 0; w < kRunWords; ++w) bits[w] &= left[w] ^ flip;
            }
            const std::uint32_t sum = count(bits);
            if (sum == 0) continue;
            sums[leaf] += sum;
            const std::uint32_t pick = questions.pick_of[leaf * questions.classes + label];
            for (std::uint32_t w = 0; pick != kNoPick && w < words; ++w) {
                for (std::uint64_t rest = bits[w]; rest != 0; rest &= rest - 1) {
                    found(pick, 64 * w + static_cast<std::uint32_t>(std::countr_zero(rest)));
                }
            }
        }
    }
}

}  // namespace quarry::trees::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::trees {

HWY_EXPORT(mark);
HWY_EXPORT(count);
HWY_EXPORT(count_run);

void mark_left(const Probe& probe, const Word* words, Planes planes,
               std::span<std::uint64_t> left) {
    HWY_DYNAMIC_DISPATCH(mark)(probe, words, planes, left);
}

std::uint32_t count_bits(std::span<const std::uint64_t> bits) {
    return HWY_DYNAMIC_DISPATCH(count)(bits);
}

void CountingPass::count(std::span<const EncodedRef> tiles, Executor& executor) {
    constexpr std::uint32_t kUnitRuns = 16;
    std::vector<std::size_t> first_units{0};
    for (const EncodedRef& tile : tiles) {
        first_units.push_back(first_units.back() + ceil_div(Tile(tile.data).runs(), kUnitRuns));
    }
    const auto count_unit = [&](std::size_t unit, std::size_t /*thread*/, auto& cells) {
        const auto at = std::ranges::upper_bound(first_units, unit) - 1;
        const Tile tile(tiles[static_cast<std::size_t>(at - first_units.begin())].data);
        const auto first = static_cast<std::uint32_t>(unit - *at) * kUnitRuns;
        const std::uint32_t end = std::min(first + kUnitRuns, tile.runs());
        std::vector<std::uint32_t> sums(questions_.starts.size() - 1);
        Planes planes{};
        std::uint32_t label = 0;
        const std::function found = [&](std::uint32_t pick, std::uint32_t row) {
            offer(pick, questions_.hash(planes, row, label), planes, row);
        };
        for (std::uint32_t i = first; i < end; ++i) {
            const Run run = tile.run(i);
            const Run next = tile.run(i + 1);
            planes = {tile.planes() + run.first, tile.rows()};
            label = run.label;
            HWY_DYNAMIC_DISPATCH(count_run)
            (questions_, planes, next.first - run.first, label, sums.data(), found);
            if (i + 1 < end && next.label == label) continue;
            for (std::size_t leaf = 0; leaf < sums.size(); ++leaf) {
                if (sums[leaf] == 0) continue;
                cells.fold(leaf * questions_.classes + label, std::exchange(sums[leaf], 0));
            }
        }
    };
    counts_->run_units(executor, first_units.back(), executor.width(), count_unit);
}

}  // namespace quarry::trees
#endif
