// Points of the centred space (kernels/search/centring.h), and their products with rows' codes.
#pragma once

#include <span>
#include <vector>

#include "kernels/search/row_code.h"

namespace quarry::approximate {

// Codes of one length, one after another, with kCodePadding after the last.
struct CodeArray {
    const std::byte* data = nullptr;
    std::size_t size = 0;
    std::uint32_t dimensions = 0;

    const std::byte* operator[](std::size_t i) const { return data + i * code_bytes(dimensions); }
    std::span<const std::byte> bytes() const { return {data, (*this)[size]}; }
    CodeArray slice(std::size_t first, std::size_t count) const {
        return {(*this)[first], count, dimensions};
    }
};

// The point that a regular code stands for, and its squared length.
void decode(const std::byte* code, std::span<float> point);
float square_of(const std::byte* code, std::uint32_t dimensions);

// In int16, to be multiplied with many codes.
class Point {
public:
    explicit Point(std::uint32_t dimensions)
        : dimensions_(dimensions), integers_(round_up(dimensions, 32U)) {}

    void set(const std::byte* code);
    void set(std::span<const float> values);
    void normalize();

    float square() const { return square_; }
    // The point is these times the unit. Zeros follow the last dimension, up to a multiple of 32.
    std::span<const std::int16_t> integers() const { return integers_; }
    float unit() const { return unit_; }

    void products(CodeArray codes, float* out) const;
    void products(std::span<const std::byte* const> codes, float* out) const;

private:
    std::uint32_t dimensions_;
    std::vector<std::int16_t> integers_;
    float unit_ = 0;
    float square_ = 0;
};

}  // namespace quarry::approximate
