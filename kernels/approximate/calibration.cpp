#include "kernels/approximate/calibration.h"

#include <cmath>

#include "kernels/approximate/calibrator.h"
#include "kernels/approximate/hamming.h"

namespace quarry::approximate {
namespace {

constexpr auto& kDepths = Calibration::kDepths;
constexpr auto& kTargets = Calibration::kTargets;

// A query is a row too, and finds itself.
constexpr std::uint32_t kHits = kDepths.back() + 1;

template <typename Value>
double interpolate(double depth, const Value& value) {
    std::size_t above = 1;
    while (above + 1 < kDepths.size() && kDepths[above] < depth) ++above;
    const double share = (depth - kDepths[above - 1]) / (kDepths[above] - kDepths[above - 1]);
    return std::lerp(double{value(above - 1)}, double{value(above)}, std::clamp(share, 0.0, 1.0));
}

// A true neighbour that a search finds from some effort on.
struct Find {
    float need;
    std::uint32_t query;
    double share;  // of its query's recall
};

// For each target, the least effort at which the mean recall is one standard error above it.
std::array<float, kTargets.size()> needs_of(std::vector<Find>& finds, std::size_t queries) {
    std::ranges::sort(finds, {}, &Find::need);
    std::array<float, kTargets.size()> needs{};
    needs.fill(finds.back().need);
    std::vector<double> recalls(queries);
    const auto count = static_cast<double>(queries);
    double sum = 0;
    double squares = 0;
    std::size_t target = 0;
    for (const Find& find : finds) {
        double& recall = recalls[find.query];
        sum += find.share;
        squares += find.share * (2 * recall + find.share);
        recall += find.share;
        const double mean = sum / count;
        const double error = std::sqrt(std::max(squares / count - mean * mean, 0.0) / count);
        while (target < needs.size() && mean - error >= kTargets[target])
            needs[target++] = find.need;
    }
    return needs;
}

// As far again beyond the largest as that is beyond the median. A query from the same source seldom
// passes that, and one that does costs its whole batch an exact pass.
float beyond_all(std::vector<double>& distances) {
    std::ranges::sort(distances);
    const double largest = distances.back();
    const double beyond =
        largest + (largest - distances[distances.size() / 2]) + std::abs(largest) * 1e-6;
    constexpr double kMax = std::numeric_limits<float>::max();
    return beyond > kMax ? std::numeric_limits<float>::infinity()
                         : static_cast<float>(std::max(beyond, -kMax));
}

}  // namespace

std::optional<double> Calibration::need(Goal goal) const {
    const auto* target = std::ranges::lower_bound(kTargets, goal.recall);
    if (queries == 0 || target == kTargets.end()) return std::nullopt;
    const auto column = static_cast<std::size_t>(target - kTargets.begin());
    return interpolate(goal.depth, [&](std::size_t row) { return needs[row][column]; });
}

double Calibration::farthest_at(double depth) const {
    const auto* above = std::min(std::ranges::lower_bound(kDepths, depth), kDepths.end() - 1);
    return farthest[static_cast<std::size_t>(above - kDepths.begin())];
}

double normal_quantile(double probability) {
    double low = 0;
    for (int halvings = 0; halvings < 12; ++halvings) {
        const double middle = low + std::ldexp(4, -halvings);
        if (std::erfc(middle / std::sqrt(2.0)) / 2 >= 1 - probability) low = middle;
    }
    return low;
}

Calibrator::Calibrator(Metric metric, Matrix queries, std::size_t tag_words)
    : queries_(queries),
      tag_words_(tag_words),
      search_({metric, queries.dimensions, kHits}, {queries.values}, {}) {}

std::size_t Calibrator::bytes(std::size_t rows) const {
    const search::Ranking& ranking = search_.ranking();
    const std::size_t copy = ceil_div<std::size_t>(rows, kBlockRows) *
                             std::max(block_bytes(search::Precision::fp16, queries_.dimensions),
                                      block_bytes(search::Precision::int8, queries_.dimensions));
    return ranking.size() * search::state_bytes_per_query(ranking.spec()) +
           ranking.long_payload_bytes() + copy + rows * (16 + tag_words_ * sizeof(Word));
}

void Calibrator::add(Matrix rows, const Word* tags, const Pass& pass) {
    const auto count = static_cast<std::uint32_t>(rows.rows());
    const std::size_t tag_bytes = tag_words_ * sizeof(Word);
    head_.resize(TileShape{rows.dimensions, count}.head_bytes() + count * tag_bytes);
    TileBuilder head({{}, head_}, rows.dimensions, count);
    for (std::size_t row = 0; row < count; ++row) {
        head.add(
            {rows_++, 0, {}, {reinterpret_cast<const char*>(tags) + row * tag_bytes, tag_bytes}});
    }
    const TileView tile(head.shape(), std::as_bytes(rows.values).data(), head_.data());
    if (!codes_ || codes_->precision() != pass.precision) {
        codes_ =
            std::make_shared<search::Codes>(search_.ranking().spec().metric, pass.precision, tile);
    }
    copy_.resize(codes_->bytes(tile));
    const std::any metadata = codes_->encode(tile, copy_, pass.executor);
    const TileRef tile_ref{tile, {copy_.data(), copy_.size()}, &metadata};
    search_.pass(
        {codes_, {&tile_ref, 1}, pass.coarse, pass.time_slice, pass.executor, pass.host_bytes});
}

// Less the query's own row and its copies, which a new query would not have.
std::vector<Hit> Calibrator::neighbours(std::size_t query) const {
    const search::Ranking& ranking = search_.ranking();
    const double own = distance(ranking.spec().metric, queries_.row(query), queries_.row(query));
    std::vector<Hit> found;
    for (const Hit& hit : ranking.best(query).hits()) {
        if (hit.rank.distance != own && !std::isnan(hit.rank.distance)) found.push_back(hit);
    }
    return found;
}

Calibration Calibrator::finish(const Need& need, Executor& executor) {
    const Metric metric = search_.ranking().spec().metric;
    std::array<std::vector<Find>, kDepths.size()> finds;
    std::array<std::vector<double>, kDepths.size()> distances;
    std::uint32_t queries = 0;
    search_.ranking().sort(executor);
    for (std::size_t query = 0; query < queries_.rows(); ++query) {
        executor.checkpoint();
        const std::vector<Hit> found = neighbours(query);
        if (found.empty()) continue;
        for (std::size_t row = 0; row < kDepths.size(); ++row) {
            const auto wanted =
                std::span(found).first(std::min<std::size_t>(kDepths[row], found.size()));
            for (const Hit& hit : wanted) {
                finds[row].push_back({need(query, hit, wanted.back()), queries,
                                      1 / static_cast<double>(wanted.size())});
            }
            distances[row].push_back(
                comparable(metric, wanted.back().rank.distance, queries_.row(query)));
        }
        ++queries;
    }
    Calibration calibration;
    if (queries < Calibration::kMinQueries) return calibration;
    calibration.queries = queries;
    for (std::size_t row = 0; row < kDepths.size(); ++row) {
        calibration.needs[row] = needs_of(finds[row], queries);
        calibration.farthest[row] = beyond_all(distances[row]);
        // A search for more rows also serves a LIMIT that wants fewer.
        for (std::size_t target = 0; row > 0 && target < kTargets.size(); ++target) {
            float& own = calibration.needs[row][target];
            own = std::max(own, calibration.needs[row - 1][target]);
        }
    }
    return calibration;
}

// A neighbour is found once its list is probed. Rows with no list always are.
Calibration Calibrator::for_lists(Matrix centroids, Executor& executor) {
    const Metric metric = search_.ranking().spec().metric;
    std::vector<Rank> order(centroids.rows());
    std::vector<std::uint32_t> places(centroids.rows() + 1, 1);
    std::size_t ordered_for = SIZE_MAX;
    const auto order_for = [&](Vector query) {
        kmeans::for_row_ranges(
            executor, order.size(), 8 * query.size(), [&](std::size_t begin, std::size_t end) {
                for (std::size_t i = begin; i < end; ++i)
                    order[i] = {distance(metric, centroids.row(i), query), i + 1};
            });
        std::sort(order.begin(), order.end());
        for (std::uint32_t place = 0; const Rank& rank : order) places[rank.id] = ++place;
    };
    return finish(
        [&](std::size_t query, const Hit& neighbour, const Hit& /*last*/) {
            if (std::exchange(ordered_for, query) != query) order_for(queries_.row(query));
            return static_cast<float>(places.at(word_at(neighbour.payload.data(), 0)));
        },
        executor);
}

// A neighbour is found once the radius for the last one's distance covers it.
Calibration Calibrator::for_signatures(const Planes& planes, Executor& executor) {
    std::vector<Word> signatures(queries_.rows() * tag_words_);
    planes.sign(queries_, signatures.data(), executor);
    return finish(
        [&](std::size_t query, const Hit& neighbour, const Hit& last) {
            const Binomial dist(planes.hashing().bits, last.rank.distance);
            const int hamming = hamming_distance(
                neighbour.payload, std::span(signatures).subspan(query * tag_words_, tag_words_));
            return static_cast<float>((hamming - dist.mean) / dist.deviation);
        },
        executor);
}

}  // namespace quarry::approximate
