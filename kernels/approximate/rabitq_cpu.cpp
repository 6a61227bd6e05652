#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/approximate/rabitq.h"
#include "kernels/core/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/approximate/rabitq_cpu.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::approximate::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t kRows = BlockLayout::kRows;

// Each stage turns neighbours into their sum and their difference. The signs hold the scaling.
void mix_round(std::span<const float> signs, float* HWY_RESTRICT values,
               float* HWY_RESTRICT other) {
    const std::size_t half = signs.size() / 2;
    const auto stage = [half](const float* HWY_RESTRICT from, float* HWY_RESTRICT to) HWY_ATTR {
        for (std::size_t i = 0; i < half; ++i) {
            to[i] = from[2 * i] + from[2 * i + 1];
            to[half + i] = from[2 * i] - from[2 * i + 1];
        }
    };
    for (std::size_t i = 0; i < signs.size(); ++i) values[i] *= signs[i];
    for (std::size_t reach = 1; reach < signs.size(); reach *= 4) {
        stage(values, other);
        stage(other, values);
    }
}

// In one order on every processor.
template <typename Term>
HWY_INLINE float sum_of(std::size_t count, const Term& term) {
    std::array<float, 16> parts{};
    std::size_t i = 0;
    for (; i + parts.size() <= count; i += parts.size()) {
        for (std::size_t j = 0; j < parts.size(); ++j) parts[j] += term(i + j);
    }
    for (; i < count; ++i) parts[0] += term(i);
    for (std::size_t j = 0; j < 8; ++j) parts[j] += parts[8 + j];
    return ((parts[0] + parts[4]) + (parts[1] + parts[5])) +
           ((parts[2] + parts[6]) + (parts[3] + parts[7]));
}

BitFactors encode_residual(const Residual& residual, float curvature,
                           std::uint8_t* HWY_RESTRICT bits) {
    const float* HWY_RESTRICT y = residual.row.data();
    const float* HWY_RESTRICT c = residual.centroid.data();
    const float* HWY_RESTRICT ry = residual.rotated_row.data();
    const float* HWY_RESTRICT rc = residual.rotated_centroid.data();
    const std::size_t dimensions = residual.row.size();
    const std::size_t count = residual.rotated_row.size();

    const std::size_t bytes = count / 8;
    for (std::size_t j = 0; j < bytes; ++j) {
        unsigned byte = 0;
        for (std::size_t b = 0; b < 8; ++b)
            byte |= ry[b * bytes + j] > rc[b * bytes + j] ? 1U << b : 0;
        bits[j] = static_cast<std::uint8_t>(byte);
    }
    const float square =
        sum_of(dimensions, [&](std::size_t i) HWY_ATTR { return (y[i] - c[i]) * (y[i] - c[i]); });
    const float magnitude =
        sum_of(count, [&](std::size_t i) HWY_ATTR { return std::abs(ry[i] - rc[i]); });
    const float scale = magnitude > 0 ? square / magnitude : 0;
    if (curvature == 0) return {0, scale};
    const float along =
        sum_of(count, [&](std::size_t i) HWY_ATTR { return ry[i] > rc[i] ? rc[i] : -rc[i]; });
    return {square / 2 + scale * along, scale};
}

// An entry is the sum of the levels at its set bits, less that of all the negative ones.
void fill_table(std::span<const std::int8_t> levels, std::uint8_t* HWY_RESTRICT sums) {
    static constexpr auto kMasks = [] {
        std::array<std::array<std::int8_t, 16>, 4> masks{};
        for (std::size_t bit = 0; bit < 4; ++bit) {
            for (std::size_t half = 0; half < 16; ++half)
                masks[bit][half] = (half >> bit & 1) != 0 ? -1 : 0;
        }
        return masks;
    }();
    const std::size_t bytes = levels.size() / 8;
    for (std::size_t table = 0; table < 2 * bytes; ++table, sums += 16) {
        std::array<std::int8_t, 4> own{};
        int least = 0;
        for (std::size_t bit = 0; bit < 4; ++bit) {
            own[bit] = levels[(4 * (table % 2) + bit) * bytes + table / 2];
            least += std::min<int>(own[bit], 0);
        }
#pragma GCC unroll 1
        for (std::size_t half = 0; half < 16; ++half) {
            sums[half] = static_cast<std::uint8_t>(
                (own[0] & kMasks[0][half]) + (own[1] & kMasks[1][half]) +
                (own[2] & kMasks[2][half]) + (own[3] & kMasks[3][half]) - least);
        }
    }
}

