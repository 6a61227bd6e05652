#include <array>
#include <cmath>

#include "kernels/approximate/signature.h"
#include "kernels/core/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/approximate/signature_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::approximate::HWY_NAMESPACE {

constexpr std::size_t kPanel = Planes::kPanelPlanes;

// A lane is a plane, so no sum is horizontal and every instruction set gives the same bits.
template <std::size_t Rows>
HWY_INLINE void project(const float* panel, const float* rows, std::size_t dimensions,
                        std::array<float, Rows * kPanel>& out) {
#if HWY_NATIVE_FMA
    namespace hn = hwy::HWY_NAMESPACE;
    const hn::CappedTag<float, 16> f;
    constexpr std::size_t kLanes = hn::MaxLanes(f);
    // With six rows the sums, the planes and a value fill the 32 or 16 vector registers.
    constexpr std::size_t kVectors = kLanes == 16 || Rows == 1 ? 4 : 2;
    for (std::size_t plane = 0; plane < kPanel; plane += kVectors * kLanes) {
        std::array<hn::Vec<decltype(f)>, Rows * kVectors> sums;
        // With fill(), GCC would keep the sums in memory.
        HWY_UNROLL(24)
        for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = hn::Zero(f);
        for (std::size_t d = 0; d < dimensions; ++d) {
            HWY_UNROLL(24)
            for (std::size_t i = 0; i < sums.size(); ++i) {
                sums[i] =
                    hn::MulAdd(hn::LoadU(f, panel + d * kPanel + plane + i % kVectors * kLanes),
                               hn::Set(f, rows[i / kVectors * dimensions + d]), sums[i]);
            }
        }
        HWY_UNROLL(24)
        for (std::size_t i = 0; i < sums.size(); ++i) {
            hn::StoreU(sums[i], f, &out[i / kVectors * kPanel + plane + i % kVectors * kLanes]);
        }
    }
#else
    out.fill(0);
    for (std::size_t d = 0; d < dimensions; ++d) {
        for (std::size_t i = 0; i < out.size(); ++i) {
            out[i] =
                std::fma(panel[d * kPanel + i % kPanel], rows[i / kPanel * dimensions + d], out[i]);
        }
    }
#endif
}

template <std::size_t Rows>
HWY_INLINE void sign_panel(const Planes& planes, std::size_t panel, const float* rows,
                           Word* signatures) {
    std::array<float, Rows * kPanel> sums;
    project<Rows>(planes.panel(panel), rows, planes.hashing().dimensions, sums);
    for (std::size_t i = 0; i < sums.size() / 32; ++i) {
        Word word = 0;
        for (std::uint32_t bit = 0; bit < 32; ++bit) word |= Word{sums[32 * i + bit] > 0} << bit;
        const std::size_t at = 2 * panel + i % 2;
        if (at < planes.words()) signatures[i / 2 * planes.words() + at] = word;
    }
}

void sign_rows(const Planes& planes, Matrix rows, Word* signatures) {
    constexpr std::size_t kRows = 6;
    const std::size_t dimensions = rows.dimensions;
    std::vector<float> scaled(rows.values.size());
    for (std::size_t at = 0; at < scaled.size(); at += dimensions) {
        const float* row = &rows.values[at];
        std::uint32_t largest = 0;
        for (std::size_t d = 0; d < dimensions; ++d) {
            largest = std::max(largest, bits_as<std::uint32_t>(row[d]) & 0x7fffffffU);
        }
        const float scale = scale_for(largest);
        for (std::size_t d = 0; d < dimensions; ++d) scaled[at + d] = row[d] * scale;
    }
    for (std::size_t panel = 0; panel < planes.panels(); ++panel) {
        std::size_t row = 0;
        for (; row + kRows <= rows.rows(); row += kRows) {
            sign_panel<kRows>(planes, panel, &scaled[row * dimensions],
                              signatures + row * planes.words());
        }
        for (; row < rows.rows(); ++row) {
            sign_panel<1>(planes, panel, &scaled[row * dimensions],
                          signatures + row * planes.words());
        }
    }
}

}  // namespace quarry::approximate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::approximate {

HWY_EXPORT(sign_rows);

Planes::Planes(const Hashing& hashing, Executor& executor)
    : hashing_(hashing), values_(bytes(hashing) / sizeof(float), 0) {
    constexpr auto kPlaneStream = static_cast<random::Stream>(2100);
    const auto draw = [&](std::size_t plane) {
        float* values = &values_[plane / kPanelPlanes * panel_values() + plane % kPanelPlanes];
        for (std::uint32_t first = 0; first < hashing.dimensions; first += 4) {
            const auto bits = random::bits({hashing.seed, kPlaneStream, plane}, first / 4);
            const random::NormalPair low = random::normal_pair(bits.v[0], bits.v[1]);
            const random::NormalPair high = random::normal_pair(bits.v[2], bits.v[3]);
            const std::array four{low.first, low.second, high.first, high.second};
            for (std::size_t d = first; d < std::min(first + 4, hashing.dimensions); ++d) {
                values[d * kPanelPlanes] = four[d - first];
            }
        }
    };
    kmeans::for_row_ranges(executor, hashing.bits, std::size_t{16} * hashing.dimensions,
                           [&](std::size_t begin, std::size_t end) {
                               for (std::size_t plane = begin; plane < end; ++plane) draw(plane);
                           });
}

// A panel stays in the cache while a few dozen rows meet it.
void Planes::sign(Matrix rows, Word* signatures, Executor& executor) const {
    constexpr std::size_t kGroupRows = 48;
    kmeans::for_row_ranges(
        executor, ceil_div(rows.rows(), kGroupRows), kGroupRows * values_.size() / 16,
        [&](std::size_t begin, std::size_t end) {
            const std::size_t first = begin * kGroupRows;
            const std::size_t count = std::min(end * kGroupRows, rows.rows()) - first;
            HWY_DYNAMIC_DISPATCH(sign_rows)
            (*this, rows.slice(first, count), signatures + first * words());
        });
}

}  // namespace quarry::approximate
#endif
