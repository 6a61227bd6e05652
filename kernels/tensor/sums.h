// Going through the sums of a tile's rows, a vector at a time.
#pragma once

#include <cstdint>
#include <span>

namespace quarry::tensor {

// Lists the rows whose sum is not 0 and, times their unit, may reach the threshold. Returns how
// many.
std::size_t list_reaching(std::span<const std::uint32_t> sums, const float* units, float threshold,
                          std::uint16_t* rows);

}  // namespace quarry::tensor
