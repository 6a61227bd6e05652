#include <array>
#include <bit>
#include <numeric>

#include "kernels/core/random.h"
#include "kernels/kmeans/nearest.h"
#include "kernels/kmeans/seeding.h"

#ifndef QUARRY_SEEDING_CPU_ONCE  // Highway reads this file again for each instruction set.
#define QUARRY_SEEDING_CPU_ONCE
namespace quarry::kmeans {

inline constexpr std::size_t kTrialsAtOnce = 4;

// A fixed range of the sample, so that its sums do not depend on the threads.
struct SampleBlock {
    const Panels& panels;
    std::size_t first;
    std::size_t dimensions;
    std::span<const float> weights;
    std::span<float> nearest;  // each row's squared distance from the seeds so far
};

}  // namespace quarry::kmeans
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/kmeans/seeding_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::kmeans::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Writes the block's weighted sum of squared distances with each trial as a further seed. A single
// trial is the chosen one, and lowers the distances for good. Nothing is fused and a lane is a row,
// so every instruction set gives the same bits.
template <std::size_t Trials>
HWY_INLINE void weigh(const SampleBlock& block, const std::size_t* trials, double* potentials) {
    constexpr std::size_t kWidth = Panels::kGroupWidth;
    const hn::CappedTag<float, kWidth> f;
    std::array<std::array<float, kWidth>, Trials> totals{};
    std::array<const float*, Trials> seeds;
    for (std::size_t t = 0; t < Trials; ++t) seeds[t] = block.panels.at(trials[t]);

    for (std::size_t row = 0; row < block.nearest.size(); row += hn::Lanes(f)) {
        const float* rows = block.panels.at(block.first + row);
        std::array<hn::Vec<decltype(f)>, Trials> squares;
        squares.fill(hn::Zero(f));
        for (std::size_t i = 0; i < block.dimensions * kWidth; i += kWidth) {
            HWY_UNROLL(4)
            for (std::size_t t = 0; t < Trials; ++t) {
                const auto away = hn::Sub(hn::Load(f, rows + i), hn::Set(f, seeds[t][i]));
                squares[t] = hn::Add(squares[t], hn::Mul(away, away));
            }
        }
        HWY_UNROLL(4)
        for (std::size_t t = 0; t < Trials; ++t) {
            const auto nearest = hn::Min(squares[t], hn::LoadU(f, &block.nearest[row]));
            if constexpr (Trials == 1) hn::StoreU(nearest, f, &block.nearest[row]);
            float* total = &totals[t][row % kWidth];
            const auto weighted = hn::Mul(nearest, hn::LoadU(f, &block.weights[row]));
            hn::StoreU(hn::Add(hn::LoadU(f, total), weighted), f, total);
        }
    }
    for (std::size_t t = 0; t < Trials; ++t) {
        potentials[t] = std::accumulate(totals[t].begin(), totals[t].end(), 0.0);
    }
}

void weigh_trials(const SampleBlock& block, std::span<const std::size_t> trials,
                  double* potentials) {
    if (trials.size() == 1) return weigh<1>(block, trials.data(), potentials);
    for (std::size_t t = 0; t < trials.size(); t += kTrialsAtOnce) {
        weigh<kTrialsAtOnce>(block, &trials[t], potentials + t);
    }
}

}  // namespace quarry::kmeans::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::kmeans {

HWY_EXPORT(weigh_trials);

namespace {

constexpr auto kTrialStream = static_cast<random::Stream>(1000);
constexpr auto kRestStream = static_cast<random::Stream>(1001);

constexpr std::size_t kBlockRows = 256;

// The multiply-adds that a seeding may take: a few seconds of one core.
constexpr std::size_t kMaxWork = std::size_t{1} << 37;

class Seeder {
public:
    Seeder(const Options& options, std::uint32_t run, const WeightedRows& sample,
           Executor& executor)
        : options_(options),
          run_(std::uint64_t{run} << 32),
          rows_{sample.values,
                static_cast<std::uint32_t>(sample.values.size() / sample.weights.size())},
          executor_(executor),
          panels_(CentringTransform(Metric::l2, rows_, executor), executor),
          weights_(sample.weights),
          nearest_(panels_.padded_size(), 1),
          blocks_(ceil_div(nearest_.size(), kBlockRows)),
          chosen_(rows_.rows()) {
        weights_.resize(nearest_.size());
        for (std::size_t i = 0; i < weights_.size(); ++i) blocks_[i / kBlockRows] += weights_[i];
    }

