// Times each method of the comparator on pairs in memory, for bench/cases/tensor.py.
//
//   match_bench SMALLER LARGER PERCENT_SHARED
//
// Prints the microseconds of a scalar merge, the vector merge, the filter and match(). Every score
// is checked against the scalar merge's.
#include <algorithm>
#include <chrono>
#include <iostream>

#include "kernels/tensor/match.h"
#include "kernels/tensor/pair_testing.h"

namespace quarry::tensor {
namespace {

using Method = double (*)(const View&, const View&);

void run(std::uint32_t smaller, std::uint32_t larger, std::uint32_t percent) {
    // Enough different pairs that no branch predictor learns them.
    std::mt19937_64 random(1);
    std::vector<std::pair<Tensor, Tensor>> pairs;
    std::vector<double> scores;
    while (pairs.size() < std::min(1 + 100000 / smaller, 1 + 1000000 / larger)) {
        pairs.push_back(random_pair(random, smaller, larger, smaller * percent / 100));
        scores.push_back(plain_merge(pairs.back().first.view(), pairs.back().second.view()));
    }
    for (const Method method : {&plain_merge, &match_by_merge, &match_by_filter, &match}) {
        std::vector<double> times(21);
        for (double& time : times) {
            const auto start = std::chrono::steady_clock::now();
            for (std::size_t i = 0; i < pairs.size(); ++i) {
                if (method(pairs[i].first.view(), pairs[i].second.view()) != scores[i]) {
                    throw std::logic_error("a score is wrong");
                }
            }
            time =
                std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
                    .count();
        }
        std::ranges::sort(times);
        std::cout << times[times.size() / 2] / static_cast<double>(pairs.size()) << ' ';
    }
    std::cout << '\n';
}

}  // namespace
}  // namespace quarry::tensor

int main(int count, char** words) {
    try {
        if (count != 4) throw std::invalid_argument("expected SMALLER LARGER PERCENT_SHARED");
        quarry::tensor::run(std::stoul(words[1]), std::stoul(words[2]), std::stoul(words[3]));
        return 0;
    } catch (const std::exception& error) {
        std::cerr << "match_bench: " << error.what() << '\n';
        return 1;
    }
}