// The sums of a block's rows. Four entries of the table fit a byte, and all of a row's 16 bits.
HWY_INLINE void sum_block(std::span<const std::uint8_t> table, const std::uint8_t* bits,
                          std::int32_t* sums) {
    const std::size_t bytes = table.size() / 32;
#if HWY_TARGET == HWY_SCALAR
    std::fill_n(sums, kRows, 0);
    for (std::size_t i = 0; i < bytes * kRows; ++i)
        sums[i % kRows] +=
            table[i / kRows * 32 + bits[i] % 16] + table[i / kRows * 32 + 16 + bits[i] / 16];
#else
    const hn::CappedTag<std::uint8_t, kRows> u8;
    const hn::Repartition<std::uint16_t, decltype(u8)> u16;
    const auto low = hn::Set(u8, 15);
    for (std::size_t row = 0; row < kRows; row += hn::Lanes(u8)) {
        const auto look_up = [&](std::size_t byte) HWY_ATTR {
            const auto own = hn::LoadU(u8, bits + byte * kRows + row);
            const auto high =
                hn::And(hn::BitCast(u8, hn::ShiftRight<4>(hn::BitCast(u16, own))), low);
            return hn::Add(
                hn::TableLookupBytes(hn::LoadDup128(u8, &table[32 * byte]), hn::And(own, low)),
                hn::TableLookupBytes(hn::LoadDup128(u8, &table[32 * byte + 16]), high));
        };
        auto both = hn::Zero(u16);  // the even rows, plus 256 times the odd ones
        auto odd = hn::Zero(u16);
        for (std::size_t byte = 0; byte < bytes; byte += 2) {
            hwy::Prefetch(bits + byte * kRows + 2 * kKiB);
            const auto four = hn::BitCast(u16, hn::Add(look_up(byte), look_up(byte + 1)));
            both = hn::Add(both, four);
            odd = hn::Add(odd, hn::ShiftRight<8>(four));
        }
        std::array<std::uint16_t, kRows> halves;
        hn::StoreU(hn::Sub(both, hn::ShiftLeft<8>(odd)), u16, halves.data());
        hn::StoreU(odd, u16, &halves[kRows / 2]);
        for (std::size_t i = 0; i < hn::Lanes(u16); ++i) {
            sums[row + 2 * i] = halves[i];
            sums[row + 2 * i + 1] = halves[kRows / 2 + i];
        }
    }
#endif
}

void scan_blocks(const QueryTable::View& table, const QueryTable::Scan& scan,
                 std::vector<QueryTable::Estimate>& out) {
    const BlockLayout layout{table.sums.size() / 32};
    const hn::CappedTag<float, 8> f;
    const hn::Rebind<std::int32_t, decltype(f)> ints;
    const std::byte* block = scan.blocks;
    for (std::size_t first = 0; first < scan.rows; first += kRows, block += layout.block_bytes()) {
        std::array<std::int32_t, kRows> sums;
        sum_block(table.sums, reinterpret_cast<const std::uint8_t*>(block), sums.data());
        const auto* bases = reinterpret_cast<const float*>(block + layout.bases_at());
        const auto* scales = reinterpret_cast<const float*>(block + layout.scales_at());
        const auto* places = reinterpret_cast<const std::uint32_t*>(block + layout.places_at());
        for (std::size_t line = layout.bases_at(); line < layout.block_bytes(); line += 64)
            hwy::Prefetch(block + line + 2 * kKiB);
        std::array<float, kRows> lowers;
        std::uint64_t within = 0;
        for (std::size_t i = 0; i < kRows; i += hn::Lanes(f)) {
            const auto product = hn::Add(
                hn::Mul(hn::ConvertTo(f, hn::LoadU(ints, &sums[i])), hn::Set(f, table.step)),
                hn::Set(f, table.offset + scan.margin));
            const auto lower =
                hn::Sub(hn::LoadU(f, bases + i), hn::Mul(hn::LoadU(f, scales + i), product));
            hn::StoreU(lower, f, &lowers[i]);
            std::uint64_t marks = 0;
            hn::StoreMaskBits(f, hn::Le(lower, hn::Set(f, scan.limit)),
                              reinterpret_cast<std::uint8_t*>(&marks));
            within |= marks << i;
        }
        if (scan.rows - first < kRows) within &= (std::uint64_t{1} << (scan.rows - first)) - 1;
        for (; within != 0; within &= within - 1) {
            const int i = std::countr_zero(within);
            out.push_back({lowers[i], places[i], scales[i]});
        }
    }
}

}  // namespace quarry::approximate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::approximate {

