#include "kernels/tensor/sums.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tensor/sums_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::tensor::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// A sum may pass 2^31, and only signed words convert quickly. So its half is rounded up.
std::size_t reaching(std::span<const std::uint32_t> sums, const float* units, float threshold,
                     std::uint16_t* rows) {
    const hn::ScalableTag<float> floats;
    const hn::RebindToUnsigned<decltype(floats)> words;
    const hn::RebindToSigned<decltype(floats)> integers;
    const std::size_t lanes = hn::Lanes(floats);
    const auto half = hn::Set(floats, threshold / 2);
    std::size_t count = 0;
    const auto list = [&](std::size_t first, std::size_t end) {
        for (std::size_t row = first; row < end; ++row) {
            rows[count] = static_cast<std::uint16_t>(row);
            count +=
                sums[row] != 0 && !(static_cast<float>(sums[row]) * units[row] < threshold) ? 1 : 0;
        }
    };
    std::size_t at = 0;
    for (; at + lanes <= sums.size(); at += lanes) {
        const auto halves = hn::ShiftRight<1>(hn::LoadU(words, &sums[at])) + hn::Set(words, 1);
        const auto bounds =
            hn::ConvertTo(floats, hn::BitCast(integers, halves)) * hn::LoadU(floats, units + at);
        if (!hn::AllTrue(floats, bounds < half)) list(at, at + lanes);
    }
    list(at, sums.size());
    return count;
}

}  // namespace quarry::tensor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::tensor {

HWY_EXPORT(reaching);

std::size_t list_reaching(std::span<const std::uint32_t> sums, const float* units, float threshold,
                          std::uint16_t* rows) {
    return HWY_DYNAMIC_DISPATCH(reaching)(sums, units, threshold, rows);
}

}  // namespace quarry::tensor
#endif
