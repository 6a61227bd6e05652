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

}  // namespace quarry::search::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::search {

HWY_EXPORT(largest_magnitude);
HWY_EXPORT(squared_length);
HWY_EXPORT(round_to_integers);
HWY_EXPORT(round_to_halves);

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

    // To this direction's own, if they are greater. Nothing follows the last stage.
    void raise(Rests& rests) const {
        const std::uint32_t pairs = int8::pairs(dimensions_);
        std::span<const float> before = direction_;
        float squares = 0;
        for (std::size_t stage = int8::stages(pairs) - 1; stage > 0; --stage) {
            const std::size_t first = 2 * stage * int8::stage_pairs(pairs);
            squares += HWY_DYNAMIC_DISPATCH(squared_length)(before.subspan(first));
            before = before.first(first);
            rests[stage - 1] = std::max(rests[stage - 1], most_length(squares));
        }
    }

    void write_query(std::byte* out) const {
        const std::uint32_t pairs = int8::pairs(dimensions_);
        const std::size_t bytes = 2 * sizeof(std::int16_t) * pairs;
        Rests rests{};
        raise(rests);
        std::memcpy(out, codes_.data(), bytes);
        std::memcpy(out + bytes, rests.data(), int8::stages(pairs) * sizeof(float));
    }

    void write_int8(std::byte* group, std::size_t row) const {
        const std::int16_t* codes = codes_.data();
        const std::size_t pairs = int8::pairs(dimensions_);
        for (std::size_t pair = 0; pair < pairs; ++pair) {
            std::byte* at = group + pair * int8::kPairBytes + 2 * row;
            at[0] = static_cast<std::byte>(codes[2 * pair]);
            at[1] = static_cast<std::byte>(codes[2 * pair + 1]);
        }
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

// The error is quantized up until it ends in the bits of its share.
std::uint32_t scales_of(const Rounder::Rounded& rounded) {
    const auto halvings = static_cast<std::uint32_t>(
        std::clamp(std::ilogb(rounded.error / rounded.along), 0, int{int8::kShareMask}));
    const std::uint32_t error = bits_as<std::uint32_t>(shortened(rounded.error)) >> 16;
    return bits_as<std::uint32_t>(rounded.step) | (error + ((halvings - error) & int8::kShareMask));
}

// As many as keep a sum of products with int8 codes inside an int32.
int query_levels(std::uint32_t dimensions) {
    return std::min(32767, std::numeric_limits<int>::max() / (127 * static_cast<int>(dimensions)));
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

QuantizerMetadata Codes::encode_block(const TileView& tile, std::uint32_t first,
                                      std::byte* block) const {
    const std::uint32_t pairs = int8::pairs(centring_.dimensions());
    Rounder rounder(centring_.dimensions());
    QuantizerMetadata metadata;
    Rests rests{};
    for (std::uint32_t i = 0; i < kBlockRows; ++i) {
        float norm = kNaN;
        if (const std::uint32_t row = first + i; row < tile.rows()) {
            const CentringTransform::Polar polar =
                centring_.place_row(tile.values(row), rounder.direction());
            if (polar.kind == CentringTransform::Kind::regular)
                norm = static_cast<float>(polar.norm);
            if (polar.kind == CentringTransform::Kind::outlier) metadata.outliers.push_back(row);
            if (polar.kind == CentringTransform::Kind::blank) metadata.blanks.push_back(row);
        }
        if (precision_ == Precision::fp16) {
            metadata.error = std::max(metadata.error, rounder.to_halves());
            rounder.write_fp16(block, i);
            store(block + fp16::norms_at(fp16::steps(centring_.dimensions())) + i * sizeof norm,
                  norm);
            continue;
        }
        std::byte* group = block + i / int8::kGroupRows * int8::group_bytes(pairs);
        const std::size_t lane = i % int8::kGroupRows;
        const std::uint32_t scales = scales_of(rounder.to_integers(127));
        rounder.write_int8(group, lane);
        store(group + int8::norms_at(pairs) + lane * sizeof norm, norm);
        store(group + int8::scales_at(pairs) + lane * sizeof scales, scales);
        rounder.raise(rests);
        if (lane + 1 == int8::kGroupRows)
            store(group + int8::rests_at(pairs), std::exchange(rests, {}));
    }
    return metadata;
}

std::any Codes::encode(const TileView& tile, std::span<std::byte> copy, Executor& executor) const {
    std::vector<QuantizerMetadata> blocks(ceil_div(tile.rows(), kBlockRows));
    executor.run(blocks.size(), [&](std::size_t block) {
        blocks[block] =
            encode_block(tile, static_cast<std::uint32_t>(block) * kBlockRows,
                         &copy[block * block_bytes(precision_, centring_.dimensions())]);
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
                const Rounder::Rounded rounded = rounder.to_integers(query_levels(dimensions));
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
