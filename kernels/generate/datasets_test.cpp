// Baskets, the word lists, and the histogram that draws generated data.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "kernels/generate/baskets.h"
#include "kernels/generate/histogram.h"
#include "kernels/generate/text.h"

namespace quarry::generate {
namespace {

TEST(Baskets, HaveDistinctItemsAndTheirMeanSize) {
    for (const Market& market : {Market{1, 1000, 10, 1000, 4},
                                 {2, 50, 3.5, 1, 1},
                                 {3, 200, 40, 5, 100},
                                 {4, 1, 1, 3, 4}}) {
        Baskets baskets(market);
        double items = 0;
        for (std::uint64_t row = 1; row <= 10000; ++row) {
            const std::span<const std::int32_t> basket = baskets.basket(row);
            ASSERT_FALSE(basket.empty());
            ASSERT_EQ(std::ranges::adjacent_find(basket, std::greater_equal()), basket.end());
            ASSERT_TRUE(basket.front() >= 1 && basket.back() <= market.items);
            items += static_cast<double>(basket.size());
        }
        EXPECT_NEAR(items / 10000, market.mean_size,
                    4.5 * std::sqrt((market.mean_size - 1) / 10000));
    }
}

// By chance, a basket would hold three given items less than once in 100 million.
TEST(Baskets, HoldThePlantedPatterns) {
    Baskets baskets({1, 10000, 10, 50, 4});
    std::set<std::size_t> found;
    for (std::uint64_t row = 1; row <= 5000; ++row) {
        const std::span<const std::int32_t> basket = baskets.basket(row);
        for (std::size_t i = 0; i < 50; ++i) {
            if (baskets.pattern(i).size() >= 3 && std::ranges::includes(basket, baskets.pattern(i)))
                found.insert(i);
        }
    }
    EXPECT_GT(found.size(), 30);
}

TEST(Lists, HaveDistinctEntriesOfTheExpectedSizes) {
    for (const WordList list :
         {WordList::words, WordList::first_names, WordList::last_names, WordList::cities}) {
        EXPECT_EQ(std::set(entries(list).begin(), entries(list).end()).size(),
                  entries(list).size());
    }
    EXPECT_EQ(entries(WordList::words).size(), 256);
    EXPECT_LE(std::ranges::max(entries(WordList::words), {}, &std::string_view::size).size(),
              kLongestWord);
}

std::vector<double> counts_in(const std::string& drawing) {
    std::vector<double> counts;
    std::istringstream lines(drawing);
    for (std::string line; std::getline(lines, line);) {
        std::istringstream words(line);
        std::string skipped;
        words >> skipped >> skipped >> skipped >> counts.emplace_back();
    }
    return counts;
}

TEST(Histogram, CountsManyValuesInAnyOrderAndAnyParts) {
    for (const auto& [centre, spread] :
         {std::pair{0.0, 1.0}, {1e15, 100.0}, {-1e-300, 1e-305}, {0.0, 1e307}}) {
        const Sampler normal(Distribution::normal,
                             {bits_as<std::uint64_t>(centre), bits_as<std::uint64_t>(spread)}, 1);
        std::vector<double> values(200000);
        for (std::size_t i = 0; i < values.size(); ++i) values[i] = bits_as<double>(normal.draw(i));
        Histogram whole(12);
        for (const double x : values) whole.add(x);

        std::ranges::sort(values);
        std::vector parts(4, Histogram(12));
        for (std::size_t i = 0; i < values.size(); ++i)
            parts[i < 100 ? 0 : i < 70000 ? 2 : i < 70100 ? 3 : 1].add(values[i]);
        Histogram merged(12);
        for (const Histogram& part : parts) {
            Histogram received(0);
            received.restore(part.bytes());
            merged.merge(received);
        }
        EXPECT_EQ(merged.draw(), whole.draw());

        std::vector<double> expected(12);
        const long double range = static_cast<long double>(values.back()) - values.front();
        for (const long double x : values)
            ++expected[std::min(11, static_cast<int>(12 * (x - values.front()) / range))];
        const std::vector<double> counts = counts_in(whole.draw());
        ASSERT_EQ(counts.size(), 12);
        for (std::size_t bin = 0; bin < 12; ++bin)
            EXPECT_NEAR(counts[bin], expected[bin], 30) << centre;
    }
}

}  // namespace
}  // namespace quarry::generate
