#include "kernels/generate/baskets.h"

#include <algorithm>

namespace quarry::generate {
namespace {

// These keep the set-up under a second and 30 MB.
constexpr double kLargestMeanSize = 10000;
constexpr double kLargestMeanPatternSize = 100;
constexpr std::int32_t kMaxPatterns = 1000000;
constexpr double kMaxPlantedItems = 4e6;

// After this many patterns in a row that add nothing, a basket has all that patterns can give.
constexpr int kPatience = 16;

void require(const char* name, double value, double most) {
    if (value >= 1 && value <= most) return;
    throw Error(sqlstate::invalid_parameter_value,
                {concat(name, " must be from 1 to ", shown(most), ", not ", shown(value))});
}

Market checked(Market market) {
    require("items", market.items, INT32_MAX);
    require("mean_size", market.mean_size, std::min<double>(market.items, kLargestMeanSize));
    require("mean_pattern_size", market.mean_pattern_size, kLargestMeanPatternSize);
    require(
        "patterns", market.patterns,
        std::min<double>(kMaxPatterns, std::floor(kMaxPlantedItems / market.mean_pattern_size)));
    return market;
}

Sampler beyond_one(double mean, std::uint64_t seed, std::string_view name) {
    return {Distribution::poisson, {bits_as<std::uint64_t>(mean - 1)}, derive_seed(seed, name)};
}

// Moves a random one of the items from `place` on to that place.
std::int32_t draw_item(std::vector<std::int32_t>& items, std::size_t place,
                       random::Sequence& random) {
    std::swap(items[place], items[place + random.below(items.size() - place)]);
    return items[place];
}

}  // namespace

Baskets::Baskets(const Market& market)
    : market_(checked(market)), extra_items_(beyond_one(market.mean_size, market.seed, "basket")) {
    const Sampler extra_items = beyond_one(market.mean_pattern_size, market.seed, "pattern");
    for (std::int32_t i = 0; i < market.patterns; ++i) plant(i, extra_items);
}

std::size_t Baskets::size(const Sampler& extra, std::uint64_t row) const {
    return std::min<std::uint64_t>(1 + extra.draw(row), market_.items);
}

void Baskets::add(std::int32_t item) {
    const auto place = std::ranges::lower_bound(basket_, item);
    if (place == basket_.end() || *place != item) basket_.insert(place, item);
}

void Baskets::fill_at_random(random::Sequence& random, std::size_t size) {
    while (basket_.size() < size) add(static_cast<std::int32_t>(1 + random.below(market_.items)));
}

std::span<const std::int32_t> Baskets::pattern(std::size_t number) const {
    const std::size_t begin = number == 0 ? 0 : patterns_[number - 1].end;
    return std::span(planted_).subspan(begin, patterns_[number].end - begin);
}

// A pattern shares an exponentially distributed part of its items, a half on average, with the one
// before it. Weights are exponential, and corruption is normal with mean 0.5 and variance 0.1.
void Baskets::plant(std::size_t number, const Sampler& extra_items) {
    random::Sequence random({market_.seed, random::Stream::basket_pattern, number});
    const std::size_t wanted = size(extra_items, number);
    basket_.clear();
    if (number > 0) {
        offer_.assign(pattern(number - 1).begin(), pattern(number - 1).end());
        const auto shared = static_cast<std::size_t>(
            std::lround(Exponential{0.5}.of(random.next()) * static_cast<double>(wanted)));
        for (std::size_t i = 0; i < std::min({shared, wanted, offer_.size()}); ++i) {
            add(draw_item(offer_, i, random));
        }
    }
    fill_at_random(random, wanted);
    planted_.insert(planted_.end(), basket_.begin(), basket_.end());

    const double weight = Exponential{1}.of(random.next());
    weight_ends_.push_back(weight + (number == 0 ? 0 : weight_ends_.back()));
    const std::uint64_t first = random.next();
    const double corruption = 0.5 + std::sqrt(0.1) * standard_normal({first, random.next()});
    patterns_.push_back({planted_.size(), std::clamp(corruption, 0.0, 1.0)});
}

// The original keeps a pattern that does not fit for the next basket. Here a row depends on no
// other, so that pattern is cut, which also keeps the mean size exact.
std::span<const std::int32_t> Baskets::basket(std::uint64_t row) {
    random::Sequence random({market_.seed, random::Stream::basket, row});
    const std::size_t wanted = size(extra_items_, row);
    basket_.clear();
    for (int idle = 0; basket_.size() < wanted && idle < kPatience;) {
        const double point = math::unit(random.next()) * weight_ends_.back();
        const std::size_t number =
            std::ranges::upper_bound(weight_ends_, point) - weight_ends_.begin();
        offer_.assign(pattern(number).begin(), pattern(number).end());
        std::size_t kept = offer_.size();
        while (kept > 0 && math::unit(random.next()) < patterns_[number].corruption) --kept;

        const std::size_t before = basket_.size();
        const bool whole = kept == offer_.size() && before + kept <= wanted;
        for (std::size_t i = 0; i < kept && basket_.size() < wanted; ++i) {
            add(whole ? offer_[i] : draw_item(offer_, i, random));
        }
        idle = basket_.size() > before ? 0 : idle + 1;
    }
    fill_at_random(random, wanted);
    return basket_;
}

}  // namespace quarry::generate
