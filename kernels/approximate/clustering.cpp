#include "kernels/approximate/clustering.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "kernels/core/mix.h"
#include "kernels/kmeans/model.h"
#include "kernels/search/codes.h"

namespace quarry::approximate {
namespace {

using Members = std::vector<const std::byte*>;

constexpr int kSplitIterations = 5;
constexpr std::size_t kMaxRowsPerPiece = 128;
// Rounds with all the lists, before the last one, which only moves their centroids.
constexpr int kBalancingRounds = 2;
// A list is merged if it has less than its share of the rows over this.
constexpr std::size_t kMergeBelow = 3;

std::vector<std::uint32_t> nearest_of(const Centroids& centroids, Sample rows, Executor& executor) {
    std::vector<std::uint32_t> nearest(rows.size());
    executor.run_ranges(
        centroids.size() > 1 ? rows.size() : 0, 256, [&](std::size_t begin, std::size_t end) {
            Point point(centroids.codes().dimensions);
            std::vector<float> scratch;
            for (std::size_t i = begin; i < end; ++i) {
                point.set(rows[i]);
                nearest[i] = static_cast<std::uint32_t>(centroids.nearest(point, scratch));
            }
        });
    return nearest;
}

// Lloyd's algorithm, from the first rows.
Centroids split(Sample rows, std::size_t pieces, std::uint32_t dimensions, Executor& executor) {
    if (pieces > 1) rows = rows.first(std::min(rows.size(), pieces * kMaxRowsPerPiece));
    Centroids centroids(dimensions);
    for (const std::byte* code : rows.first(std::min(pieces, rows.size()))) centroids.add(code);
    std::vector<float> values(dimensions);
    std::vector<std::byte> mean(code_bytes(dimensions));
    for (int iteration = 0; iteration < (pieces > 1 ? kSplitIterations : 1); ++iteration) {
        std::vector<float> sums(centroids.size() * dimensions);
        std::vector<float> counts(centroids.size());
        for (std::size_t row = 0;
             const std::size_t nearest : nearest_of(centroids, rows, executor)) {
            decode(rows[row++], values);
            for (std::size_t i = 0; i < dimensions; ++i)
                sums[nearest * dimensions + i] += values[i];
            ++counts[nearest];
        }
        centroids = Centroids(dimensions);
        for (std::size_t piece = 0; piece < counts.size(); ++piece) {
            if (counts[piece] == 0) continue;
            for (std::size_t i = 0; i < dimensions; ++i)
                values[i] = sums[piece * dimensions + i] / counts[piece];
            search::encode_point(values, mean.data());
            centroids.add(mean.data());
        }
    }
    return centroids;
}

// How many of the nearest groups have the nearest centroid of 49 rows in 50.
std::uint32_t groups_to_open(const Model& model, Sample rows, Executor& executor) {
    std::vector<std::uint32_t> needs(rows.size());
    executor.run_ranges(rows.size(), 16, [&](std::size_t begin, std::size_t end) {
        Point point(model.centroids.codes().dimensions);
        std::vector<float> scratch;
        std::vector<std::pair<float, std::uint32_t>> ranks;
        for (std::size_t i = begin; i < end; ++i) {
            point.set(rows[i]);
            const auto group = std::ranges::upper_bound(model.group_ends,
                                                        model.centroids.nearest(point, scratch)) -
                               model.group_ends.begin();
            model.rank_groups(point, 0.5F, SIZE_MAX, ranks);
            needs[i] = static_cast<std::uint32_t>(
                           std::ranges::find(ranks, group, &decltype(ranks)::value_type::second) -
                           ranks.begin()) +
                       1;
        }
    });
    std::ranges::sort(needs);
    return std::min(std::max(needs[needs.size() * 49 / 50], 3U),
                    static_cast<std::uint32_t>(model.groups.size()));
}

Model group(const Centroids& centroids, const Clustering& clustering, Executor& executor) {
    const std::uint32_t dimensions = clustering.dimensions;
    std::vector<std::size_t> order(centroids.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [](std::size_t i) { return mix(i + 1); });
    Members shuffled;
    for (const std::size_t i : order) shuffled.push_back(centroids.codes()[i]);
    const Centroids centres =
        split(shuffled, static_cast<std::size_t>(std::ceil(std::sqrt(centroids.size()))),
              dimensions, executor);

    std::vector<Members> members(centres.size());
    for (std::size_t i = 0; const std::uint32_t centre : nearest_of(centres, shuffled, executor))
        members[centre].push_back(shuffled[i++]);
    Model model{Centroids(dimensions), Centroids(dimensions)};
    for (std::size_t i = 0; i < members.size(); ++i) {
        if (members[i].empty()) continue;
        for (const std::byte* code : members[i]) model.centroids.add(code);
        model.groups.add(centres.codes()[i]);
        model.group_ends.push_back(model.lists());
    }
    const Sample rows = clustering.held_out.empty() ? clustering.sample : clustering.held_out;
    model.open_groups = groups_to_open(
        model, rows.first(std::min<std::size_t>(rows.size(), Calibration::kQueries)), executor);
    return model;
}

std::vector<std::uint32_t> nearest_lists(const Model& model, Sample sample, Executor& executor) {
    std::vector<std::uint32_t> lists(sample.size());
    kmeans::for_row_ranges(executor, sample.size(), model.row_work(),
                           [&](std::size_t begin, std::size_t end) {
                               Labeller labeller(model);
                               for (std::size_t i = begin; i < end; ++i)
                                   lists[i] = labeller.nearest(sample[i]);
                           });
    return lists;
}

std::vector<std::uint32_t> nearest_lists(const Model& model, Sample sample, DeviceLabeller& gpu,
                                         Executor& executor) {
    const std::uint32_t dimensions = model.centroids.codes().dimensions;
    const std::size_t each = code_bytes(dimensions);
    const std::size_t tile = tile_rows(dimensions);
    gpu.set_model(model);
    std::vector<std::uint32_t> lists;
    std::vector<std::byte> codes(tile * each);
    for (std::size_t first = 0; first < sample.size(); first += tile) {
        executor.checkpoint();
        const Sample some = sample.subspan(first, std::min(tile, sample.size() - first));
        executor.run_ranges(some.size(), 512, [&](std::size_t begin, std::size_t end) {
            for (std::size_t i = begin; i < end; ++i) std::copy_n(some[i], each, &codes[i * each]);
        });
        for (const NearLists& near : gpu.run({codes.data(), some.size(), dimensions}).near)
            lists.push_back(near.front().list);
    }
    return lists;
}

std::vector<Members> members_of(const Model& model, const Clustering& clustering,
                                Executor& executor) {
    const Sample sample = clustering.sample;
    const std::vector<std::uint32_t> lists =
        clustering.gpu != nullptr ? nearest_lists(model, sample, *clustering.gpu, executor)
                                  : nearest_lists(model, sample, executor);
    std::vector<Members> members(model.lists());
    for (std::size_t i = 0; i < sample.size(); ++i) members[lists[i] - 1].push_back(sample[i]);
    return members;
}

// How many lists each is to become, so that there are `total`, as equal as can be.
std::vector<std::size_t> pieces_of(std::span<const Members> members, std::size_t rows,
                                   std::size_t total) {
    std::vector<std::size_t> order(members.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(),
                             [&](std::size_t i) { return members[i].size(); });
    std::vector<std::size_t> pieces(members.size());
    std::priority_queue<std::pair<double, std::size_t>> fullest;
    for (const std::size_t i : order) {
        if (fullest.size() == total ||
            (!fullest.empty() && members[i].size() * kMergeBelow * total < rows))
            break;
        pieces[i] = 1;
        fullest.emplace(members[i].size(), i);
    }
    for (std::size_t count = fullest.size(); count < total; ++count) {
        const std::size_t i = fullest.top().second;
        fullest.pop();
        fullest.emplace(static_cast<double>(members[i].size()) / static_cast<double>(++pieces[i]),
                        i);
    }
    return pieces;
}

Centroids split_all(std::span<const Members> members, std::span<const std::size_t> pieces,
                    std::uint32_t dimensions, Executor& executor) {
    std::vector<Centroids> parts(members.size(), Centroids(dimensions));
    // About 10 ms for each thread between checkpoints.
    const std::size_t slice_work = std::size_t{executor.width()} << 27;
    for (std::size_t first = 0, end = 0; first < members.size(); first = end) {
        for (std::size_t work = 0;
             end < members.size() && (work < slice_work || end - first < executor.width()); ++end)
            work += members[end].size() * (pieces[end] + 2) * dimensions;
        executor.checkpoint();
        executor.run(end - first, [&](std::size_t i) {
            if (SerialExecutor serial; pieces[first + i] > 0)
                parts[first + i] = split(members[first + i], pieces[first + i], dimensions, serial);
        });
    }
    Centroids all(dimensions);
    for (const Centroids& part : parts) {
        for (std::size_t i = 0; i < part.size(); ++i) all.add(part.codes()[i]);
    }
    return all;
}

}  // namespace

Model cluster(const Clustering& clustering, std::optional<Model> before, Executor& executor) {
    const Sample sample = clustering.sample;
    const std::size_t lists = std::min<std::size_t>(clustering.lists, sample.size());
    const auto growth = static_cast<std::size_t>(std::ceil(std::sqrt(lists)));
    Model model = before ? std::move(*before)
                         : group(split(sample, growth, clustering.dimensions, executor), clustering,
                                 executor);
    std::size_t total = model.lists();
    for (int round = 0; round <= kBalancingRounds + (before ? 0 : 1);
         round += total == lists ? 1 : 0) {
        total = std::min(lists, total * std::max<std::size_t>(growth, 2));
        const std::vector<Members> members = members_of(model, clustering, executor);
        const bool is_last = round == kBalancingRounds + (before ? 0 : 1);
        const std::vector<std::size_t> pieces = is_last
                                                    ? std::vector<std::size_t>(members.size(), 1)
                                                    : pieces_of(members, sample.size(), total);
        model = group(split_all(members, pieces, clustering.dimensions, executor), clustering,
                      executor);
    }
    return model;
}

}  // namespace quarry::approximate