    // The usual number of trials is 2 + ln k. Several times that finds many more of the last
    // clusters, and on a sample costs little.
    BigVector<float> choose() {
        const std::size_t k = options_.k;
        const std::size_t sweeps = kMaxWork / rows_.values.size();
        const std::size_t trials =
            kTrialsAtOnce *
            std::clamp<std::size_t>(sweeps / k / kTrialsAtOnce, 1, std::bit_width(k));

        const std::size_t first = draw(0);
        std::ranges::fill(nearest_, std::numeric_limits<float>::infinity());
        take(first);
        for (std::size_t taken = 1; taken < std::min(k, sweeps / trials) && potential() > 0;
             ++taken) {
            take(best_of(trials, taken * trials));
        }
        draw_the_rest();
        return std::move(seeds_);
    }

private:
    double potential() const { return std::accumulate(blocks_.begin(), blocks_.end(), 0.0); }
    double chance(std::size_t row) const { return double{weights_[row]} * nearest_[row]; }

    // The first of [begin, end) at which the shares pass `target`, which keeps what is left. If
    // rounding lets it pass them all, the last that has a share.
    template <typename Share>
    static std::size_t locate(std::size_t begin, std::size_t end, double& target,
                              const Share& share) {
        std::size_t last = begin;
        for (std::size_t i = begin; i < end; ++i) {
            if (share(i) == 0) continue;
            last = i;
            if (target < share(i)) break;
            target -= share(i);
        }
        return last;
    }

    std::size_t draw(std::uint64_t number) const {
        const std::uint64_t word =
            random::words({options_.seed, kTrialStream, run_ | number}, 0).first;
        double target = static_cast<double>(word >> 11) * 0x1p-53 * potential();
        const std::size_t first = kBlockRows * locate(0, blocks_.size(), target,
                                                      [&](std::size_t i) { return blocks_[i]; });
        return locate(first, std::min(first + kBlockRows, rows_.rows()), target,
                      [&](std::size_t row) { return chance(row); });
    }

    void weigh(std::span<const std::size_t> trials, std::span<double> potentials) {
        const std::size_t work =
            ceil_div<std::size_t>(kBlockRows * rows_.dimensions * trials.size(), 4);
        for_row_ranges(executor_, blocks_.size(), work, [&](std::size_t begin, std::size_t end) {
            for (std::size_t i = begin; i < end; ++i) {
                const std::size_t first = i * kBlockRows;
                const std::size_t count = std::min(kBlockRows, nearest_.size() - first);
                const SampleBlock block{panels_,
                                        first,
                                        rows_.dimensions,
                                        {&weights_[first], count},
                                        {&nearest_[first], count}};
                HWY_DYNAMIC_DISPATCH(weigh_trials)(block, trials, &potentials[i * trials.size()]);
            }
        });
    }

    std::size_t best_of(std::size_t count, std::uint64_t first_number) {
        std::vector<std::size_t> trials(count);
        for (std::size_t t = 0; t < count; ++t) trials[t] = draw(first_number + t);
        std::vector<double> parts(blocks_.size() * count);
        weigh(trials, parts);
        for (std::size_t i = count; i < parts.size(); ++i) parts[i % count] += parts[i];
        return trials[std::min_element(parts.data(), parts.data() + count) - parts.data()];
    }

    void take(std::size_t row) {
        weigh({&row, 1}, blocks_);
        chosen_[row] = true;
        append(seeds_, rows_.row(row));
    }

    // What the work allowed no time for is drawn in one round, as in k-means||: each row waits an
    // exponential time at the rate of its chance, and the earliest win.
    void draw_the_rest() {
        const std::size_t lacking = options_.k - seeds_.size() / rows_.dimensions;
        if (lacking == 0) return;
        std::vector<std::pair<double, std::size_t>> waits;
        for (std::size_t row = 0; row < rows_.rows(); ++row) {
            if (chosen_[row]) continue;
            const std::uint32_t word =
                random::bits({options_.seed, kRestStream, run_ | row}, 0).v[0];
            const float wait = -random::log((static_cast<float>(word >> 9) + 0.5F) * 0x1p-23F);
            waits.emplace_back(wait / chance(row), row);
        }
        executor_.checkpoint();
        std::ranges::sort(waits);
        for (std::size_t i = 0; i < lacking; ++i) {
            if (i % 1024 == 0) executor_.checkpoint();
            append(seeds_, rows_.row(waits[i].second));
        }
    }

    const Options& options_;
    std::uint64_t run_;
    Matrix rows_;
    Executor& executor_;
    Panels panels_;
    std::vector<float> weights_;
    std::vector<float> nearest_;
    std::vector<double> blocks_;  // the sum of each block's chances
    std::vector<bool> chosen_;
    BigVector<float> seeds_;
};

}  // namespace

// 4 MB of rows if those are not too many, and 32 for each cluster if those fit 256 MB.
std::size_t sample_capacity(std::size_t k, std::size_t dimensions) {
    const std::size_t least = std::min<std::size_t>(kMiB / dimensions, 16384);
    return std::max({least, std::min({32 * k, 64 * kMiB / dimensions, 2 * kMiB}), k});
}

BigVector<float> choose_seeds(const Options& options, std::uint32_t run, const WeightedRows& sample,
                              Executor& executor) {
    return Seeder(options, run, sample, executor).choose();
}

}  // namespace quarry::kmeans
#endif
