// Market baskets drawn from planted patterns, after Agrawal and Srikant (1994).
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/generate/distribution.h"

namespace quarry::generate {

struct Market {
    std::uint64_t seed;
    std::int32_t items;
    double mean_size;
    std::int32_t patterns;
    double mean_pattern_size;
};

class Baskets {
public:
    // Throws for a market that is impossible or too large.
    explicit Baskets(const Market& market);

    // Distinct items from 1, ascending. They last until the next call.
    std::span<const std::int32_t> basket(std::uint64_t row);

    // The items of a pattern, counted from 0.
    std::span<const std::int32_t> pattern(std::size_t number) const;

private:
    struct Pattern {
        std::size_t end;    // of its items
        double corruption;  // the chance that it loses one more item
    };

    std::size_t size(const Sampler& extra, std::uint64_t row) const;
    void add(std::int32_t item);
    void fill_at_random(random::Sequence& random, std::size_t size);
    void plant(std::size_t number, const Sampler& extra_items);

    Market market_;
    Sampler extra_items_;
    std::vector<Pattern> patterns_;
    std::vector<double> weight_ends_;
    std::vector<std::int32_t> planted_;
    std::vector<std::int32_t> basket_;
    std::vector<std::int32_t> offer_;
};

}  // namespace quarry::generate
