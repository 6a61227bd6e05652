#include "kernels/generate/distribution.h"

#include <bit>
#include <charconv>
#include <limits>

namespace quarry::generate {
namespace {

using D = Distribution;

constexpr std::array<Signature, 12> kSignatures{{
    {D::uniform, "uniform", {{{"low", false}, {"high", false}}}, false, 1},
    {D::uniform_int, "uniform_int", {{{"low", true}, {"high", true}}}, true, 2},
    {D::zipf, "zipf", {{{"n", true}, {"s", false}}}, true, 8},
    {D::poisson, "poisson", {{{"mean", false}, {}}}, true, 5},
    {D::normal, "normal", {{{"mean", false}, {"stddev", false}}}, false, 4},
    {D::lognormal, "lognormal", {{{"mu", false}, {"sigma", false}}}, false, 5},
    {D::exponential, "exponential", {{{"mean", false}, {}}}, false, 2},
    {D::gamma, "gamma", {{{"shape", false}, {"scale", false}}}, false, 50},
    {D::beta, "beta", {{{"alpha", false}, {"beta", false}}}, false, 110},
    {D::pareto, "pareto", {{{"scale", false}, {"shape", false}}}, false, 3},
    {D::binomial, "binomial", {{{"trials", true}, {"p", false}}}, true, 10},
    {D::bernoulli, "bernoulli", {{{"p", false}, {}}}, true, 1},
}};

// Up to here a float64 holds every count that can occur.
constexpr double kLargestCount = 1e15;
// Keeps ln U / shape finite.
constexpr double kMinShape = 1e-300;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargest = std::numeric_limits<double>::max();

// Reads parameters, and refuses those outside a range. No comparison lets NaN through.
class Reader {
public:
    Reader(Distribution distribution, Parameters values)
        : signature_(signature(distribution)), values_(values) {}

    std::int64_t whole(std::size_t i) const { return bits_as<std::int64_t>(values_[i]); }

    double between(std::size_t i, double least, double most, const char* rule = nullptr) const {
        const double x = signature_.parameters[i].whole ? static_cast<double>(whole(i))
                                                        : bits_as<double>(values_[i]);
        if (x >= least && x <= most) return x;
        refuse(i, rule != nullptr ? rule : concat("from ", shown(least), " to ", shown(most)));
    }

    double finite(std::size_t i) const { return between(i, -kLargest, kLargest, "finite"); }
    double not_negative(std::size_t i) const {
        return between(i, 0, kLargest, "finite and not negative");
    }
    double positive(std::size_t i) const {
        return between(i, std::numeric_limits<double>::denorm_min(), kLargest,
                       "finite and above 0");
    }
    double shape(std::size_t i) const {
        positive(i);
        return between(i, kMinShape, 1 / kMinShape, "from 1e-300 to 1e+300");
    }

