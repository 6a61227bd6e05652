#include "kernels/generate/distribution.h"

#include <algorithm>
#include <map>
#include <numbers>
#include <numeric>
#include <set>

#include "kernels/core/testing.h"
#include "kernels/generate/permutation.h"

namespace quarry::generate {
namespace {

using D = Distribution;
using Real = long double;
using Function = std::function<Real(Real)>;

constexpr std::size_t kDraws = 1'000'000;
// In standard deviations. A true distribution passes 300,000 times for each time that it fails.
constexpr double kLimit = 4.5;

Sampler sampler(D distribution, double first, double second = 0, std::uint64_t seed = 1) {
    const auto bits = [&](std::size_t i, double x) -> std::uint64_t {
        return signature(distribution).parameters[i].whole ? static_cast<std::int64_t>(x)
                                                           : bits_as<std::uint64_t>(x);
    };
    return {distribution, {bits(0, first), bits(1, second)}, seed};
}

std::vector<std::uint64_t> words_of(const Sampler& sampler, std::size_t count,
                                    std::uint64_t first = 1) {
    std::vector<std::uint64_t> words(count);
    sampler.draw(first, words);
    return words;
}

std::vector<double> sample(D distribution, double first, double second = 0, std::uint64_t seed = 1,
                           std::size_t count = kDraws) {
    std::vector<double> values;
    for (const std::uint64_t word : words_of(sampler(distribution, first, second, seed), count)) {
        values.push_back(signature(distribution).whole
                             ? static_cast<double>(bits_as<std::int64_t>(word))
                             : bits_as<double>(word));
    }
    return values;
}

// Pearson's statistic as a normal deviate, by Wilson and Hilferty's cube root. Cells are joined
// until they expect 8.
double misfit(std::span<const double> seen, std::span<const double> expected) {
    std::vector<std::pair<double, double>> cells{{0, 0}};
    for (std::size_t i = 0; i < seen.size(); ++i) {
        if (cells.back().second >= 8) cells.emplace_back(0, 0);
        cells.back().first += seen[i];
        cells.back().second += expected[i];
    }
    double sum = 0;
    for (const auto& [count, mean] : cells)
        sum += (count - mean) * (count - mean) / std::max(mean, 1.0);
    const double freedom = std::max(1.0, static_cast<double>(cells.size()) - 1);
    return (std::cbrt(sum / freedom) - 1 + 2 / (9 * freedom)) / std::sqrt(2 / (9 * freedom));
}

// A cell ends at each edge, inclusive.
double misfit(std::span<const double> values, std::vector<double> edges, const Function& cdf) {
    edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
    std::vector<double> seen(edges.size() + 1);
    for (const double x : values) ++seen[std::ranges::lower_bound(edges, x) - edges.begin()];
    std::vector<double> expected;
    Real before = 0;
    for (std::size_t i = 0; i <= edges.size(); ++i) {
        const Real upto = i < edges.size() ? cdf(edges[i]) : 1;
        expected.push_back(
            static_cast<double>((upto - std::exchange(before, upto)) * values.size()));
    }
    return misfit(seen, expected);
}

// Cells of equal probability, and ever smaller ones in both tails.
double continuous_misfit(std::vector<double> values, const Function& cdf) {
    for (double& x : values) x = static_cast<double>(cdf(x));
    std::vector<double> edges;
    for (int i = 1; i < 50; ++i) edges.push_back(i / 50.0);
    for (int i = 6; i < 18; ++i) edges.insert(edges.end(), {std::exp2(-i), 1 - std::exp2(-i)});
    std::ranges::sort(edges);
    return misfit(values, edges, [](Real u) { return u; });
}

double evenness(std::span<const double> seen) {
    const double mean = std::reduce(seen.begin(), seen.end()) / static_cast<double>(seen.size());
    return misfit(seen, std::vector<double>(seen.size(), mean));
}

Real normal_cdf(Real x) { return std::erfc(-x / std::numbers::sqrt2_v<Real>) / 2; }

// The sum of k^-s, by Euler and Maclaurin's formula past 1,000 terms.
Real harmonic(Real n, Real s) {
    constexpr int m = 1000;
    Real sum = 0;
    for (int k = 1; k <= std::min<Real>(n, m); ++k) sum += std::pow(Real(k), -s);
    if (n <= m) return sum;
    const Real integral =
        s == 1 ? std::log(n / m) : (std::pow(n, 1 - s) - std::pow(Real(m), 1 - s)) / (1 - s);
    return sum + integral + (std::pow(n, -s) - std::pow(Real(m), -s)) / 2 -
           s * (std::pow(n, -s - 1) - std::pow(Real(m), -s - 1)) / 12;
}

double zipf_misfit(std::span<const double> values, double n, double s) {
    std::vector<double> edges;
    for (std::uint64_t k = 1; static_cast<double>(k) < n; k += 1 + k / 9)
        edges.push_back(static_cast<double>(k));
    return misfit(values, edges,
                  [&, total = harmonic(n, s)](Real k) { return harmonic(k, s) / total; });
}

// Sums the masses within 8 standard deviations. Past a mean of 1e9 the distribution is as good as
// normal.
double count_misfit(std::span<const double> values, Real mean, Real variance, Real most,
                    const Function& log_mass) {
    const Real stddev = std::sqrt(variance);
    std::vector<double> edges;
    for (int i = -100; i <= 100; ++i) {
        const Real k = std::floor(mean + std::max<Real>(stddev / 20, 0.2L) * i);
        if (k >= 0 && k < most) edges.push_back(static_cast<double>(k));
    }
    Real next = std::max<Real>(0, std::floor(mean - 8 * stddev - 20));
    Real sum = 0;
    return misfit(values, edges, [&](Real k) {
        if (variance > 1e9) return normal_cdf((k + 0.5L - mean) / stddev);
        while (next <= k) sum += std::exp(log_mass(next++));
        return sum;
    });
}

Real log_factorial(Real k) {
    int sign = 0;
    return lgammal_r(k + 1, &sign);
}

Real gamma_cdf(Real x, Real shape) {
    if (shape > 1e9) return normal_cdf((x - shape) / std::sqrt(shape));
    Real sum = 0;
    Real term = std::exp(shape * std::log(x) - x - log_factorial(shape));
    for (int i = 1; sum + term > sum; ++i) {
        sum += term;
        term *= x / (shape + i);
    }
    return sum;
}

TEST(Math, AgreesWithLongDoubleToTheLastBits) {
    const auto close = [](double x, Real truth) {
        return std::fabs(x - truth) <= 5e-16 * std::fabs(truth);
    };
    for (int i = 1; i < 20000; ++i) {
        const double u = i / 20000.0;
        for (const double x : {2 * u, std::exp2(2000 * u - 1000), 1 + (u - 0.5) * 1e-9}) {
            ASSERT_TRUE(close(math::log(x), std::log(Real{x}))) << x;
        }
        for (const double x : {u - 0.5, 1416 * u - 707})
            ASSERT_TRUE(close(math::exp(x), std::exp(Real{x}))) << x;
        ASSERT_TRUE(close(math::sin(u * 1.5707), std::sin(Real{u * 1.5707}))) << u;
    }
    EXPECT_EQ(math::exp(0), 1);
    EXPECT_EQ(math::exp(710), HUGE_VAL);
    EXPECT_EQ(math::exp(-1e300), 0);
    EXPECT_EQ(math::exp(-745), 0x1p-1074);
    EXPECT_NEAR(math::log1p_minus(1e-9), -5e-19 + 1e-27 / 3, 1e-33);
    for (const Real k : {1, 2, 15, 16, 1000}) {
        const Real truth =
            log_factorial(k) - std::log(2 * std::numbers::pi_v<Real> * k) / 2 - k * std::log(k) + k;
        EXPECT_NEAR(math::stirling_error(static_cast<double>(k)), truth, 2e-15);
    }
}

TEST(Zipf, FollowsItsDistribution) {
    for (const double s : {0.0, 0.5, 0.99, 1.0, 1.0001, 3.0}) {
        for (const double n : {1.0, 2.0, 3.0, 1024.0, 1500.0, 1e10, 1e15}) {
            SCOPED_TRACE(concat("n ", n, ", s ", s));
            const std::vector<double> values = sample(D::zipf, n, s);
            EXPECT_LT(zipf_misfit(values, n, s), kLimit);
            EXPECT_GE(std::ranges::min(values), 1);
            EXPECT_LE(std::ranges::max(values), n);
        }
    }
    EXPECT_EQ(std::ranges::max(sample(D::zipf, 1e15, 1e300)), 1);
}

TEST(Zipf, IsToldFromANeighbouringDistribution) {
    EXPECT_GT(zipf_misfit(sample(D::zipf, 1e10, 1), 1e10, 1.002), kLimit);
}

// Values that lay on a coarser grid would favour some residues.
TEST(Zipf, ReachesEveryLargeValue) {
    for (const double s : {0.0, 0.99}) {
        std::vector<double> residues(4096);
        for (const double k : sample(D::zipf, 1e15, s)) {
            if (k > 1e14) ++residues[static_cast<std::uint64_t>(k) % residues.size()];
        }
        EXPECT_LT(evenness(residues), kLimit) << s;
    }
}

TEST(Poisson, FollowsItsDistribution) {
    for (const double mean : {0.001, 4.0, 15.999, 16.0, 30.0, 604800.0, 1e12, 1e15}) {
        const auto log_mass = [&](Real k) {
            return k * std::log(Real{mean}) - mean - log_factorial(k);
        };
        EXPECT_LT(count_misfit(sample(D::poisson, mean), mean, mean, 1e18, log_mass), kLimit)
            << mean;
    }
    EXPECT_EQ(std::ranges::max(sample(D::poisson, 0)), 0);
}

TEST(Binomial, FollowsItsDistribution) {
    for (const auto& [n, p] : std::vector<std::pair<double, double>>{{1, 0.5},
                                                                     {10, 0.3},
                                                                     {31, 0.5},
                                                                     {32, 0.5},
                                                                     {100, 0.97},
                                                                     {1000, 0.75},
                                                                     {1e6, 1e-4},
                                                                     {1e9, 2e-9},
                                                                     {1e15, 0.3}}) {
        const auto log_mass = [n = n, p = p](Real k) {
            return log_factorial(n) - log_factorial(k) - log_factorial(n - k) +
                   k * std::log(Real{p}) + (n - k) * std::log1p(Real{-p});
        };
        const std::vector<double> values = sample(D::binomial, n, p);
        EXPECT_LT(count_misfit(values, n * p, n * p * (1 - p), n, log_mass), kLimit)
            << n << ' ' << p;
        EXPECT_LE(std::ranges::max(values), n);
    }
    EXPECT_EQ(std::ranges::min(sample(D::binomial, 7, 1)), 7);
    EXPECT_EQ(std::ranges::max(sample(D::binomial, 7, 0)), 0);
    EXPECT_EQ(std::ranges::max(sample(D::binomial, 0, 0.5)), 0);
}

// Rejection is exact if the hat lies above the distribution, and the squeeze below it.
TEST(LargeCount, LiesBetweenItsSqueezeAndItsHat) {
    for (int i = 0; i < 400; ++i) {
        const double mean = 16 * std::pow(1e13, std::pow(i / 400.0, 4));
        for (const Sampler& each :
             {sampler(D::poisson, mean), sampler(D::binomial, std::ceil(2 * mean), 0.5),
              sampler(D::binomial, std::ceil(5 * mean) + 1, 0.2)}) {
            const auto& dist = std::get<LargeCount>(each.variant());
            for (int step = -999; step < 1000; ++step) {
                const double u = step / 2000.0;
                const double edge = 0.5 - std::fabs(u);
                const double k = dist.whole + std::floor((2 * dist.a / edge + dist.b) * u +
                                                         dist.fraction + dist.shift);
                if (k < 0 || (dist.trials > 0 && k > dist.trials)) continue;
                const double kept =
                    std::exp(dist.log_mass(k) - dist.log_hat) * (dist.a / (edge * edge) + dist.b);
                ASSERT_LE(kept, 1) << "mean " << mean << ", trials " << dist.trials << ", u " << u;
                ASSERT_TRUE(edge < 0.07 || kept >= dist.squeeze)
                    << "mean " << mean << ", trials " << dist.trials << ", u " << u << ": "
                    << kept / dist.squeeze;
            }
        }
    }
}

TEST(Continuous, FollowTheirDistributions) {
    const auto fits = [](D distribution, double a, double b, const Function& cdf,
                         std::size_t count = kDraws) {
        EXPECT_LT(continuous_misfit(sample(distribution, a, b, 1, count), cdf), kLimit)
            << signature(distribution).name << '(' << a << ", " << b << ')';
    };
    fits(D::uniform, -3, 5, [](Real x) { return (x + 3) / 8; });
    fits(D::uniform, -1.7e308, 1.7e308, [](Real x) { return x / 1.7e308 / 2 + 0.5; });
    fits(D::normal, 10, 2, [](Real x) { return normal_cdf((x - 10) / 2); });
    fits(D::lognormal, 3, 0.5, [](Real x) { return normal_cdf((std::log(x) - 3) / 0.5); });
    fits(D::lognormal, 0, 100, [](Real x) { return normal_cdf(std::log(x) / 100); });
    fits(D::exponential, 2, 0, [](Real x) { return -std::expm1(-x / 2); });
    for (const double shape : {0.1, 1.16, 1000.0}) {
        fits(
            D::pareto, 5, shape, [&](Real x) { return 1 - std::pow(5 / x, Real{shape}); }, 300000);
    }
    for (const double shape : {0.05, 0.999, 1.0, 7.5, 1e15}) {
        fits(
            D::gamma, shape, 2, [&](Real x) { return gamma_cdf(x / 2, shape); }, 300000);
    }
    fits(D::beta, 2, 3, [](Real x) { return x * x * (6 - 8 * x + 3 * x * x); });
    fits(
        D::beta, 0.5, 0.5, [](Real x) { return 2 * std::asin(std::sqrt(x)) / std::numbers::pi; },
        300000);
    fits(
        D::beta, 0.05, 1, [](Real x) { return std::pow(x, 0.05L); }, 300000);
    fits(
        D::beta, 1, 1e12, [](Real x) { return -std::expm1(1e12L * std::log1p(-x)); }, 300000);
}

TEST(Beta, WithTinyShapesIsACoin) {
    const std::vector<double> values = sample(D::beta, 1e-300, 3e-300, 1, 100000);
    const std::array<double, 2> seen{static_cast<double>(std::ranges::count(values, 1)),
                                     static_cast<double>(std::ranges::count(values, 0))};
    EXPECT_EQ(seen[0] + seen[1], 100000);
    EXPECT_LT(misfit(seen, std::array{25000.0, 75000.0}), kLimit);
}

TEST(Uniform, NeverGivesHigh) {
    EXPECT_EQ(std::ranges::max(sample(D::uniform, 1, std::nextafter(1, 2))), 1);
    EXPECT_EQ(std::ranges::max(sample(D::uniform, 1e16, 1e16 + 4)), 1e16 + 2);
}

TEST(Bernoulli, HasItsShare) {
    for (const double p : {0.0, 1e-4, 0.3, 1.0}) {
        const std::vector<double> values = sample(D::bernoulli, p);
        EXPECT_NEAR(std::reduce(values.begin(), values.end()), p * kDraws,
                    kLimit * std::sqrt(p * (1 - p) * kDraws));
    }
}

// Without rejection, a range of 3 / 4 of 2^64 would give one value in three twice its share.
TEST(UniformInt, HasNoBiasInAnyRange) {
    constexpr auto least = static_cast<std::uint64_t>(INT64_MIN);
    for (const Parameters ends :
         {Parameters{5, 16}, {least, (1ULL << 62) - 1}, {least, INT64_MAX}}) {
        const __uint128_t size = __uint128_t{ends[1] - ends[0]} + 1;
        std::vector<double> residues(12);
        std::vector<double> parts(12);
        for (const std::uint64_t word : words_of({D::uniform_int, ends, 1}, kDraws)) {
            ++residues[(word - ends[0]) % 12];
            ++parts.at(static_cast<std::size_t>((word - ends[0]) * __uint128_t{12} / size));
        }
        EXPECT_LT(evenness(residues), kLimit);
        EXPECT_LT(evenness(parts), kLimit);
    }
}

TEST(Streams, AreIndependent) {
    const auto jointly_even = [](std::span<const double> a, std::span<const double> b) {
        std::vector<double> cells(256);
        for (std::size_t i = 0; i < b.size(); ++i)
            ++cells[static_cast<int>(a[i] * 16) * 16 + static_cast<int>(b[i] * 16)];
        return evenness(cells);
    };
    const std::vector<double> base = sample(D::uniform, 0, 1);
    std::vector<double> exponential = sample(D::exponential, 1);
    for (double& x : exponential) x = std::exp(-x);
    EXPECT_LT(jointly_even(base, std::span(base).subspan(1)), kLimit);
    EXPECT_LT(jointly_even(base, exponential), kLimit);
    for (const std::uint64_t seed :
         {0UL, 2UL, 1 + (1UL << 32), derive_seed(1, ""), derive_seed(1, "a")}) {
        EXPECT_LT(jointly_even(base, sample(D::uniform, 0, 1, seed)), kLimit) << seed;
    }
    EXPECT_GT(jointly_even(base, base), kLimit);
    const std::set names{derive_seed(1, "a"),         derive_seed(2, "a"),
                         derive_seed(1, "b"),         derive_seed(1, {"\0a", 2}),
                         derive_seed(1, "12345678a"), derive_seed(1, "12345678b"),
                         derive_seed(1, "02345678a")};
    EXPECT_EQ(names.size(), 7);
}

std::vector<Sampler> every_distribution() {
    return {sampler(D::uniform, -1, 7),      sampler(D::uniform_int, -9e18, 4e18),
            sampler(D::zipf, 1e15, 0.99),    sampler(D::zipf, 100, 2),
            sampler(D::poisson, 4),          sampler(D::poisson, 30),
            sampler(D::poisson, 1e15),       sampler(D::normal, 1, 3),
            sampler(D::lognormal, 0, 300),   sampler(D::exponential, 2),
            sampler(D::gamma, 0.01, 2),      sampler(D::gamma, 5, 2),
            sampler(D::beta, 0.5, 3),        sampler(D::pareto, 1, 1.16),
            sampler(D::binomial, 20, 0.9),   sampler(D::binomial, 40, 0.5),
            sampler(D::binomial, 1e12, 0.7), sampler(D::bernoulli, 0.3)};
}

// Odd and even starts and lengths, and the step from row -1 to row 0.
void expect_scalar_values(
    const std::function<void(const Sampler&, std::uint64_t, std::span<std::uint64_t>)>& draw) {
    for (const Sampler& dist : every_distribution()) {
        for (const auto& [first, count] : std::vector<std::pair<std::uint64_t, std::size_t>>{
                 {1, 20000}, {2, 1}, {3, 1}, {4, 513}, {-5, 1030}, {(1ULL << 33) - 7, 18}}) {
            std::vector<std::uint64_t> words(count + 1, 0xbad);
            draw(dist, first, std::span(words).first(count));
            for (std::size_t i = 0; i < count; ++i) {
                ASSERT_EQ(words[i], dist.draw(first + i))
                    << "distribution " << dist.variant().index() << ", row " << first + i;
            }
            ASSERT_EQ(words.back(), 0xbad);
        }
    }
}

TEST(Sampler, GivesTheSameBitsInAnyBatchOnAnyInstructionSet) {
    testing::on_each_instruction_set([] {
        expect_scalar_values(
            [](const Sampler& dist, std::uint64_t first, auto words) { dist.draw(first, words); });
    });
}

TEST(Sampler, GivesTheSameBitsOnAGpu) {
    testing::TestGpu& gpu = testing::TestGpu::get();
    if (!gpu.device) GTEST_SKIP() << gpu.reason;
    gpu.device->resize_workspace(kMinWorkspaceBytes);
    auto* draw = gpu.library->function<GpuDraw>(kGpuDrawToHost);
    expect_scalar_values([&](const Sampler& dist, std::uint64_t first, auto words) {
        draw(*gpu.device, dist, first, words);
    });

    // More than the workspace holds, and than one wave of threads makes.
    std::vector<std::uint64_t> words(3'000'001);
    for (const Sampler& dist : every_distribution()) {
        draw(*gpu.device, dist, 1, words);
        EXPECT_TRUE(words == words_of(dist, words.size()))
            << "distribution " << dist.variant().index();
    }
}

TEST(Sampler, KeepsItsValuesInEveryRelease) {
    std::vector<std::uint64_t> sums;
    for (const Sampler& dist : every_distribution()) {
        std::uint64_t sum = 0;
        for (const std::uint64_t word : words_of(dist, 100000))
            sum = (sum ^ sum >> 29) * 0x9e3779b97f4a7c15 + word;
        sums.push_back(sum >> 32);
    }
    EXPECT_EQ(sums, (std::vector<std::uint64_t>{
                        3435483784, 36136323, 3711453234, 1695074414, 2884021384, 2947799172,
                        3445883005, 18831652, 2480452267, 1517879121, 2846877151, 1009843300,
                        257314474, 3050115567, 1717008364, 3940034128, 1555899384, 2500679645}));
}

TEST(Permutation, IsABijection) {
    for (const std::uint64_t n : {1, 2, 3, 4, 5, 9, 17, 255, 256, 257, 4095, 4096, 100003}) {
        const Permutation permutation(n, n);
        std::vector<bool> seen(n);
        for (std::uint64_t i = 0; i < n; ++i) seen.at(permutation(i)) = true;
        EXPECT_EQ(std::count(seen.begin(), seen.end(), true), n);
    }
    const Permutation largest(INT64_MAX, 1);
    std::set<std::uint64_t> values;
    for (std::uint64_t i = 0; i < 10000; ++i)
        values.insert({largest(i), largest(INT64_MAX - 1 - i)});
    EXPECT_EQ(values.size(), 20000);
    EXPECT_LT(*values.rbegin(), INT64_MAX);
}

TEST(Permutation, GivesEveryOrderAlike) {
    for (const auto& [n, orders] : {std::pair{2, 2}, {3, 6}, {4, 24}, {5, 120}, {6, 720}}) {
        std::vector<double> seen(orders);
        std::map<std::uint64_t, std::size_t> numbers;
        for (std::uint64_t seed = 0; seed < 50000; ++seed) {
            const Permutation permutation(n, seed);
            std::uint64_t order = 0;
            for (int i = 0; i < n; ++i) order = order * n + permutation(i);
            ++seen.at(numbers.try_emplace(order, numbers.size()).first->second);
        }
        EXPECT_LT(evenness(seen), kLimit) << n;
    }
}

TEST(Permutation, SeparatesNeighbours) {
    constexpr std::uint64_t n = 1'000'000'000;
    const Permutation permutation(n, 1);
    std::vector<double> cells(1024);
    for (std::uint64_t i = 0; i < 200000; i += 2)
        ++cells[permutation(i) * 32 / n * 32 + permutation(i + 1) * 32 / n];
    EXPECT_LT(evenness(cells), kLimit);
}

}  // namespace
}  // namespace quarry::generate
