#include <array>
#include <bit>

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

// Of a multiple of 16 values. The sum of the products wraps around, and that of their upper halves
// tells by how much.
HWY_INLINE ExactMoment dot(const Word* a, const Word* b, std::size_t count) {
#if HWY_TARGET == HWY_SCALAR
    ExactMoment sum = 0;
    for (std::size_t i = 0; i < count; ++i) sum += moment_term(1, a[i], b[i]);
    return sum;
#else
    const Keys narrow;
    const hn::RepartitionToWide<Keys> wide;
    const auto odd = [&](auto some) HWY_ATTR {
        return hn::BitCast(narrow, hn::ShiftRight<32>(hn::BitCast(wide, some)));
    };
    auto wrapped = hn::Zero(wide);
    auto high = hn::Zero(wide);
    for (std::size_t i = 0; i < count; i += hn::Lanes(narrow)) {
        const auto x = hn::LoadU(narrow, a + i);
        const auto y = hn::LoadU(narrow, b + i);
        const auto pair = hn::Add(hn::MulEven(x, y), hn::MulEven(odd(x), odd(y)));
        wrapped = hn::Add(wrapped, pair);
        high = hn::Add(high, hn::ShiftRight<32>(pair));
    }
    const std::uint64_t upper = hn::GetLane(hn::SumOfLanes(wide, high));
    return (ExactMoment{upper} << 32) +
           (hn::GetLane(hn::SumOfLanes(wide, wrapped)) - (upper << 32));
#endif
}

// Copies each factor of a block of the rows side by side, and then takes their products. A weighted
// factor has 62 bits, so it takes two products of 31.
void sum_moments(const MomentPlanes& layout, Planes planes, std::span<const std::uint16_t> rows,
                 ExactMoment* sums) {
    if (layout.variables == 0 || (layout.variables == 1 && !layout.weighted)) {
        const Word* values = planes[layout.first];
        std::uint64_t sum = 0;
        ExactMoment squares = 0;
        for (const std::uint16_t row : rows) {
            sum += values[row];
            squares += std::uint64_t{values[row]} * values[row];
        }
        sums[0] += layout.weighted ? sum : rows.size();
        if (layout.weighted) return;
        sums[moment_of(1, 0)] += sum;
        sums[moment_of(1, 1)] += squares;
        return;
    }
    constexpr std::size_t kBlock = 256;
    alignas(64) std::array<std::array<Word, kBlock>, kMaxFactors> factors;
    alignas(64) std::array<Word, kBlock> low{};
    alignas(64) std::array<Word, kBlock> high{};
    while (!rows.empty()) {
        const std::span block = rows.first(std::min(rows.size(), kBlock));
        rows = rows.subspan(block.size());
        const std::size_t padded = round_up<std::size_t>(block.size(), 16);
        for (std::uint32_t a = 0; a <= layout.variables; ++a) {
            Word* own = factors[a].data();
            for (std::size_t i = 0; i < block.size(); ++i)
                own[i] = layout.factor(planes, block[i], a);
            std::fill(own + block.size(), own + padded, 0);
            for (std::size_t i = 0; layout.weighted && i < block.size(); ++i) {
                const std::uint64_t product =
                    std::uint64_t{own[i]} * layout.weight(planes, block[i]);
                low[i] = product % kFixedEnd;
                high[i] = product / kFixedEnd;
            }
            for (std::uint32_t b = 0; b <= a; ++b) {
                const Word* other = factors[b].data();
                sums[moment_of(a, b)] += layout.weighted
                                             ? dot(high.data(), other, padded) * kFixedEnd +
                                                   dot(low.data(), other, padded)
                                             : dot(own, other, padded);
            }
        }
    }
}

// Adds to each leaf's sum and moments, and calls found(pick, row) for the rows of the cells that
// have a pick.
void count_run(const Questions& questions, Planes planes, std::uint32_t rows, std::uint32_t label,
               std::uint32_t* sums, ExactMoment* moments,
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
            const std::uint32_t wanted = questions.layout.moments();
            if (pick == kNoPick && wanted == 0) continue;
            std::array<std::uint16_t, kRunRows> chosen;
            for (std::uint32_t w = 0, at = 0; w < words; ++w) {
                for (std::uint64_t rest = bits[w]; rest != 0; rest &= rest - 1)
                    chosen[at++] = 64 * w + std::countr_zero(rest);
            }
            if (wanted > 0) {
                sum_moments(questions.layout, planes, {chosen.data(), sum},
                            moments + leaf * wanted);
            }
            for (std::uint32_t i = 0; pick != kNoPick && i < sum; ++i) found(pick, chosen[i]);
        }
    }
}

}  // namespace quarry::trees::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::trees {

HWY_EXPORT(mark);
HWY_EXPORT(count);
HWY_EXPORT(sum_moments);
HWY_EXPORT(count_run);

void mark_left(const Probe& probe, const Word* words, Planes planes,
               std::span<std::uint64_t> left) {
    HWY_DYNAMIC_DISPATCH(mark)(probe, words, planes, left);
}

std::uint32_t count_bits(std::span<const std::uint64_t> bits) {
    return HWY_DYNAMIC_DISPATCH(count)(bits);
}

void add_moments(const MomentPlanes& layout, Planes planes, std::span<const std::uint16_t> rows,
                 ExactMoment* sums) {
    HWY_DYNAMIC_DISPATCH(sum_moments)(layout, planes, rows, sums);
}

void CountingPass::count(std::span<const EncodedRef> tiles, Executor& executor) {
    const std::size_t wanted = questions_.layout.moments();
    const std::uint32_t unit_runs = wanted == 0 ? 16 : 4;
    std::vector<std::size_t> first_units{0};
    for (const EncodedRef& tile : tiles) {
        first_units.push_back(first_units.back() + ceil_div(Tile(tile.data).runs(), unit_runs));
    }
    const auto count_unit = [&](std::size_t unit, std::size_t /*thread*/, auto& cells) {
        const auto at = std::ranges::upper_bound(first_units, unit) - 1;
        const Tile tile(tiles[static_cast<std::size_t>(at - first_units.begin())].data);
        const auto first = static_cast<std::uint32_t>(unit - *at) * unit_runs;
        const std::uint32_t end = std::min(first + unit_runs, tile.runs());
        std::vector<std::uint32_t> sums(questions_.starts.size() - 1);
        std::vector<ExactMoment> moments(sums.size() * wanted);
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
            (questions_, planes, next.first - run.first, label, sums.data(), moments.data(), found);
            if (i + 1 < end && next.label == label) continue;
            for (std::size_t leaf = 0; leaf < sums.size(); ++leaf) {
                if (sums[leaf] == 0) continue;
                const std::size_t cell = leaf * questions_.classes + label;
                cells.fold(cell, std::exchange(sums[leaf], 0));
                if (wanted == 0) continue;
                const std::span own = std::span(moments).subspan(leaf * wanted, wanted);
                fold_moments(cell, own);
                std::ranges::fill(own, 0);
            }
        }
    };
    counts_->run_units(executor, first_units.back(), executor.width(), count_unit);
}

}  // namespace quarry::trees
#endif