    [[noreturn]] void refuse(std::size_t i, const std::string& rule) const {
        const Signature::Parameter& parameter = signature_.parameters[i];
        throw Error(
            sqlstate::invalid_parameter_value,
            {concat(parameter.name, " of ", signature_.name, " must be ", rule, ", not ",
                    parameter.whole ? concat(whole(i)) : shown(bits_as<double>(values_[i])))});
    }

private:
    const Signature& signature_;
    Parameters values_;
};

Uniform uniform(const Reader& given) {
    const double low = given.finite(0);
    const double high = given.finite(1);
    if (high <= low) given.refuse(1, concat("above low, which is ", shown(low)));
    const double scale = high - low < kInfinity ? 1 : 2;
    return {low / scale, high / scale - low / scale, scale, std::nextafter(high, low)};
}

UniformInt uniform_int(const Reader& given) {
    if (given.whole(1) < given.whole(0)) {
        given.refuse(1, concat("at least low, which is ", given.whole(0)));
    }
    const auto low = static_cast<std::uint64_t>(given.whole(0));
    const std::uint64_t size = static_cast<std::uint64_t>(given.whole(1)) - low + 1;
    return {low, size, size == 0 ? 0 : -size % size};
}

Zipf zipf(const Reader& given) {
    Zipf dist{};
    dist.n = static_cast<std::uint64_t>(given.between(0, 1, kLargestCount));
    // From 64 on, every value but 1 together weighs less than a draw can tell.
    dist.s = std::min(given.not_negative(1), 64.0);
    dist.last_octave = std::bit_width(dist.n) - 1;
    dist.last_mask = std::bit_ceil(dist.n - (1ULL << dist.last_octave) + 1) - 1;
    const double ratio = math::exp(-dist.s * math::kLn2);
    double first_weight = 1;
    for (std::uint64_t j = 0; j < Steps::kCount; ++j, first_weight *= ratio) {
        if (j <= dist.last_octave) {
            const std::uint64_t size = j == dist.last_octave ? dist.last_mask + 1 : 1ULL << j;
            dist.total += first_weight * static_cast<double>(size);
        }
        dist.octaves.starts[j + 1] = dist.total;
    }
    return dist;
}

// `ratio(k)` is the probability of k + 1 over that of k. What rounding leaves of 1 goes to the last
// count that adds to the sum.
template <typename Ratio>
SmallCount tabulate(double mass, const Ratio& ratio) {
    SmallCount dist{{}, 0, 1};
    std::ranges::fill(std::span(dist.counts.starts).subspan(1), kInfinity);
    double sum = mass;
    for (std::uint32_t k = 1; k < Steps::kCount; ++k) {
        mass *= ratio(k - 1.0);
        if (sum + mass == sum) break;
        dist.counts.starts[k] = sum;
        sum += mass;
    }
    return dist;
}

LargeCount centred(double trials, double mean) {
    LargeCount dist{};
    dist.trials = trials;
    dist.whole = std::floor(mean);
    dist.fraction = mean - dist.whole;
    dist.sign = 1;
    return dist;
}

Sampler::Variant poisson(const Reader& given) {
    const double mean = given.between(0, 0, kLargestCount);
    if (mean < kLargeMean) {
        return tabulate(math::exp(-mean), [&](double k) { return mean / (k + 1); });
    }
    LargeCount dist = centred(0, mean);
    dist.b = 0.931 + 2.53 * std::sqrt(mean);
    dist.a = -0.059 + 0.02483 * dist.b;
    dist.shift = 0.43;
    // The published hat dips 0.5% below the distribution, and the squeeze rises as far above it.
    // Each is moved by 1% here, and the squeeze is a share of the hat.
    dist.squeeze = 0.98 * (0.9277 - 3.6224 / (dist.b - 2));
    dist.log_hat = math::log(1.01 * (1.1239 + 1.1328 / (dist.b - 3.4)));
    return dist;
}

// Counts the rarer of successes and failures.
Sampler::Variant binomial(const Reader& given) {
    const double trials = given.between(0, 0, kLargestCount);
    const bool failures = given.between(1, 0, 1) > 0.5;
    const double p = failures ? 1 - given.between(1, 0, 1) : given.between(1, 0, 1);
    const auto oriented = [&](auto dist) {
        dist.origin = failures ? given.whole(0) : 0;
        dist.sign = failures ? -1 : 1;
        return dist;
    };
    if (trials * p < kLargeMean) {
        return oriented(tabulate(math::exp(trials * (math::log1p_minus(-p) - p)),
                                 [&](double k) { return (trials - k) / (k + 1) * (p / (1 - p)); }));
    }
    LargeCount dist = centred(trials, trials * p);
    const double stddev = std::sqrt(trials * p * (1 - p));
    dist.b = 1.15 + 2.53 * stddev;
    dist.a = -0.0873 + 0.0248 * dist.b + 0.01 * p;
    dist.shift = 0.5;
    dist.squeeze = 0.92 - 4.2 / dist.b;
    dist.log_hat =
        math::log((2.83 + 5.1 / dist.b) * stddev) + dist.log_mass(std::floor((trials + 1) * p));
    return oriented(dist);
}

Sampler::Variant variant_of(Distribution distribution, const Reader& given) {
    switch (distribution) {
        case D::uniform:
            return uniform(given);
        case D::uniform_int:
            return uniform_int(given);
        case D::zipf:
            return zipf(given);
        case D::poisson:
            return poisson(given);
        case D::normal:
            return Normal{given.finite(0), given.not_negative(1)};
        case D::lognormal:
            return LogNormal{{given.finite(0), given.not_negative(1)}};
        case D::exponential:
            return Exponential{given.not_negative(0)};
        case D::gamma:
            return Gamma{given.shape(0), given.positive(1)};
        case D::beta:
            return Beta{{given.shape(0), 1}, {given.shape(1), 1}};
        case D::pareto:
            return Pareto{given.positive(0), given.positive(1)};
        case D::binomial:
            return binomial(given);
        case D::bernoulli:
            return Bernoulli{given.between(0, 0, 1)};
    }
    throw std::logic_error("an unknown distribution");
}

}  // namespace

std::span<const Signature> signatures() { return kSignatures; }

Sampler::Sampler(Distribution distribution, Parameters parameters, std::uint64_t seed)
    : variant_(variant_of(distribution, {distribution, parameters})),
      seed_(seed),
      stream_(static_cast<random::Stream>(
          static_cast<std::uint32_t>(random::Stream::first_distribution) +
          static_cast<std::uint32_t>(distribution))) {}

std::uint64_t Sampler::draw(std::uint64_t row) const {
    return std::visit([&](const auto& dist) { return draw_row(dist, source(row)); }, variant_);
}

std::string shown(double x) {
    if (std::isnan(x)) return "NaN";
    if (std::isinf(x)) return x < 0 ? "-Infinity" : "Infinity";
    std::array<char, 32> text{};
    const bool plain = x == 0 || (std::fabs(x) >= 1e-4 && std::fabs(x) < 1e15);
    const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
    return {text.data(), std::to_chars(text.data(), text.data() + text.size(), x, format).ptr};
}

// Each eight bytes of the name are enciphered under the seed so far.
std::uint64_t derive_seed(std::uint64_t seed, std::string_view name) {
    const auto length = static_cast<std::uint32_t>(name.size());
    do {
        std::uint64_t bytes = 0;
        for (const char c : name.substr(0, 8)) bytes = bytes << 8 | static_cast<unsigned char>(c);
        seed = random::words({seed, random::Stream::naming, bytes}, length).first;
        name.remove_prefix(std::min<std::size_t>(8, name.size()));
    } while (!name.empty());
    return seed;
}

}  // namespace quarry::generate
