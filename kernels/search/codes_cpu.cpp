#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/search/codes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/search/codes_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::search::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Directions are padded with zeros to a multiple of 16 values.
using Floats = hn::CappedTag<float, 16>;

float largest_magnitude(std::span<const float> direction) {
    const Floats f;
    auto largest = hn::Zero(f);
    for (std::size_t i = 0; i < direction.size(); i += hn::Lanes(f)) {
        largest = hn::Max(largest, hn::Abs(hn::LoadU(f, &direction[i])));
    }
    return hn::GetLane(hn::MaxOfLanes(f, largest));
}

float squared_length(std::span<const float> direction) {
    const Floats f;
    auto squares = hn::Zero(f);
    for (std::size_t i = 0; i < direction.size(); i += hn::Lanes(f)) {
        const auto value = hn::LoadU(f, &direction[i]);
        squares = hn::MulAdd(value, value, squares);
    }
    return hn::GetLane(hn::SumOfLanes(f, squares));
}

// Returns the squared length of what rounding changed, and its product with the direction.
std::pair<float, float> round_to_integers(std::span<const float> direction, float step,
                                          std::int16_t* codes) {
    const Floats f;
    const hn::Rebind<std::int16_t, Floats> narrow;
    auto squares = hn::Zero(f);
    auto along = hn::Zero(f);
    for (std::size_t i = 0; i < direction.size(); i += hn::Lanes(f)) {
        const auto value = hn::LoadU(f, &direction[i]);
        const auto code = hn::NearestInt(hn::Mul(value, hn::Set(f, 1 / step)));
        hn::StoreU(hn::DemoteTo(narrow, code), narrow, codes + i);
        const auto lost = hn::NegMulAdd(hn::ConvertTo(f, code), hn::Set(f, step), value);
        squares = hn::MulAdd(lost, lost, squares);
        along = hn::MulAdd(lost, value, along);
    }
    return {hn::GetLane(hn::SumOfLanes(f, squares)), hn::GetLane(hn::SumOfLanes(f, along))};
}

// Returns the squared length of what rounding changed.
float round_to_halves(std::span<const float> direction, std::int16_t* codes) {
    const Floats f;
    const hn::Rebind<hwy::float16_t, Floats> narrow;
    auto squares = hn::Zero(f);
    for (std::size_t i = 0; i < direction.size(); i += hn::Lanes(f)) {
        const auto value = hn::LoadU(f, &direction[i]);
        const auto code = hn::DemoteTo(narrow, value);
        hn::StoreU(code, narrow, reinterpret_cast<hwy::float16_t*>(codes + i));
        const auto lost = hn::Sub(value, hn::PromoteTo(f, code));
        squares = hn::MulAdd(lost, lost, squares);
    }
    return hn::GetLane(hn::SumOfLanes(f, squares));
}

// Puts a row's integers into its lane of a group, and raises the group's rests to the row's own.
void interleave(const std::byte* code, std::uint32_t pairs, std::size_t lane, std::byte* group) {
    if (pairs == 0) __builtin_unreachable();  // a vector has a dimension
    const std::int8_t* integers = RowCode::integers(code);
    for (std::size_t pair = 0; pair < pairs; ++pair)
        std::memcpy(group + pair * int8::kPairBytes + 2 * lane, integers + 2 * pair, 2);

    // A little more than the step covers the rounding of the root and the product.
    const float step = int8::step(RowCode::at(code).scales) * 1.0001F;
    auto* rests = reinterpret_cast<float*>(group + int8::rests_at(pairs));
    int squares = 0;
    for (std::size_t stage = int8::stages(pairs) - 1, end = std::size_t{2} * pairs; stage > 0;
         --stage) {
        const std::size_t first = 2 * stage * int8::stage_pairs(pairs);
        for (std::size_t i = first; i < end; ++i) squares += integers[i] * integers[i];
        end = first;
        rests[stage - 1] =
            std::max(rests[stage - 1], step * std::sqrt(static_cast<float>(squares)));
    }
}

}  // namespace quarry::search::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::search {

