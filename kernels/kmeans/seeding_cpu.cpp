#include <array>
#include <numeric>

#include "kernels/kmeans/seeding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/kmeans/seeding_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::kmeans::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// A lane is a row, so every instruction set gives the same bits.
template <std::size_t Trials>
HWY_INLINE void weigh(const SeedingSample& sample, std::size_t first, const std::uint32_t* trials,
                      double* potentials) {
    const std::size_t end = std::min(first + SeedingSample::kBlockRows, sample.nearest.size());
    constexpr std::size_t kWidth = Panels::kGroupWidth;
    const hn::CappedTag<float, kWidth> f;
    std::array<std::array<float, kWidth>, Trials> totals{};
    std::array<const float*, Trials> seeds;
    for (std::size_t t = 0; t < Trials; ++t) seeds[t] = sample.panels.at(trials[t]);

    for (std::size_t row = first; row < end; row += hn::Lanes(f)) {
        const float* rows = sample.panels.at(row);
        std::array<hn::Vec<decltype(f)>, Trials> squares;
        squares.fill(hn::Zero(f));
        for (std::size_t i = 0; i < sample.dimensions * kWidth; i += kWidth) {
            HWY_UNROLL(4)
            for (std::size_t t = 0; t < Trials; ++t) {
                const auto away = hn::Sub(hn::Load(f, rows + i), hn::Set(f, seeds[t][i]));
                squares[t] = hn::Add(squares[t], hn::Mul(away, away));
            }
        }
        HWY_UNROLL(4)
        for (std::size_t t = 0; t < Trials; ++t) {
            const auto nearest = hn::Min(squares[t], hn::LoadU(f, &sample.nearest[row]));
            if constexpr (Trials == 1) hn::StoreU(nearest, f, &sample.nearest[row]);
            float* total = &totals[t][row % kWidth];
            const auto weighted = hn::Mul(nearest, hn::LoadU(f, &sample.weights[row]));
            hn::StoreU(hn::Add(hn::LoadU(f, total), weighted), f, total);
        }
    }
    for (std::size_t t = 0; t < Trials; ++t) {
        potentials[t] = std::accumulate(totals[t].begin(), totals[t].end(), 0.0);
    }
}

void weigh_block(const SeedingSample& sample, std::size_t first,
                 std::span<const std::uint32_t> trials, double* potentials) {
    if (trials.size() == 1) return weigh<1>(sample, first, trials.data(), potentials);
    for (std::size_t t = 0; t < trials.size(); t += 4)
        weigh<4>(sample, first, &trials[t], potentials + t);
}

}  // namespace quarry::kmeans::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::kmeans {

HWY_EXPORT(weigh_block);

namespace {

class CpuPotentials final : public Potentials {
public:
    CpuPotentials(const SeedingSample& sample, Executor& executor)
        : sample_(sample), executor_(executor) {}

    void weigh(std::span<const std::uint32_t> trials, std::span<double> potentials) override {
        constexpr std::size_t kRows = SeedingSample::kBlockRows;
        const std::size_t work = kRows / 4 * sample_.dimensions * trials.size();
        for_row_ranges(executor_, sample_.blocks(), work, [&](std::size_t begin, std::size_t end) {
            for (std::size_t i = begin; i < end; ++i) {
                HWY_DYNAMIC_DISPATCH(weigh_block)
                (sample_, i * kRows, trials, &potentials[i * trials.size()]);
            }
        });
    }

private:
    SeedingSample sample_;
    Executor& executor_;
};

}  // namespace

std::unique_ptr<Potentials> make_cpu_potentials(const SeedingSample& sample, Executor& executor) {
    return std::make_unique<CpuPotentials>(sample, executor);
}

}  // namespace quarry::kmeans
#endif
