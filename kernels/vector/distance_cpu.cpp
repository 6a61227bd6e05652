#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/core/portable.h"
#include "kernels/vector/distance.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vector/distance_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t kPartials = 16;
using Wide = hn::CappedTag<double, 8>;
using Narrow = hn::Rebind<float, Wide>;
using Lanes = hn::Vec<Wide>;
constexpr std::size_t kLanes = hn::MaxLanes(Wide());
constexpr std::size_t kVectors = kPartials / kLanes;

// Sums several terms of (a[i], b[i]) at once; add(x, y, sums) adds one vector's worth.
template <std::size_t Sums, typename Add>
HWY_INLINE std::array<double, Sums> reduce(Vector a, Vector b, const Add& add) {
    const Wide wide;
    std::array<std::array<Lanes, Sums>, kVectors> sums;
    for (auto& some : sums) some.fill(hn::Zero(wide));
    const auto step = [&](const float* x, const float* y) HWY_ATTR {
        HWY_UNROLL(16)
        for (std::size_t v = 0; v < kVectors; ++v) {
            add(hn::PromoteTo(wide, hn::LoadU(Narrow(), x + v * kLanes)),
                hn::PromoteTo(wide, hn::LoadU(Narrow(), y + v * kLanes)), sums[v]);
        }
    };

    const std::size_t whole = a.size() / kPartials * kPartials;
    std::array<float, kPartials> a_tail{};
    std::array<float, kPartials> b_tail{};
    copy_to(a.subspan(whole), a_tail.data());
    copy_to(b.subspan(whole), b_tail.data());
    for (std::size_t i = 0; i < whole; i += kPartials) step(&a[i], &b[i]);
    if (whole < a.size()) step(a_tail.data(), b_tail.data());

    std::array<double, Sums> totals{};
    for (std::size_t s = 0; s < Sums; ++s) {
        std::array<double, kPartials> partial{};
        for (std::size_t v = 0; v < kVectors; ++v) {
            hn::StoreU(sums[v][s], wide, &partial[v * kLanes]);
        }
        for (std::size_t half = kPartials / 2; half > 0; half /= 2) {
            for (std::size_t i = 0; i < half; ++i) partial[i] += partial[i + half];
        }
        totals[s] = partial[0];
    }
    return totals;
}

// A product of two float32 values is exact in float64, so fusing it with the sum changes nothing.
double dot(Vector a, Vector b) {
    return reduce<1>(a, b, [](Lanes x, Lanes y, auto& sums) HWY_ATTR {
        sums[0] = hn::MulAdd(x, y, sums[0]);
    })[0];
}

std::array<double, 3> dot_and_squares(Vector a, Vector b) {
    return reduce<3>(a, b, [](Lanes x, Lanes y, auto& sums) HWY_ATTR {
        sums[0] = hn::MulAdd(x, y, sums[0]);
        sums[1] = hn::MulAdd(x, x, sums[1]);
        sums[2] = hn::MulAdd(y, y, sums[2]);
    });
}

// The square of a difference is not exact, so it must not be fused.
double squared_difference(Vector a, Vector b) {
    return reduce<1>(a, b, [](Lanes x, Lanes y, auto& sums) HWY_ATTR {
        const Lanes difference = hn::Sub(x, y);
        sums[0] = hn::Add(sums[0], hn::Mul(difference, difference));
    })[0];
}

bool finite(Vector a) {
    std::uint32_t largest = 0;
    for (const float x : a) largest = std::max(largest, bits_as<std::uint32_t>(x) & 0x7fffffffU);
    return largest < 0x7f800000U;
}

}  // namespace quarry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry {

HWY_EXPORT(dot);
HWY_EXPORT(dot_and_squares);
HWY_EXPORT(squared_difference);
HWY_EXPORT(finite);

double inner_product(Vector a, Vector b) { return HWY_DYNAMIC_DISPATCH(dot)(a, b); }

double l2_distance(Vector a, Vector b) {
    return std::sqrt(HWY_DYNAMIC_DISPATCH(squared_difference)(a, b));
}

double cosine_similarity(Vector a, Vector b) {
    const auto [ab, aa, bb] = HWY_DYNAMIC_DISPATCH(dot_and_squares)(a, b);
    if (aa == 0 || bb == 0) return std::numeric_limits<double>::quiet_NaN();
    return std::clamp(ab / std::sqrt(aa * bb), -1.0, 1.0);
}

double norm(Vector a) { return std::sqrt(inner_product(a, a)); }

double distance(Metric metric, Vector a, Vector b) {
    if (metric == Metric::cosine) return 1 - cosine_similarity(a, b);
    if (metric == Metric::l2) return l2_distance(a, b);
    return 0 - inner_product(a, b);  // never -0
}

bool all_finite(Vector a) { return HWY_DYNAMIC_DISPATCH(finite)(a); }

}  // namespace quarry
#endif