HWY_EXPORT(largest_magnitude);
HWY_EXPORT(squared_length);
HWY_EXPORT(round_to_integers);
HWY_EXPORT(round_to_halves);
HWY_EXPORT(interleave);

namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

// The least float at or above `value` whose lower 16 bits are zero.
float shortened(float value) {
    return bits_as<float>((bits_as<std::uint32_t>(value) + 0xffffU) & 0xffff0000U);
}

template <typename T>
void store(std::byte* at, T value) {
    std::memcpy(at, &value, sizeof value);
}

using Rests = std::array<float, int8::kMaxStages>;

// One direction at a time, and its codes.
class Rounder {
public:
    explicit Rounder(std::uint32_t dimensions)
        : dimensions_(dimensions),
          direction_(round_up(dimensions, fp16::kStepDimensions)),
          codes_(direction_.size()) {}

    std::span<float> direction() { return std::span(direction_).first(dimensions_); }

    struct Rounded {
        float step;
        float error;
        float along;  // the part of the error that lies along the direction
    };

    Rounded to_integers(int levels) {
        const float largest = HWY_DYNAMIC_DISPATCH(largest_magnitude)(direction_);
        const float step = largest > 0 ? shortened(largest / static_cast<float>(levels)) : 1;
        const auto [squares, along] =
            HWY_DYNAMIC_DISPATCH(round_to_integers)(direction_, step, codes_.data());
        return {step, most_length(squares), std::abs(along) + allowance(std::sqrt(squares))};
    }

    float to_halves() {
        return most_length(HWY_DYNAMIC_DISPATCH(round_to_halves)(direction_, codes_.data()));
    }

    // Its pairs, and then its rests. Nothing follows the last stage.
    void write_query(std::byte* out) const {
        const std::uint32_t pairs = int8::pairs(dimensions_);
        Rests rests{};
        std::span<const float> before = direction_;
        float squares = 0;
        for (std::size_t stage = int8::stages(pairs) - 1; stage > 0; --stage) {
            const std::size_t first = 2 * stage * int8::stage_pairs(pairs);
            squares += HWY_DYNAMIC_DISPATCH(squared_length)(before.subspan(first));
            before = before.first(first);
            rests[stage - 1] = most_length(squares);
        }
        const std::size_t bytes = 2 * sizeof(std::int16_t) * pairs;
        std::memcpy(out, codes_.data(), bytes);
        std::memcpy(out + bytes, rests.data(), int8::stages(pairs) * sizeof(float));
    }

    void write_int8(std::byte* code, RowCode header) const {
        store(code, header);
        std::ranges::transform(std::span(codes_).first(round_up(dimensions_, 4U)),
                               code + sizeof header,
                               [](std::int16_t value) { return static_cast<std::byte>(value); });
    }

    void write_fp16(std::byte* block, std::size_t row) const {
        const std::int16_t* codes = codes_.data();
        const std::size_t octets = codes_.size() / 8;
        for (std::size_t octet = 0; octet < octets; ++octet) {
            std::memcpy(block + octet * fp16::kOctetBytes + 16 * row, codes + 8 * octet, 16);
        }
    }

private:
    // For a float32 sum of up to 16,000 products, and for the direction's own rounding.
    static float allowance(float length) { return length * 0.002F + 0x1p-22F; }
    static float most_length(float squares) {
        return std::sqrt(squares) + allowance(std::sqrt(squares));
    }

    std::uint32_t dimensions_;
    std::vector<float> direction_;
    std::vector<std::int16_t> codes_;
};

// The error is rounded up until it ends in the bits of its share.
std::uint32_t scales_of(const Rounder::Rounded& rounded) {
    const auto halvings = static_cast<std::uint32_t>(
        std::clamp(std::ilogb(rounded.error / rounded.along), 0, int{int8::kShareMask}));
    const std::uint32_t error = bits_as<std::uint32_t>(shortened(rounded.error)) >> 16;
    return bits_as<std::uint32_t>(rounded.step) | (error + ((halvings - error) & int8::kShareMask));
}

