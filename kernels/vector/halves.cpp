#include "kernels/vector/halves.h"

#include <cmath>

#include "kernels/core/portable.h"

namespace quarry {

// The exponents' biases differ by 112, and multiplying by that power also converts subnormals.
void to_halves(Vector values, std::byte* halves) {
    for (std::size_t i = 0; i < values.size(); ++i) {
        const auto magnitude = bits_as<std::uint32_t>(std::abs(values[i]) * 0x1p-112F) >> 13;
        const auto half = static_cast<std::uint16_t>(
            magnitude | (bits_as<std::uint32_t>(values[i]) >> 16 & 0x8000U));
        std::memcpy(halves + i * sizeof half, &half, sizeof half);
    }
}

void from_halves(const std::byte* halves, std::span<float> values) {
    for (std::size_t i = 0; i < values.size(); ++i) {
        std::uint16_t half = 0;
        std::memcpy(&half, halves + i * sizeof half, sizeof half);
        const auto finite =
            bits_as<std::uint32_t>(bits_as<float>((half & 0x7fffU) << 13) * 0x1p112F);
        const std::uint32_t special = (half & 0x7c00U) == 0x7c00U ? 0x7f800000U : 0;
        values[i] = bits_as<float>(finite | special | (half & 0x8000U) << 16);
    }
}

}  // namespace quarry
