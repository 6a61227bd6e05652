// What a first pass knows about a row: an interval that holds its key. CPU and GPU share this.
//
// A CentringTransform (centring.h) maps a row to a vector of length n and a query to one of weight
// w, at an angle whose cosine is c. For every metric the distance then rises with
//
//     key = n (h n - w c)        h = 1/2 for cosine and L2, and 0 for the inner product
//
// Only c is approximate: the codes hold the two directions, each within a measured error.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/portable.h"
#include "kernels/core/tile.h"

namespace quarry::search {

enum class Precision : std::uint8_t {
    int8,  // a quarter of the bytes: for passes that wait on memory
    fp16   // a bound 15 times tighter, and tensor cores: for batches on a GPU
};

// Row masks, as a kernel reads them. Each has `stride` words for every tile of a pass.
struct MaskView {
    static constexpr std::uint32_t kNone = 0xffffffffU;  // the offset of a mask that has every row

    const std::uint64_t* words = nullptr;
    std::uint32_t stride = 0;

    // The bits of the 64 rows that `row` is among.
    QUARRY_PORTABLE std::uint64_t word(std::uint32_t offset, std::uint32_t tile,
                                       std::uint32_t row) const {
        return offset == kNone ? ~std::uint64_t{0} : words[offset + tile * stride + row / 64];
    }
    QUARRY_PORTABLE bool has(std::uint32_t offset, std::uint32_t tile, std::uint32_t row) const {
        return (word(offset, tile, row) >> row % 64 & 1) != 0;
    }
};

struct QueryTerms {
    float weight;  // NaN for a query that takes no part
    float error;   // its share of the error in c, with that of the kernel's own sums
    float slack;   // covers the rounding of the float64 distance itself, in units of the key
    float floor;   // rows whose keys are surely below this were returned by an earlier round
    float step;    // int8 passes: the value of one unit of its codes
    std::uint32_t mask = MaskView::kNone;  // the offset of its row mask
};

// Rounding n and three operations moves a key by less than 2^-21 (h n^2 + w n). Lowering h by
// 2^-20 covers the first term, and kKeyError, added to the error in c, the second.
inline constexpr float kCurvature = 0.5F * (1 - 0x1p-20F);
inline constexpr float kKeyError = 0x1p-18F;

// `cosine` is the largest that c can be. A norm of NaN marks padding, which fails every test.
QUARRY_PORTABLE float lower_key(float curvature, float norm, float weight, float cosine) {
    return norm * (curvature * norm - weight * cosine);
}

QUARRY_PORTABLE float upper_key(float lower, float curvature, float norm, const QueryTerms& query,
                                float error) {
    return lower + (norm * (2 * query.weight * error + curvature * norm * 0x1p-18F) + query.slack);
}

// A map of floats to unsigned integers that keeps their order, for atomic minima.
QUARRY_PORTABLE std::uint32_t ordered(float key) {
    const auto bits = bits_as<std::uint32_t>(key);
    return (bits & 0x80000000U) != 0 ? ~bits : bits | 0x80000000U;
}

QUARRY_PORTABLE float unordered(std::uint32_t bits) {
    return bits_as<float>((bits & 0x80000000U) != 0 ? bits & 0x7fffffffU : ~bits);
}

// A query's limit comes from 2^bits slots, each holding the least upper key of the rows that hash
// to it. Slots hold distinct rows, so the k-th least slot is at or above the k-th least key. That
// takes no lock, and seeing a row twice changes nothing.
inline constexpr std::uint32_t kEmptySlot = 0xffffffffU;

QUARRY_PORTABLE std::uint32_t slot_of(std::uint32_t tile, std::uint32_t row, std::uint32_t bits) {
    return ((tile * kMaxTileRows + row) * 0x9e3779b1U) >> (32 - bits);
}

// The int8 copy is made of groups of 64 rows:
//
//     codes    int8 [pair of dimensions][row][2]
//     norms    float [row]
//     scales   uint32 [row]: the upper halves of two floats, the step and the error. The last three
//              bits of the error also say what share of it, at most, lies along the row: 2^-bits.
//     rests    float [kMaxStages]: the greatest length that any row has after each stage
//
// A query is int16, so a pair is one multiply-add (pmaddwd, dp2a) and rows need no horizontal sum.
// Its own rests follow its pairs.
//
// A stage is a range of pairs. The later ones can add at most the product of the two rests to c, so
// a coarse scan leaves a group at the first stage after which even that would not save any of its
// rows.
namespace int8 {

inline constexpr std::uint32_t kGroupRows = 64;
inline constexpr std::uint32_t kPairBytes = 2 * kGroupRows;
inline constexpr std::uint32_t kMaxStages = 32;
inline constexpr std::uint32_t kStageUnit = 16;  // pairs

QUARRY_PORTABLE std::uint32_t pairs(std::uint32_t dimensions) { return ceil_div(dimensions, 2U); }
QUARRY_PORTABLE std::uint32_t stage_pairs(std::uint32_t pairs) {
    return ceil_div(pairs, kMaxStages * kStageUnit) * kStageUnit;
}
QUARRY_PORTABLE std::uint32_t stages(std::uint32_t pairs) {
    return ceil_div(pairs, stage_pairs(pairs));
}
// From one query to the next, with room for its rests.
QUARRY_PORTABLE std::uint32_t query_words(std::uint32_t pairs) {
    return pairs + ceil_div(pairs, kStageUnit);
}
QUARRY_PORTABLE std::size_t norms_at(std::uint32_t pairs) {
    return std::size_t{pairs} * kPairBytes;
}
QUARRY_PORTABLE std::size_t scales_at(std::uint32_t pairs) {
    return norms_at(pairs) + kGroupRows * sizeof(float);
}
QUARRY_PORTABLE std::size_t rests_at(std::uint32_t pairs) {
    return scales_at(pairs) + kGroupRows * sizeof(std::uint32_t);
}
QUARRY_PORTABLE std::size_t group_bytes(std::uint32_t pairs) {
    return rests_at(pairs) + kMaxStages * sizeof(float);
}
QUARRY_PORTABLE float step(std::uint32_t scales) { return bits_as<float>(scales & 0xffff0000U); }
QUARRY_PORTABLE float error(std::uint32_t scales) { return bits_as<float>(scales << 16); }

inline constexpr std::uint32_t kShareMask = 7;

// As many as keep a sum of products with int8 codes inside an int32.
inline int query_levels(std::uint32_t dimensions) {
    return std::min(32767, INT32_MAX / (128 * static_cast<int>(dimensions)));
}

// The largest that c can be, from the sum of products over all of the pairs.
QUARRY_PORTABLE float most_cosine(int dot, std::uint32_t scales, const QueryTerms& query) {
    return static_cast<float>(dot) * (step(scales) * query.step) + (error(scales) + query.error);
}

// The largest that c can be, and the row's part of its error.
struct Bound {
    float cosine;
    float error;
};

// A closer look, for the few rows that pass with their whole error. Split the query into c along
// the row and a sine across it: each part meets only that part of what rounding changed, and little
// of that lies along the row. So near rows, which are the ones to tell apart, have the least error.
// kKeyError keeps `least` far enough below |c| to cover the rounding of the sine.
QUARRY_PORTABLE Bound narrow(float cosine, std::uint32_t scales, const QueryTerms& query) {
    const float whole = error(scales);
    const float least = cosine < 0 ? -cosine : cosine - 2 * (whole + query.error);
    const float along = bits_as<float>((127 - (scales & kShareMask)) << 23);
    const float share = along + sqrtf(1 - least * least);
    if (!(least > 0 && share < 1)) return {cosine, whole};
    return {cosine - (1 - share) * whole, share * whole};
}

}  // namespace int8

// The fp16 copy, of rows and of queries, is made of blocks of 128 rows:
//
//     codes    fp16 [eight dimensions][row][8], padded to whole steps of 16 dimensions
//     norms    float [row]
//
// Eight rows of eight values are then 128 adjacent bytes, which is what ldmatrix and wgmma read. A
// block goes to shared memory as it is.
namespace fp16 {

inline constexpr std::uint32_t kStepDimensions = 16;
inline constexpr std::uint32_t kOctetBytes = kBlockRows * 16;
inline constexpr std::uint32_t kStepBytes = 2 * kOctetBytes;

QUARRY_PORTABLE std::uint32_t steps(std::uint32_t dimensions) {
    return ceil_div(dimensions, kStepDimensions);
}
QUARRY_PORTABLE std::size_t norms_at(std::uint32_t steps) {
    return std::size_t{steps} * kStepBytes;
}
QUARRY_PORTABLE std::size_t block_bytes(std::uint32_t steps) {
    return norms_at(steps) + kBlockRows * sizeof(float);
}

}  // namespace fp16

QUARRY_PORTABLE std::size_t block_bytes(Precision precision, std::uint32_t dimensions) {
    return precision == Precision::int8
               ? int8::group_bytes(int8::pairs(dimensions)) * (kBlockRows / int8::kGroupRows)
               : fp16::block_bytes(fp16::steps(dimensions));
}

}  // namespace quarry::search
