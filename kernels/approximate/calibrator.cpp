#include "kernels/approximate/calibrator.h"

#include <algorithm>
#include <ranges>

#include "kernels/approximate/stop_rule.h"
#include "kernels/core/layout.h"
#include "kernels/core/random.h"
#include "kernels/vector/distance.h"

namespace quarry::approximate {
namespace {

using Kind = Calibrator::Kind;

constexpr auto& kDepths = Calibration::kDepths;
constexpr auto kTrialStream = static_cast<random::Stream>(2106);
constexpr std::size_t kKinds = 4;

// Enough to tell the k-th key found so far, once a good part of the k nearest have been.
constexpr std::size_t kNeighbours = 320;

// A row is the query's twin if its squared distance is under this share of the last neighbour's.
// Twins are always in the first list, and a new query would not have them.
constexpr float kTwinShare = 0.15F;

// A topic is at most this share of the lists.
constexpr double kMaxTopic = 0.1;

// Without any, a drifted query reads every list.
std::size_t drifted_trials(std::uint32_t dimensions, const Calibrator::Options& options) {
    const std::size_t fitting = options.drift_bytes / kNeighbours / code_bytes(dimensions);
    return fitting < 32 ? 0 : std::min<std::size_t>(fitting, 160);
}

// As long as a row. In turn a blend of two rows, a blend of four, a random direction, and a row
// less most of its centroid. Like a keyword, the last has its neighbours in many topics.
std::vector<float> unlike_point(const Model& model, Sample rows, std::size_t number,
                                random::Sequence& draws) {
    const std::uint32_t dimensions = model.centroids.codes().dimensions;
    const std::size_t sort = number % 4;
    std::vector<float> point(dimensions);
    std::vector<float> part(dimensions);
    const std::byte* row = nullptr;
    for (std::size_t i = 0; i < std::array<std::size_t, 4>{2, 4, 4, 1}.at(sort); ++i) {
        decode(row = rows[draws.below(rows.size())], part);
        for (std::size_t j = 0; j < dimensions; ++j)
            point[j] += sort == 2 && draws.next() % 2 == 0 ? -part[j] : part[j];
    }
    const double wanted = norm(part);
    if (sort == 3) {
        decode(model.centroids.codes()[Labeller(model).nearest(row) - 1], part);
        for (std::size_t j = 0; j < dimensions; ++j) point[j] -= 0.75F * part[j];
    }
    if (const double length = norm(point); length > 0) {
        for (const auto factor = static_cast<float>(wanted / length); float& value : point)
            value *= factor;
    }
    return point;
}

}  // namespace

Calibrator::Calibrator(const Model& model, Sample held_out, const Options& options)
    : model_(model),
      curvature_(options.curvature),
      held_out_(static_cast<std::uint32_t>(held_out.size())) {
    const std::uint32_t dimensions = model.centroids.codes().dimensions;
    random::Sequence draws({options.seed, kTrialStream, 0});
    const auto draw = [&] { return static_cast<double>(draws.below(1024)) / 1024; };
    for (std::size_t i = 0; i < held_out.size(); ++i) {
        Query& query = queries_.emplace_back(Query{Point(dimensions), 0, {{Kind::plain}}});
        query.point.set(held_out[i]);
        query.trials.push_back({i < drifted_trials(dimensions, options) && 2 * i < held_out.size()
                                    ? Kind::drifted
                                    : Kind::filtered,
                                lists_near(query.point, draw())});
        if (curvature_ == 0) query.point.normalize();
        query.point.products(held_out.subspan(i, 1), &query.own_key);
        query.own_key = curvature_ * square_of(held_out[i], dimensions) - query.own_key;
    }
    for (std::size_t i = 0; i < std::min(kUnlikeQueries, held_out.size()); ++i) {
        Query& query = queries_.emplace_back(Query{Point(dimensions), NAN, {{Kind::unlike}}});
        query.point.set(unlike_point(model, held_out, i, draws));
        if (curvature_ == 0) query.point.normalize();
    }
}

std::size_t Calibrator::bytes(std::uint32_t dimensions, const Options& options) {
    constexpr std::size_t kTrialBytes =
        kNeighbours * sizeof(Neighbour) + kDepths.size() * 24 * sizeof(Step);
    return (2 * Calibration::kQueries + kUnlikeQueries) * (kTrialBytes + 2 * dimensions) +
           drifted_trials(dimensions, options) * kNeighbours * code_bytes(dimensions);
}

// The draw is from 0 to 1, and tells the logarithm of their number.
std::vector<bool> Calibrator::lists_near(const Point& point, double draw) const {
    std::vector<float> keys(model_.lists());
    model_.centroids.keys(point, curvature_, {0, keys.size()}, keys.data());
    std::vector<float> order = keys;
    const auto count =
        static_cast<std::ptrdiff_t>(std::pow(kMaxTopic * model_.lists(), std::sqrt(draw)));
    const auto end = order.begin() + std::min(count, std::ssize(order) - 1);
    std::ranges::nth_element(order, end);
    std::vector<bool> near(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) near[i] = keys[i] < *end;
    return near;
}

float Calibrator::Trial::limit() const {
    return nearest.size() == kNeighbours ? nearest.front().key : INFINITY;
}

std::vector<const Point*> Calibrator::points() const {
    std::vector<const Point*> points;
    points.reserve(queries_.size());
    for (const Query& query : queries_) points.push_back(&query.point);
    return points;
}

std::vector<float> Calibrator::limits() const {
    std::vector<float> limits;
    limits.reserve(queries_.size());
    for (const Query& query : queries_)
        limits.push_back(std::ranges::max(query.trials | std::views::transform(&Trial::limit)));
    return limits;
}

void Calibrator::compare(Query& query, CodeArray codes, const float* squares,
                         const Labels* labels) const {
    std::array<float, kBlockRows> keys{};
    query.point.products(codes, keys.data());
    for (std::size_t i = 0; i < codes.size; ++i) keys[i] = curvature_ * squares[i] - keys[i];
    const std::size_t each = code_bytes(codes.dimensions);
    for (Trial& trial : query.trials) {
        std::vector<Neighbour>& nearest = trial.nearest;
        float limit = trial.limit();
        for (std::size_t i = 0; i < codes.size; ++i) {
            if (!(keys[i] < limit) || labels[i].first == kNoList || keys[i] == query.own_key)
                continue;
            if (trial.kind == Kind::filtered && trial.near_lists[labels[i].first - 1]) continue;
            Neighbour added{keys[i], labels[i], static_cast<std::uint32_t>(nearest.size())};
            if (nearest.size() == kNeighbours) {
                added.code = nearest.front().code;
                std::pop_heap(nearest.begin(), nearest.end());
                nearest.pop_back();
            }
            nearest.push_back(added);
            std::push_heap(nearest.begin(), nearest.end());
            limit = trial.limit();
            if (trial.kind != Kind::drifted) continue;
            trial.codes.resize(kNeighbours * each + kCodePadding);
            std::copy_n(codes[i], each, &trial.codes[added.code * each]);
        }
    }
}

void Calibrator::add_marked_rows(const Rows& rows, Executor& executor) {
    const std::size_t words = ceil_div<std::size_t>(rows.codes.size, 64);
    executor.run_ranges(queries_.size(), 40, [&](std::size_t begin, std::size_t end) {
        for (std::size_t i = begin; i < end; ++i) {
            for_each_bit({rows.marks + i * words, words}, [&](std::uint32_t row) {
                const float square = square_of(rows.codes[row], rows.codes.dimensions);
                compare(queries_[i], rows.codes.slice(row, 1), &square, rows.labels + row);
            });
        }
    });
}

void Calibrator::add_rows(const Rows& rows, Executor& executor) {
    if (rows.marks != nullptr) return add_marked_rows(rows, executor);
    const CodeArray codes = rows.codes;
    std::vector<float> squares(codes.size);
    executor.run_ranges(queries_.empty() ? 0 : codes.size, 4096,
                        [&](std::size_t begin, std::size_t end) {
                            for (std::size_t i = begin; i < end; ++i)
                                squares[i] = square_of(codes[i], codes.dimensions);
                        });
    executor.run_ranges(queries_.size(), 16, [&](std::size_t begin, std::size_t end) {
        for (std::size_t first = 0; first < codes.size; first += kBlockRows / 2) {
            const CodeArray some =
                codes.slice(first, std::min<std::size_t>(kBlockRows / 2, codes.size - first));
            for (std::size_t i = begin; i < end; ++i)
                compare(queries_[i], some, &squares[first], rows.labels + first);
        }
    });
}

struct Calibrator::Walks {
    Kind kind = Kind::plain;
    std::array<Walk, kDepths.size()> by_depth = {};
};

// Takes a query along its route, as a search of each depth would go.
Calibrator::Walks Calibrator::walk(const Query& query, Trial& trial) const {
    std::sort_heap(trial.nearest.begin(), trial.nearest.end());
    std::span<Neighbour> nearest = trial.nearest;
    const auto is_twin = [&](float key) {
        return curvature_ != 0 &&
               key < query.own_key + kTwinShare * (nearest.back().key - query.own_key);
    };
    while (nearest.size() > 1 && is_twin(nearest.front().key)) nearest = nearest.subspan(1);

    Route route(model_, curvature_);
    route.start(query.point, trial.kind == Kind::drifted ? trial.near_lists : std::vector<bool>());
    Labeller labeller(model_, trial.near_lists);
    std::vector<std::pair<std::uint32_t, std::size_t>> by_list;
    for (std::size_t i = 0; i < nearest.size(); ++i) {
        Labels labels = nearest[i].labels;
        const auto is_gone = [&](std::uint32_t list) {
            return list != kNoList && trial.near_lists[list - 1];
        };
        if (trial.kind == Kind::drifted && (is_gone(labels.first) || is_gone(labels.second)))
            labels = labeller.labels(
                &trial.codes[nearest[i].code * code_bytes(model_.centroids.codes().dimensions)]);
        for (const std::uint32_t list : {labels.first, labels.second})
            by_list.emplace_back(list, i);
    }
    std::ranges::sort(by_list);

    Walks walks{trial.kind};
    std::vector<float> found_at(nearest.size(), NAN);  // the rank of the list
    // The lists that it had read when it had all the rows of each depth.
    std::array<std::uint32_t, kDepths.size()> complete_at{};
    for (std::uint32_t look_at = 1; route.upcoming() != kNoList;) {
        const Route::Stop stop = route.next();
        for (const auto& [list, i] : std::ranges::equal_range(
                 by_list, stop.list, {}, &decltype(by_list)::value_type::first)) {
            if (std::isnan(found_at[i])) found_at[i] = stop.rank;
        }
        const std::uint32_t read = route.lists_read();
        if (read < look_at || route.upcoming() == kNoList) continue;
        look_at += 1 + look_at / 6;

        std::array<std::uint32_t, kDepths.size()> hits{};
        std::size_t row = 0;
        std::uint32_t found = 0;
        float ranks = 0;
        for (std::size_t i = 0; i < nearest.size() && row < kDepths.size(); ++i) {
            if (std::isnan(found_at[i])) continue;
            for (std::size_t own = 0; own < kDepths.size(); ++own)
                hits[own] += i < kDepths[own] ? 1 : 0;
            ranks += found_at[i];
            if (++found < kDepths[row]) continue;
            const auto k = static_cast<float>(found);
            if (hits[row] == found && complete_at[row] == 0) complete_at[row] = read;
            walks.by_depth[row].steps.push_back({route.progress({nearest[i].key, ranks / k}), read,
                                                 static_cast<float>(hits[row]) / k});
            ++row;
        }
        // A search that got this far past its last find would have stopped, at any likely bar.
        if (complete_at.back() != 0 && read > 8 * complete_at.back() + 64) break;
    }
    for (Walk& own : walks.by_depth) own.all_lists = route.lists_read();
    return walks;
}

Calibration Calibrator::finish(Executor& executor) {
    Calibration calibration;
    if (queries_.empty()) return calibration;
    std::vector<std::vector<Walks>> walks(queries_.size());
    executor.run_slices(queries_.size(), {1, 16}, [&](std::size_t i, std::size_t /*end*/) {
        for (Trial& trial : queries_[i].trials) walks[i].push_back(walk(queries_[i], trial));
    });
    executor.run(kDepths.size(), [&](std::size_t row) {
        std::array<std::vector<Walk>, kKinds> sets;
        for (Walks& own : walks | std::views::join)
            sets.at(static_cast<std::size_t>(own.kind)).push_back(std::move(own.by_depth.at(row)));
        calibration.usual.at(row) = fit_stop_rule(std::span(sets).first(kKinds - 1));
        calibration.drifted.at(row) = fit_stop_rule(std::span(sets).last(1));
    });
    calibration.queries = held_out_;
    return calibration;
}

}  // namespace quarry::approximate
