// Many rows of a distribution at once. Philox is written for vectors; the distributions are plain
// loops over the shared scalar arithmetic, which the compiler vectorizes for each target.
#include <array>
#include <numeric>

#include "kernels/generate/distribution.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/generate/distribution_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::generate::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Philox takes this many vectors at a time, to hide the multiplier's latency.
constexpr std::size_t kVectors = HWY_TARGET == HWY_AVX2 ? 3 : 2;

// Loops over two vectors at a time, or over kVectors, read this many.
constexpr std::size_t padded(std::size_t count) { return round_up(count, 8 * kVectors); }

// All of a batch's arrays stay in the first-level cache.
constexpr std::size_t kBatch = padded(512);
using Batch = std::array<std::uint64_t, kBatch>;

using Points = std::array<double, kBatch>;

struct alignas(64) Blocks {
    Batch rows;
    Batch first;
    Batch second;
};

#if HWY_TARGET == HWY_SCALAR

void encipher(const random::Source& source, std::uint32_t position, std::size_t count,
              Blocks& blocks) {
    for (std::size_t i = 0; i < count; ++i) {
        const random::Words words =
            random::words({source.seed, source.stream, blocks.rows[i]}, position);
        blocks.first[i] = words.first;
        blocks.second[i] = words.second;
    }
}

#else

using Tag = hn::CappedTag<std::uint64_t, 8>;
using Vector = hn::Vec<Tag>;

// Has a value computed where it is written. On AVX2, GCC's own order makes both exclusive ors wait
// for the product, and runs out of registers.
HWY_INLINE Vector settled(Vector value) {
#if HWY_TARGET == HWY_AVX2
    asm volatile("" : "+x"(value.raw));
#endif
    return value;
}

// Each 32-bit word is the low half of a lane, whose high half does not matter.
struct Counter {
    Vector c0, c1, c2, c3;
};

HWY_INLINE Counter philox_round(const Counter& in, Vector k0, Vector k1) {
    const hn::Repartition<std::uint32_t, Tag> halves;
    const Vector p0 = hn::MulEven(hn::BitCast(halves, in.c0), hn::Set(halves, PHILOX_M4x32_0));
    const Vector p1 = hn::MulEven(hn::BitCast(halves, in.c2), hn::Set(halves, PHILOX_M4x32_1));
    return {settled(hn::Xor(hn::ShiftRight<32>(p1), settled(hn::Xor(in.c1, k0)))), p1,
            settled(hn::Xor(hn::ShiftRight<32>(p0), settled(hn::Xor(in.c3, k1)))), p0};
}

HWY_INLINE Vector joined(Vector low, Vector high) {
    return hn::OrAnd(hn::ShiftLeft<32>(high), low, hn::Set(Tag(), 0xffffffff));
}

// random::words for each row.
void encipher(const random::Source& source, std::uint32_t position, std::size_t count,
              Blocks& blocks) {
    const Tag tag;
    const std::size_t lanes = hn::Lanes(tag);
    const std::uint64_t seed = source.seed;
    const Vector stream = hn::Set(tag, static_cast<std::uint32_t>(source.stream));
    for (std::size_t i = 0; i < padded(count); i += kVectors * lanes) {
        std::array<Counter, kVectors> counters;
        for (std::size_t v = 0; v < kVectors; ++v) {
            const Vector rows = hn::Load(tag, &blocks.rows[i + v * lanes]);
            counters[v] = {rows, hn::ShiftRight<32>(rows), hn::Set(tag, position), stream};
        }
#pragma GCC unroll 10
        for (std::uint64_t round = 0; round < 10; ++round) {
            const Vector k0 = hn::Set(tag, seed + round * PHILOX_W32_0);
            const Vector k1 = hn::Set(tag, (seed >> 32) + round * PHILOX_W32_1);
            for (Counter& counter : counters) counter = philox_round(counter, k0, k1);
        }
        for (std::size_t v = 0; v < kVectors; ++v) {
            hn::Store(joined(counters[v].c0, counters[v].c1), tag, &blocks.first[i + v * lanes]);
            hn::Store(joined(counters[v].c2, counters[v].c3), tag, &blocks.second[i + v * lanes]);
        }
    }
}

