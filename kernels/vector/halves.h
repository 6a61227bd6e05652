// IEEE half precision, in bytes that need no alignment.
#pragma once

#include <cstddef>

#include "kernels/vector/distance.h"

namespace quarry {

// For values that have such a form, which they keep exactly.
void to_halves(Vector values, std::byte* halves);
void from_halves(const std::byte* halves, std::span<float> values);

}  // namespace quarry
