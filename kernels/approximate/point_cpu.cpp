#include <algorithm>
#include <array>

#include "kernels/approximate/point.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/approximate/point_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::approximate::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using search::RowCode;

// The point's padding is zeros, so whatever follows a code adds nothing.
template <std::size_t Count>
HWY_INLINE void multiply(std::span<const std::int16_t> point, float unit,
                         const std::byte* const* codes, float* out) {
    std::array<int, Count> dots{};
#if HWY_TARGET == HWY_SCALAR
    for (std::size_t row = 0; row < Count; ++row) {
        for (std::size_t i = 0; i < point.size(); ++i)
            dots[row] += point[i] * RowCode::integers(codes[row])[i];
    }
#else
    const hn::CappedTag<std::int16_t, 32> shorts;
    const hn::Rebind<std::int8_t, decltype(shorts)> bytes;
    const hn::Repartition<std::int32_t, decltype(shorts)> ints;
    std::array<hn::Vec<decltype(ints)>, 2 * Count> sums;
    sums.fill(hn::Zero(ints));
    for (std::size_t i = 0; i < point.size(); i += hn::Lanes(shorts)) {
        const auto own = hn::LoadU(shorts, &point[i]);
        HWY_UNROLL(4)
        for (std::size_t row = 0; row < Count; ++row) {
            const auto other =
                hn::PromoteTo(shorts, hn::LoadU(bytes, RowCode::integers(codes[row]) + i));
            sums[row] =
                hn::ReorderWidenMulAccumulate(ints, own, other, sums[row], sums[Count + row]);
        }
    }
    HWY_UNROLL(4)
    for (std::size_t row = 0; row < Count; ++row)
        dots[row] = hn::GetLane(hn::SumOfLanes(ints, hn::Add(sums[row], sums[Count + row])));
#endif
    for (std::size_t row = 0; row < Count; ++row)
        out[row] = static_cast<float>(dots[row]) * unit * RowCode::at(codes[row]).unit();
}

void multiply_all(std::span<const std::int16_t> point, float unit,
                  std::span<const std::byte* const> codes, float* out) {
    std::size_t i = 0;
    for (; i + 4 <= codes.size(); i += 4) multiply<4>(point, unit, &codes[i], out + i);
    for (; i < codes.size(); ++i) multiply<1>(point, unit, &codes[i], out + i);
}

void decode_code(const std::byte* code, std::span<float> point) {
    const float unit = RowCode::at(code).unit();
    const std::int8_t* HWY_RESTRICT integers = RowCode::integers(code);
    for (std::size_t i = 0; i < point.size(); ++i)
        point[i] = unit * static_cast<float>(integers[i]);
}

float code_square(const std::byte* code, std::uint32_t dimensions) {
    const std::int8_t* integers = RowCode::integers(code);
    int squares = 0;
    for (std::size_t i = 0; i < dimensions; ++i) squares += integers[i] * integers[i];
    const float unit = RowCode::at(code).unit();
    return static_cast<float>(squares) * unit * unit;
}

}  // namespace quarry::approximate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::approximate {

HWY_EXPORT(multiply_all);
HWY_EXPORT(decode_code);
HWY_EXPORT(code_square);

void decode(const std::byte* code, std::span<float> point) {
    HWY_DYNAMIC_DISPATCH(decode_code)(code, point);
}

float square_of(const std::byte* code, std::uint32_t dimensions) {
    return HWY_DYNAMIC_DISPATCH(code_square)(code, dimensions);
}

void Point::set(const std::byte* code) {
    std::copy_n(search::RowCode::integers(code), dimensions_, integers_.begin());
    unit_ = search::RowCode::at(code).unit();
    square_ = square_of(code, dimensions_);
}

void Point::set(std::span<const float> values) {
    float largest = 0x1p-100F;
    for (const float value : values) largest = std::max(largest, std::abs(value));
    const auto levels = static_cast<float>(search::int8::query_levels(dimensions_));
    std::int64_t squares = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
        integers_[i] = static_cast<std::int16_t>(values[i] * (levels / largest) +
                                                 std::copysign(0.5F, values[i]));
        squares += std::int64_t{integers_[i]} * integers_[i];
    }
    unit_ = largest / levels;
    square_ = static_cast<float>(squares) * unit_ * unit_;
}

void Point::normalize() {
    if (square_ <= 0) return;
    unit_ /= std::sqrt(square_);
    square_ = 1;
}

void Point::products(std::span<const std::byte* const> codes, float* out) const {
    HWY_DYNAMIC_DISPATCH(multiply_all)(integers_, unit_, codes, out);
}

void Point::products(CodeArray codes, float* out) const {
    std::array<const std::byte*, 64> some;
    for (std::size_t first = 0; first < codes.size; first += some.size()) {
        const std::size_t count = std::min(some.size(), codes.size - first);
        for (std::size_t i = 0; i < count; ++i) some[i] = codes[first + i];
        products(std::span(some).first(count), out + first);
    }
}

}  // namespace quarry::approximate
#endif