#endif

void number_rows(std::uint64_t first, std::size_t count, Blocks& blocks) {
    for (std::size_t i = 0; i < padded(count); ++i) blocks.rows[i] = first + i;
}

// Steps::find for many points. Comparing a vector of them with every start beats a search.
void find_steps(const Steps& steps, std::uint64_t used, std::size_t count, const Points& points,
                Batch& found) {
    const hn::CappedTag<double, 8> reals;
    const hn::RebindToUnsigned<decltype(reals)> wholes;
    const std::size_t lanes = hn::Lanes(reals);
    const auto past = [&](auto x, auto start) HWY_ATTR {
        return hn::BitCast(wholes, hn::VecFromMask(reals, hn::Ge(x, start)));
    };
    for (std::size_t i = 0; i < count; i += 2 * lanes) {
        const auto a = hn::LoadU(reals, &points[i]);
        const auto b = hn::LoadU(reals, &points[i + lanes]);
        auto step_a = hn::Zero(wholes);
        auto step_b = step_a;
        for (std::uint64_t step = 1; step < used; ++step) {
            const auto start = hn::Set(reals, steps.starts[step]);
            // Later steps are rare, so most vectors are soon done.
            if (step % 4 == 0 && hn::AllFalse(reals, hn::Ge(hn::Max(a, b), start))) break;
            step_a = hn::Sub(step_a, past(a, start));
            step_b = hn::Sub(step_b, past(b, start));
        }
        hn::StoreU(step_a, wholes, &found[i]);
        hn::StoreU(step_b, wholes, &found[i + lanes]);
    }
}

// A distribution is passed by value, so that the compiler knows that no store changes it.

// Turns each block's two words into two values.
template <Direct Variant>
void map_pairs(const Variant dist, std::size_t pairs, Blocks& blocks,
               std::uint64_t* HWY_RESTRICT out) {
    for (std::size_t i = 0; i < pairs; ++i) {
        out[2 * i] = bits_as<std::uint64_t>(dist.of(blocks.first[i]));
        out[2 * i + 1] = bits_as<std::uint64_t>(dist.of(blocks.second[i]));
    }
}

void map_pairs(const SmallCount& dist, std::size_t pairs, Blocks& blocks,
               std::uint64_t* HWY_RESTRICT out) {
    for (Batch* words : {&blocks.first, &blocks.second}) {
        Points points;
        for (std::size_t i = 0; i < padded(pairs); ++i) points[i] = math::unit((*words)[i]);
        find_steps(dist.counts, Steps::kCount, pairs, points, *words);
    }
    for (std::size_t i = 0; i < pairs; ++i) {
        out[2 * i] = dist.value(blocks.first[i]);
        out[2 * i + 1] = dist.value(blocks.second[i]);
    }
}

// Leaves the values in `first`, and in `second` 1 for those that were rejected.
template <typename Attempter>
HWY_INLINE void attempt_each(std::size_t count, Blocks& blocks, const Attempter& attempter) {
    for (std::size_t i = 0; i < count; ++i) {
        // GCC keeps a const struct in memory, and then does not vectorize.
        auto attempt = attempter(i, random::Words{blocks.first[i], blocks.second[i]});
        blocks.first[i] = bits_as<std::uint64_t>(attempt.value);
        blocks.second[i] = attempt.accepted ? 0 : 1;
    }
}

template <Rejecting Variant>
void attempt_all(const Variant dist, std::size_t count, Blocks& blocks) {
    attempt_each(count, blocks,
                 [&](std::size_t, random::Words words) HWY_ATTR { return dist.attempt(words); });
}

