// Scores that are no cosine, and how a search by cosine still finds their exact best.
//
// Each is bounded from above by the cosines to a few probes. A search of every probe, to some
// depth, leaves unseen only rows whose cosine to each is at most its last hit's. When the ceiling
// that this puts on their score lies under the k-th best score seen, the answer is complete.
#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <span>
#include <vector>

#include "kernels/vector/distance.h"

namespace quarry::cognitive {

struct Term {
    double weight;
    Vector vector;
};

// The weighted sum of the vectors' directions. A vector of zeros has none, and adds nothing.
inline std::vector<float> blend(std::span<const Term> terms) {
    std::vector<double> sum(terms.front().vector.size());
    for (const auto& [weight, vector] : terms) {
        const double length = norm(vector);
        for (std::size_t i = 0; length > 0 && i < sum.size(); ++i)
            sum[i] += weight * vector[i] / length;
    }
    return {sum.begin(), sum.end()};
}
inline std::vector<float> blend(std::initializer_list<Term> terms) {
    return blend(std::span(terms));
}

// The most that a direction's product with the exact probe can be, given its cosine to the rounded
// one. A probe of zeros has no cosines.
inline double reach(Vector probe, double cosine) {
    constexpr double kRounding = 1e-6;
    const double length = norm(probe);
    return (length > 0 ? cosine * length : 0) + kRounding;
}

// The lesser of two cosines, which is at most their mean.
struct Closeness {
    Vector a;
    Vector b;
    std::array<std::vector<float>, 1> probes{blend({{0.5, a}, {0.5, b}})};

    double score(Vector x) const {
        return std::min(cosine_similarity(x, a), cosine_similarity(x, b));
    }
    double ceiling(std::span<const double> last) const { return reach(probes[0], last[0]); }
};

// Levy and Goldberg's 3CosMul, B C / (A + epsilon), of the cosines moved to [0, 1].
//
// B C is at most the square of their mean, and a probe (b + c) / 2 - s a puts that mean under a
// line in A. A fourth probe, -a, bounds A from below. Along any one line the bound is convex, so it
// is greatest at an end of A's range or where two lines cross.
struct CosMul {
    static constexpr double kEpsilon = 1e-6;  // gensim's
    static constexpr std::array kSlopes{0.35, 0.65, 1.2};

    Vector a;
    Vector b;
    Vector c;
    std::array<std::vector<float>, 4> probes{probe(0), probe(1), probe(2), blend({{-1, a}})};

    std::vector<float> probe(std::size_t i) const {
        return blend({{0.5, b}, {0.5, c}, {-kSlopes[i], a}});
    }

    static double of(double to_a, double to_b, double to_c) {
        return (1 + to_b) / 2 * ((1 + to_c) / 2) / ((1 + to_a) / 2 + kEpsilon);
    }
    double score(Vector x) const {
        return of(cosine_similarity(x, a), cosine_similarity(x, b), cosine_similarity(x, c));
    }

    double ceiling(std::span<const double> last) const {
        struct Line {
            double height;
            double slope;
        };
        std::vector<Line> lines{{1, 0}};
        for (std::size_t i = 0; i < kSlopes.size(); ++i) {
            lines.push_back({reach(probes[i], last[i]), kSlopes[i]});
        }
        const double least = std::clamp(-reach(probes[3], last[3]), -1.0, 1.0);
        const auto bound_at = [&](double to_a) {
            to_a = std::clamp(to_a, least, 1.0);
            double mean = 1;
            for (const Line& line : lines) mean = std::min(mean, line.height + line.slope * to_a);
            mean = std::max(mean, -1.0);
            return of(to_a, mean, mean);
        };
        double most = std::max(bound_at(least), bound_at(1));
        for (std::size_t i = 0; i < lines.size(); ++i) {
            for (std::size_t j = 0; j < i; ++j) {
                most = std::max(most, bound_at((lines[j].height - lines[i].height) /
                                               (lines[i].slope - lines[j].slope)));
            }
        }
        return most;
    }
};

}  // namespace quarry::cognitive
