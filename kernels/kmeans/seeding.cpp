#include "kernels/kmeans/seeding.h"

#include <bit>
#include <numeric>

#include "kernels/core/random.h"

namespace quarry::kmeans {
namespace {

constexpr auto kTrialStream = static_cast<random::Stream>(1000);
constexpr auto kRestStream = static_cast<random::Stream>(1001);

constexpr std::size_t kBlockRows = SeedingSample::kBlockRows;

// The multiply-adds that a seeding may take: a few seconds of one core.
constexpr std::size_t kMaxWork = std::size_t{1} << 37;

class Seeder {
public:
    Seeder(const MakePotentials& make, const Options& options, std::uint32_t run,
           const WeightedRows& sample, Executor& executor)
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
        first_ = draw(0);
        std::ranges::fill(nearest_, std::numeric_limits<float>::infinity());
        potentials_ = make({panels_, rows_.dimensions, weights_, nearest_});
    }

    // The usual number of trials is 2 + ln k. Several times that finds many more of the last
    // clusters, and on a sample costs little.
    BigVector<float> choose() {
        const std::size_t k = options_.k;
        const std::size_t sweeps = kMaxWork / rows_.values.size();
        const std::size_t trials =
            4 * std::clamp<std::size_t>(sweeps / k / 4, 1, std::bit_width(k));

        take(first_);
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

    std::uint32_t draw(std::uint64_t number) const {
        const std::uint64_t word =
            random::words({options_.seed, kTrialStream, run_ | number}, 0).first;
        double target = static_cast<double>(word >> 11) * 0x1p-53 * potential();
        const std::size_t first = kBlockRows * locate(0, blocks_.size(), target,
                                                      [&](std::size_t i) { return blocks_[i]; });
        return locate(first, std::min(first + kBlockRows, rows_.rows()), target,
                      [&](std::size_t row) { return chance(row); });
    }

    std::uint32_t best_of(std::size_t count, std::uint64_t first_number) {
        std::vector<std::uint32_t> trials(count);
        for (std::size_t t = 0; t < count; ++t) trials[t] = draw(first_number + t);
        std::vector<double> parts(blocks_.size() * count);
        potentials_->weigh(trials, parts);
        for (std::size_t block = 1; block < blocks_.size(); ++block) {
            for (std::size_t t = 0; t < count; ++t) parts[t] += parts[block * count + t];
        }
        return trials[std::min_element(parts.data(), parts.data() + count) - parts.data()];
    }

    void take(std::uint32_t row) {
        executor_.checkpoint();
        potentials_->weigh({&row, 1}, blocks_);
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
    std::uint32_t first_ = 0;
    std::unique_ptr<Potentials> potentials_;
    BigVector<float> seeds_;
};

}  // namespace

// 4 MB of rows if those are not too many, and 32 for each cluster if those fit 256 MB.
std::size_t sample_capacity(std::size_t k, std::size_t dimensions) {
    const std::size_t least = std::min<std::size_t>(kMiB / dimensions, 16384);
    return std::max({least, std::min({32 * k, 64 * kMiB / dimensions, 2 * kMiB}), k});
}

BigVector<float> choose_seeds_with(const MakePotentials& make, const Options& options,
                                   std::uint32_t run, const WeightedRows& sample,
                                   Executor& executor) {
    return Seeder(make, options, run, sample, executor).choose();
}

BigVector<float> choose_seeds(const Options& options, std::uint32_t run, const WeightedRows& sample,
                              Executor& executor) {
    const auto on_cpu = [&](const SeedingSample& own) {
        return make_cpu_potentials(own, executor);
    };
    return choose_seeds_with(on_cpu, options, run, sample, executor);
}

}  // namespace quarry::kmeans
