// Many rows of a distribution at once. Philox is written for vectors; the laws are plain loops over
// the shared scalar arithmetic, which the compiler vectorizes for each target.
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

// All of a batch's arrays stay in the first-level cache.
constexpr std::size_t kBatch = 512;
using Batch = std::array<std::uint64_t, kBatch>;

using Points = std::array<double, kBatch>;

// Loops over two vectors at a time read this many.
constexpr std::size_t padded(std::size_t count) { return round_up<std::size_t>(count, 16); }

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

// Each 32-bit word of the counter is the low half of a lane, whose high half does not matter.
HWY_INLINE void philox_round(Vector& c0, Vector& c1, Vector& c2, Vector& c3, Vector k0, Vector k1) {
    const hn::Repartition<std::uint32_t, Tag> halves;
    const Vector p0 = hn::MulEven(hn::BitCast(halves, c0), hn::Set(halves, PHILOX_M4x32_0));
    const Vector p1 = hn::MulEven(hn::BitCast(halves, c2), hn::Set(halves, PHILOX_M4x32_1));
    c0 = hn::Xor(hn::ShiftRight<32>(p1), hn::Xor(c1, k0));
    c2 = hn::Xor(hn::ShiftRight<32>(p0), hn::Xor(c3, k1));
    c1 = p1;
    c3 = p0;
}

HWY_INLINE Vector joined(Vector low, Vector high) {
    return hn::OrAnd(hn::ShiftLeft<32>(high), low, hn::Set(Tag(), 0xffffffff));
}

// random::words for each row. Two vectors at a time hide the multiplier's latency.
void encipher(const random::Source& source, std::uint32_t position, std::size_t count,
              Blocks& blocks) {
    const Tag tag;
    const std::size_t lanes = hn::Lanes(tag);
    const std::uint64_t seed = source.seed;
    const Vector stream = hn::Set(tag, static_cast<std::uint32_t>(source.stream));
    for (std::size_t i = 0; i < count; i += 2 * lanes) {
        Vector a0 = hn::Load(tag, &blocks.rows[i]);
        Vector b0 = hn::Load(tag, &blocks.rows[i + lanes]);
        Vector a1 = hn::ShiftRight<32>(a0);
        Vector b1 = hn::ShiftRight<32>(b0);
        Vector a2 = hn::Set(tag, position);
        Vector b2 = a2;
        Vector a3 = stream;
        Vector b3 = stream;
#pragma GCC unroll 10
        for (std::uint64_t round = 0; round < 10; ++round) {
            const Vector k0 = hn::Set(tag, seed + round * PHILOX_W32_0);
            const Vector k1 = hn::Set(tag, (seed >> 32) + round * PHILOX_W32_1);
            philox_round(a0, a1, a2, a3, k0, k1);
            philox_round(b0, b1, b2, b3, k0, k1);
        }
        hn::Store(joined(a0, a1), tag, &blocks.first[i]);
        hn::Store(joined(b0, b1), tag, &blocks.first[i + lanes]);
        hn::Store(joined(a2, a3), tag, &blocks.second[i]);
        hn::Store(joined(b2, b3), tag, &blocks.second[i + lanes]);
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

// Laws are passed by value, so that the compiler knows that no store changes them.

// Turns words into values.
template <Direct Law>
void map_words(const Law law, std::size_t count, Batch& words) {
    for (std::size_t i = 0; i < count; ++i) words[i] = bits_as<std::uint64_t>(law.of(words[i]));
}

void map_words(const SmallCount& law, std::size_t count, Batch& words) {
    Points points;
    for (std::size_t i = 0; i < padded(count); ++i) points[i] = math::unit(words[i]);
    find_steps(law.counts, Steps::kCount, count, points, words);
    for (std::size_t i = 0; i < count; ++i) words[i] = law.value(words[i]);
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

template <Rejecting Law>
void attempt_all(const Law law, std::size_t count, Blocks& blocks) {
    attempt_each(count, blocks,
                 [&](std::size_t, random::Words words) HWY_ATTR { return law.attempt(words); });
}

void attempt_all(const Zipf law, std::size_t count, Blocks& blocks) {
    Points starts;
    Points widths;
    Batch numbers;
    for (std::size_t i = 0; i < padded(count); ++i) starts[i] = law.point(blocks.first[i]);
    find_steps(law.octaves, law.last_octave + 1, count, starts, numbers);
    for (std::size_t i = 0; i < count; ++i) {
        starts[i] = law.octave(numbers[i]).start;
        widths[i] = law.octave(numbers[i]).width;
    }
    attempt_each(count, blocks, [&](std::size_t i, random::Words words) HWY_ATTR {
        return law.attempt(words, {numbers[i], starts[i], widths[i]});
    });
}

template <Direct Law>
void draw_batch(const Law& law, random::Source source, std::span<std::uint64_t> values) {
    if (source.row % 2 == 1) {
        values.front() = draw_row(law, source);
        values = values.subspan(1);
        ++source.row;
    }
    if (values.size() % 2 == 1) {
        values.back() = draw_row(law, {source.seed, source.stream, source.row + values.size() - 1});
    }
    // These laws are so quick that memory limits them, unless it is fetched while they work.
    constexpr std::size_t kPairs = 64;
    Blocks blocks;
    for (std::size_t done = 0; done < values.size() / 2; done += kPairs) {
        const std::size_t pairs = std::min(kPairs, values.size() / 2 - done);
        std::uint64_t* out = &values[2 * done];
        for (std::size_t i = 0; i < 2 * pairs; i += 8) __builtin_prefetch(out + i, 1);
        number_rows(source.row / 2 + done, pairs, blocks);
        encipher(source, 0, pairs, blocks);
        map_words(law, pairs, blocks.first);
        map_words(law, pairs, blocks.second);
        for (std::size_t i = 0; i < pairs; ++i) {
            out[2 * i] = blocks.first[i];
            out[2 * i + 1] = blocks.second[i];
        }
    }
}

// Each round makes the next attempt for all the rows that are still rejected.
template <Rejecting Law>
void draw_batch(const Law& law, random::Source source, std::span<std::uint64_t> values) {
    Blocks blocks;
    std::size_t waiting = values.size();
    number_rows(source.row, waiting, blocks);
    for (std::uint32_t position = 0; waiting > 0; ++position) {
        encipher(source, position, waiting, blocks);
        attempt_all(law, waiting, blocks);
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

template <typename Law>
void draw_batch(const Law& law, random::Source source, std::span<std::uint64_t> values) {
    for (std::uint64_t& value : values) {
        value = draw_row(law, source);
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
            [&](const auto& law) {
                draw_batch(law, sampler.source(first_row), values.first(count));
            },
            sampler.law());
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