HWY_EXPORT(mix_round);
HWY_EXPORT(encode_residual);
HWY_EXPORT(fill_table);
HWY_EXPORT(scan_blocks);

namespace {

constexpr auto kRotationStream = static_cast<random::Stream>(2105);
constexpr std::size_t kRounds = 3;

}  // namespace

// The error's variance is pi / 2 - 1 over the bits for whole rotations, and tends to pi / 2 over
// them for a small part of one.
Rotation::Rotation(std::uint32_t dimensions, std::uint32_t bits, std::uint64_t seed)
    : length_(whole_bits(dimensions)),
      bits_(round_up(bits, 16U)),
      signs_(kRounds * round_up(bits_, length_)) {
    const double rest = bits_ % length_;
    const double variance =
        std::numbers::pi / 2 - 1 + rest * (length_ - rest) / (double{1} * bits_ * length_);
    deviation_ = static_cast<float>(std::sqrt(2 / std::numbers::pi * variance * bits_ / length_));

    float scaling = 1;
    for (std::size_t reach = 1; reach < length_; reach *= 4) scaling /= 2;
    random::Sequence draws({seed, kRotationStream, 0});
    for (float& sign : signs_) sign = draws.next() % 2 == 0 ? scaling : -scaling;
}

void Rotation::rotate(std::span<const float> point, std::span<float> out,
                      std::vector<float>& scratch) const {
    scratch.resize(std::size_t{2} * length_);
    std::span<const float> signs = signs_;
    for (; !out.empty(); out = out.subspan(std::min<std::size_t>(out.size(), length_))) {
        std::fill(std::copy(point.begin(), point.end(), scratch.begin()), scratch.begin() + length_,
                  0.0F);
        for (std::size_t round = 0; round < kRounds; ++round, signs = signs.subspan(length_)) {
            const std::span<const float> own = signs.first(length_);
            HWY_DYNAMIC_DISPATCH(mix_round)(own, scratch.data(), &scratch[length_]);
        }
        std::copy_n(scratch.begin(), std::min<std::size_t>(out.size(), length_), out.begin());
    }
}

BitFactors encode_bits(const Residual& residual, float curvature, std::uint8_t* bits) {
    return HWY_DYNAMIC_DISPATCH(encode_residual)(residual, curvature, bits);
}

// Rounding its four levels adds up to 2 to an entry.
void QueryTable::set(std::span<const float> query) {
    const std::size_t bytes = query.size() / 8;
    float widest = 0x1p-100F;
    for (std::size_t table = 0; table < 2 * bytes; ++table) {
        float reach = 0;
        for (std::size_t bit = 0; bit < 4; ++bit)
            reach += std::abs(query[(4 * (table % 2) + bit) * bytes + table / 2]);
        widest = std::max(widest, reach);
    }
    const std::size_t largest =
        std::min<std::size_t>(63, UINT16_MAX / std::max<std::size_t>(2 * bytes, 1));
    const float unit = widest / static_cast<float>(largest - 2);
    const float inverse = 1 / unit;
    levels_.resize(query.size());
    std::ranges::transform(query, levels_.begin(), [inverse](float value) {
        return static_cast<std::int8_t>(value * inverse + std::copysign(0.5F, value));
    });
    int total = 0;
    for (const std::int8_t level : levels_) total += std::abs(level);
    step_ = 2 * unit;
    offset_ = -unit * static_cast<float>(total);
    deviation_ = unit * std::sqrt(static_cast<float>(query.size()) / 12);
    sums_.resize(32 * bytes);
    HWY_DYNAMIC_DISPATCH(fill_table)(levels_, sums_.data());
}

void QueryTable::scan(const Scan& scan, std::vector<Estimate>& out) const {
    HWY_DYNAMIC_DISPATCH(scan_blocks)(view(), scan, out);
}

}  // namespace quarry::approximate
#endif