// As in a RowCode.
float norm_of(const CentringTransform::Polar& polar) {
    if (polar.kind == CentringTransform::Kind::regular) return static_cast<float>(polar.norm);
    return polar.kind == CentringTransform::Kind::blank ? kNaN : INFINITY;
}

// A copy has padding in the place of a row that is not regular.
float scanned_norm(float norm, std::uint32_t row, QuantizerMetadata& metadata) {
    if (std::isfinite(norm)) return norm;
    (std::isnan(norm) ? metadata.blanks : metadata.outliers).push_back(row);
    return kNaN;
}

// Tensor cores align a step's products to the largest and truncate. Every partial sum is at most 1
// in size, so each dimension and each step costs at most 2^-23.
float tensor_core_error(std::uint32_t dimensions) {
    return static_cast<float>(dimensions + fp16::kStepDimensions) * 1.25F * 0x1p-23F;
}

std::size_t bytes_for(std::size_t rows, Precision precision, std::uint32_t dimensions) {
    return ceil_div<std::size_t>(rows, kBlockRows) * block_bytes(precision, dimensions);
}

}  // namespace

std::size_t Codes::bytes(const TileView& tile) const {
    return bytes_for(tile.rows(), precision_, centring_.dimensions());
}

void encode_rows(const CentringTransform& centring, std::span<const float> rows, std::byte* codes) {
    const std::uint32_t dimensions = centring.dimensions();
    Rounder rounder(dimensions);
    for (; !rows.empty(); rows = rows.subspan(dimensions), codes += code_bytes(dimensions)) {
        const float norm = norm_of(centring.place_row(rows.first(dimensions), rounder.direction()));
        rounder.write_int8(codes, {norm, scales_of(rounder.to_integers(127))});
    }
}

void encode_point(std::span<const float> point, std::byte* code) {
    Rounder rounder(static_cast<std::uint32_t>(point.size()));
    const double length = norm(point);
    std::ranges::transform(point, rounder.direction().begin(), [&](float value) {
        return length > 0 ? static_cast<float>(value / length) : 0;
    });
    rounder.write_int8(code, {static_cast<float>(length), scales_of(rounder.to_integers(127))});
}

QuantizerMetadata Codes::encode_int8(const TileView& tile, std::uint32_t first,
                                     std::byte* block) const {
    const std::uint32_t dimensions = centring_.dimensions();
    const std::uint32_t pairs = int8::pairs(dimensions);
    const std::uint32_t rows = std::min(tile.rows() - first, kBlockRows);
    std::vector<std::byte> own(tile.has_codes() ? 0 : rows * code_bytes(dimensions));
    if (!own.empty()) {
        encode_rows(centring_,
                    tile.values().subspan(tile.start(first), std::size_t{rows} * dimensions),
                    own.data());
    }
    if (rows < kBlockRows) std::memset(block, 0, block_bytes(precision_, dimensions));

    QuantizerMetadata metadata;
    const std::byte* code = own.empty() ? tile.code(first) : own.data();
    for (std::uint32_t i = 0; i < kBlockRows; ++i) {
        std::byte* group = block + i / int8::kGroupRows * int8::group_bytes(pairs);
        const std::size_t lane = i % int8::kGroupRows;
        if (lane == 0) store(group + int8::rests_at(pairs), Rests{});
        RowCode header{kNaN, 0};
        if (i < rows) {
            header = RowCode::at(code);
            header.norm = scanned_norm(header.norm, first + i, metadata);
            HWY_DYNAMIC_DISPATCH(interleave)(code, pairs, lane, group);
            code += code_bytes(dimensions);
        }
        store(group + int8::norms_at(pairs) + lane * sizeof header.norm, header.norm);
        store(group + int8::scales_at(pairs) + lane * sizeof header.scales, header.scales);
    }
    return metadata;
}