void attempt_all(const Zipf dist, std::size_t count, Blocks& blocks) {
    Points starts;
    Points widths;
    Batch numbers;
    for (std::size_t i = 0; i < padded(count); ++i) starts[i] = dist.point(blocks.first[i]);
    find_steps(dist.octaves, dist.last_octave + 1, count, starts, numbers);
    for (std::size_t i = 0; i < count; ++i) {
        starts[i] = dist.octave(numbers[i]).start;
        widths[i] = dist.octave(numbers[i]).width;
    }
    attempt_each(count, blocks, [&](std::size_t i, random::Words words) HWY_ATTR {
        return dist.attempt(words, {numbers[i], starts[i], widths[i]});
    });
}

template <Direct Variant>
void draw_batch(const Variant& dist, random::Source source, std::span<std::uint64_t> values) {
    if (source.row % 2 == 1) {
        values.front() = draw_row(dist, source);
        values = values.subspan(1);
        ++source.row;
    }
    if (values.size() % 2 == 1) {
        values.back() =
            draw_row(dist, {source.seed, source.stream, source.row + values.size() - 1});
    }
    // These distributions are so quick that memory limits them, unless it is fetched while they
    // work.
    constexpr std::size_t kPairs = padded(64);
    Blocks blocks;
    for (std::size_t done = 0; done < values.size() / 2; done += kPairs) {
        const std::size_t pairs = std::min(kPairs, values.size() / 2 - done);
        std::uint64_t* out = &values[2 * done];
        for (std::size_t i = 0; i < 2 * pairs; i += 8) __builtin_prefetch(out + i, 1);
        number_rows(source.row / 2 + done, pairs, blocks);
        encipher(source, 0, pairs, blocks);
        map_pairs(dist, pairs, blocks, out);
    }
}

// Each round makes the next attempt for all the rows that are still rejected.
template <Rejecting Variant>
void draw_batch(const Variant& dist, random::Source source, std::span<std::uint64_t> values) {
    Blocks blocks;
    std::size_t waiting = values.size();
    number_rows(source.row, waiting, blocks);
    for (std::uint32_t position = 0; waiting > 0; ++position) {
        encipher(source, position, waiting, blocks);
        attempt_all(dist, waiting, blocks);
        if (position == 0 && std::reduce(&blocks.second[0], &blocks.second[0] + waiting) == 0) {
            return copy_to(std::span(blocks.first).first(waiting), values.data());
        }
        std::size_t kept = 0;
        for (std::size_t i = 0; i < waiting; ++i) {
            const std::uint64_t row = blocks.rows[i];
            values[row - source.row] = blocks.first[i];
            blocks.rows[kept] = row;
            kept += blocks.second[i];
        }
        waiting = kept;
    }
}

template <typename Variant>
void draw_batch(const Variant& dist, random::Source source, std::span<std::uint64_t> values) {
    for (std::uint64_t& value : values) {
        value = draw_row(dist, source);
        ++source.row;
    }
}

}  // namespace

void draw_rows(const Sampler& sampler, std::uint64_t first_row, std::span<std::uint64_t> values) {
    while (!values.empty()) {
        // Rows count through 2^64 to 0, and a pair's number does not follow them there.
        const std::uint64_t before_zero = first_row == 0 ? kBatch : -first_row;
        const std::size_t count = std::min({kBatch, values.size(), before_zero});
        std::visit(
            [&](const auto& dist) {
                draw_batch(dist, sampler.source(first_row), values.first(count));
            },
            sampler.variant());
        first_row += count;
        values = values.subspan(count);
    }
}

}  // namespace quarry::generate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::generate {

HWY_EXPORT(draw_rows);

void Sampler::draw(std::uint64_t first_row, std::span<std::uint64_t> values) const {
    HWY_DYNAMIC_DISPATCH(draw_rows)(*this, first_row, values);
}

}  // namespace quarry::generate
#endif