QuantizerMetadata Codes::encode_fp16(const TileView& tile, std::uint32_t first,
                                     std::byte* block) const {
    Rounder rounder(centring_.dimensions());
    QuantizerMetadata metadata;
    for (std::uint32_t i = 0; i < kBlockRows; ++i) {
        float norm = kNaN;
        if (const std::uint32_t row = first + i; row < tile.rows()) {
            norm = scanned_norm(norm_of(centring_.place_row(tile.values(row), rounder.direction())),
                                row, metadata);
        }
        metadata.error = std::max(metadata.error, rounder.to_halves());
        rounder.write_fp16(block, i);
        store(block + fp16::norms_at(fp16::steps(centring_.dimensions())) + i * sizeof norm, norm);
    }
    return metadata;
}

std::any Codes::encode(const TileView& tile, std::span<std::byte> copy, Executor& executor) const {
    std::vector<QuantizerMetadata> blocks(ceil_div(tile.rows(), kBlockRows));
    executor.run(blocks.size(), [&](std::size_t block) {
        const auto first = static_cast<std::uint32_t>(block) * kBlockRows;
        std::byte* place = &copy[block * block_bytes(precision_, centring_.dimensions())];
        blocks[block] = precision_ == Precision::int8 ? encode_int8(tile, first, place)
                                                      : encode_fp16(tile, first, place);
    });
    QuantizerMetadata all;
    for (const QuantizerMetadata& block : blocks) {
        all.error = std::max(all.error, block.error);
        all.outliers.insert(all.outliers.end(), block.outliers.begin(), block.outliers.end());
        all.blanks.insert(all.blanks.end(), block.blanks.begin(), block.blanks.end());
    }
    return all;
}

std::size_t Codes::query_offset(std::size_t index) const {
    if (precision_ == Precision::fp16) return bytes_for(index, precision_, centring_.dimensions());
    return index * int8::query_words(int8::pairs(centring_.dimensions())) * sizeof(std::uint32_t);
}

// With directions off by r and q, the cosine is off by at most r + q (1 + r), and r is below 1.
CodedQueries Codes::encode_queries(std::span<const float> queries, Executor& executor) const {
    const std::uint32_t dimensions = centring_.dimensions();
    const std::size_t count = queries.size() / dimensions;
    CodedQueries coded{BigVector<std::byte>(query_offset(count)), std::vector<QueryTerms>(count),
                       std::vector<double>(count)};
    executor.run_ranges(count, kBlockRows, [&](std::size_t begin, std::size_t end) {
        std::memset(&coded.codes[query_offset(begin)], 0, query_offset(end) - query_offset(begin));
        Rounder rounder(dimensions);
        for (std::size_t i = begin; i < end; ++i) {
            const CentringTransform::Polar polar = centring_.place_query(
                queries.subspan(i * dimensions, dimensions), rounder.direction());
            QueryTerms& terms = coded.terms[i];
            if (precision_ == Precision::fp16) {
                terms.error =
                    rounder.to_halves() * 1.01F + tensor_core_error(dimensions) + kKeyError;
                rounder.write_fp16(&coded.codes[query_offset(begin)], i - begin);
            } else {
                const Rounder::Rounded rounded =
                    rounder.to_integers(int8::query_levels(dimensions));
                terms.step = rounded.step;
                terms.error = 2 * rounded.error + kKeyError;
                rounder.write_query(&coded.codes[query_offset(i)]);
            }
            const bool regular = polar.kind == CentringTransform::Kind::regular;
            terms.weight = regular ? static_cast<float>(centring_.weight(polar.norm)) : kNaN;
            // An upper key is compared with limits that were themselves moved by the slack.
            terms.slack = regular ? static_cast<float>(3 * centring_.slack(polar.norm)) : 0;
            terms.floor = -std::numeric_limits<float>::infinity();
            coded.norms[i] = polar.norm;
        }
    });
    return coded;
}

}  // namespace quarry::search
#endif
