#include "kernels/search/ranking.h"

#include <algorithm>
#include <numeric>

#include "kernels/core/big_vector.h"
#include "kernels/core/duplicates.h"

namespace quarry::search {
namespace {

// Values scored by one task, and by one thread between two checkpoints: about 10 us and 10 ms.
constexpr std::size_t kTaskValues = 32 * kKiB;
constexpr std::size_t kTimeSliceValues = 32 * kMiB;

// This many tasks for each thread are enough to balance them.
constexpr std::size_t kThreadTasks = 32;

// Fewer values than this are scored before sleeping threads have woken.
constexpr std::size_t kSerialValues = 320 * kKiB;

// Scoring a row costs at least this many values' time.
constexpr std::size_t kRowOverhead = 128;

// Candidates lie anywhere in memory, and the walk of the page tables takes longer than the read. So
// one line of a row is asked for well ahead, and the rest shortly before it is needed.
constexpr std::size_t kPageLead = 12;
constexpr std::size_t kRowLead = 3;
constexpr std::size_t kRowLines = 24;  // from there on the hardware follows by itself

void prefetch(Vector row, std::size_t lines) {
    constexpr std::size_t kLineValues = 64 / sizeof(float);
    for (std::size_t i = 0; i < std::min(row.size(), lines * kLineValues); i += kLineValues) {
        __builtin_prefetch(&row[i], 0, 2);
    }
}

// Candidates in the order of their queries, but for those in codes-only tiles.
struct Groups {
    std::vector<std::size_t> starts;
    BigVector<Ranking::RowRef> rows;

    std::span<Ranking::RowRef> of(std::size_t query) {
        return std::span(rows).subspan(starts[query], starts[query + 1] - starts[query]);
    }
};

// A counting sort, which waits on its scattered writes. So each thread reads all the candidates,
// and writes those of its own range of queries.
Groups group(std::span<const TileRef> tile_refs, std::span<const Candidate> candidates,
             std::size_t queries, Executor& executor) {
    constexpr std::size_t kThreadCandidates = 4096;
    constexpr std::size_t kThreadQueries = 64;
    const std::size_t threads = std::clamp<std::size_t>(
        std::min(candidates.size() / kThreadCandidates, queries / kThreadQueries), 1,
        executor.width());
    const auto for_each = [&](const auto& visit) {
        executor.run_ranges(queries, ceil_div(queries, threads),
                            [&](std::size_t begin, std::size_t end) {
                                for (const Candidate& candidate : candidates) {
                                    if (candidate.query - begin >= end - begin) continue;
                                    const TileView& tile = tile_refs[candidate.tile].tile;
                                    if (!tile.codes_only()) visit(candidate, tile);
                                }
                            });
    };
    Groups groups{std::vector<std::size_t>(queries + 1), {}};
    for_each(
        [&](const Candidate& candidate, const TileView&) { ++groups.starts[candidate.query]; });
    std::partial_sum(groups.starts.begin(), groups.starts.end(), groups.starts.begin());
    groups.rows.resize(groups.starts.back());
    for_each([&](const Candidate& candidate, const TileView& tile) {
        groups.rows[--groups.starts[candidate.query]] = {&tile, candidate.row, candidate.lower};
    });
    return groups;
}

}  // namespace

Ranking::Ranking(const Spec& spec, QueryList queries, std::span<const Rank> after, Measure measure)
    : spec_(spec), queries_(std::move(queries)), measure_(measure) {
    const std::size_t count = queries_.size(spec.dimensions);
    if (std::ranges::none_of(queries_.filters, &FilterPtr::get)) queries_.filters.clear();
    if (count > 0) row_cost_ = queries_.values.size() / count + kRowOverhead;
    rows_scored_.resize(count);
    best_.reserve(count);
    for (std::size_t i = 0; i < count; ++i) {
        best_.emplace_back(
            spec.k, after.empty() ? std::nullopt : std::optional(after[i]),
            queries_.max_distances.empty() ? spec.max_distance : queries_.max_distances[i],
            spec.nans == NanOrder::last_past_bound);
    }
}

std::uint64_t Ranking::rows_scored() const {
    return std::reduce(rows_scored_.begin(), rows_scored_.end());
}

std::size_t Ranking::long_payload_bytes() const {
    std::size_t bytes = 0;
    for (const TopK& best : best_) bytes += best.long_payload_bytes();
    return bytes;
}

void Ranking::offer(std::size_t query, Rank rank, std::string_view payload) {
    if (best_[query].wants(rank)) best_[query].add(rank, spec_.with_payloads ? payload : "");
}

void Ranking::score_row(std::size_t query, const Row& row) {
    if (!admits(query, row)) return;
    ++rows_scored_[query];
    offer(query, {distance_of(row.values, this->query(query)), row.id}, row.payload);
}

void Ranking::expect_rows_of(std::size_t length) {
    row_cost_ = std::max(length, queries_.values.size() / size()) + kRowOverhead;
}

void Ranking::sort(Executor& executor) {
    executor.run_ranges(size(), ceil_div<std::size_t>(2048, spec_.k + 1),
                        [&](std::size_t begin, std::size_t end) {
                            for (std::size_t query = begin; query < end; ++query) {
                                best_[query].sort();
                            }
                        });
}

// Query i has starts[i + 1] - starts[i] rows. Threads share out the queries when there are many,
// and each query's rows when there are few. A thread announces its next query before it starts one.
void Ranking::for_queries(std::span<const std::size_t> starts, Executor& executor,
                          const std::function<void(std::size_t, Executor&)>& task,
                          const std::function<void(std::size_t)>& announce) const {
    const std::size_t count = starts.size() - 1;
    const std::size_t slice_rows = executor.width() * kTimeSliceValues / row_cost_;
    for (std::size_t first = 0, end = 0; first < count; first = end) {
        executor.checkpoint();
        end = first + 1;
        while (end < count && starts[end + 1] - starts[first] <= slice_rows) ++end;
        const std::size_t values = (starts[end] - starts[first]) * row_cost_;
        if (end - first < std::size_t{2} * executor.width()) {
            for (std::size_t i = first; i < end; ++i) task(i, executor);
            continue;
        }
        const std::size_t grain = std::max(ceil_div((end - first) * kTaskValues, values + 1),
                                           (end - first) / (kThreadTasks * executor.width()));
        executor.run_ranges(end - first, grain, [&](std::size_t begin, std::size_t stop) {
            SerialExecutor serial;
            for (std::size_t i = begin; i < stop; ++i) {
                if (announce && i + 1 < stop) announce(first + i + 1);
                task(first + i, serial);
            }
        });
    }
}

// A query of a batch has so few rows that it would end before its own prefetching had got ahead.
void Ranking::prefetch_query(std::size_t query, std::span<const RowRef> rows) const {
    if (rows.empty()) return;
    prefetch(this->query(query), kRowLines);
    for (const RowRef& row : rows.first(std::min(rows.size(), 2 * kPageLead))) {
        prefetch(row.tile->values(row.row), 1);
        row.tile->prefetch_head(row.row);
    }
}

void Ranking::measure_range(Vector query, std::span<const RowRef> rows, double* distances) const {
    const auto values = [&](std::size_t i) { return rows[i].tile->values(rows[i].row); };
    for (std::size_t i = 0; i < std::min(rows.size(), kPageLead); ++i) {
        prefetch(values(i), i < kRowLead ? kRowLines : 1);
    }
    for (std::size_t i = 0; i < rows.size(); ++i) {
        if (i + kPageLead < rows.size()) prefetch(values(i + kPageLead), 1);
        if (i + kRowLead < rows.size()) prefetch(values(i + kRowLead), kRowLines);
        distances[i] = distance_of(values(i), query);
    }
}

void Ranking::measure(std::size_t query, std::span<const RowRef> rows, std::span<double> distances,
                      Executor& executor) {
    const Vector vector = this->query(query);
    rows_scored_[query] += rows.size();
    if (rows.size() * row_cost_ <= kSerialValues) {
        return measure_range(vector, rows, distances.data());
    }
    const std::size_t time_slice = ceil_div(executor.width() * kTimeSliceValues, row_cost_);
    for (std::size_t first = 0; first < rows.size(); first += time_slice) {
        executor.checkpoint();
        executor.run_ranges(std::min(rows.size() - first, time_slice),
                            ceil_div(kTaskValues, row_cost_),
                            [&](std::size_t begin, std::size_t end) {
                                measure_range(vector, rows.subspan(first + begin, end - begin),
                                              &distances[first + begin]);
                            });
    }
}

void Ranking::score_rows(std::size_t query, std::span<const RowRef> rows, Executor& executor) {
    TopK& best = best_[query];
    // The first k will all be kept. In a loop of their own, the misses on their payloads overlap.
    if (spec_.with_payloads && best.hits().empty() && rows.size() <= spec_.k) {
        for (const RowRef& row : rows) __builtin_prefetch(row.tile->payload(row.row).data());
    }
    std::vector<double> distances(rows.size());
    measure(query, rows, distances, executor);
    for (std::size_t i = 0; i < rows.size(); ++i) {
        // Most rows fail whatever their id, which then need not be read.
        const std::optional<Rank> worst = best.worst();
        if (worst && distances[i] > worst->distance) continue;
        const TileView& tile = *rows[i].tile;
        const Rank rank{distances[i], tile.id(rows[i].row)};
        if (best.wants(rank))
            best.add(rank, spec_.with_payloads ? tile.payload(rows[i].row) : std::string_view());
        if (tile.duplicates() != nullptr) offer_duplicates(query, rows[i], distances[i]);
    }
}

void Ranking::offer_duplicates(std::size_t query, const RowRef& first, double distance) {
    const TileView& tile = *first.tile;
    for (std::uint32_t row = first.row; (row = tile.duplicates()->next(row)) != Duplicates::kEnd;) {
        const Rank rank{distance, tile.id(row)};
        if (best_[query].is_too_far(rank)) return;
        if (admits(query, tile.row(row))) offer(query, rank, tile.payload(row));
    }
}

// The k rows with the least keys nearly settle the limit, and most of the others then fall to it.
void Ranking::score_query(std::size_t query, std::span<RowRef> rows, const Limit& limit,
                          Executor& executor) {
    if (rows.size() > spec_.k) {
        // A small heap rejects most rows by a branch that is easy to predict.
        if (const auto kth = rows.begin() + spec_.k; rows.size() / 32 > spec_.k) {
            std::ranges::partial_sort(rows, kth, {}, &RowRef::lower);
        } else {
            std::ranges::nth_element(rows, kth, {}, &RowRef::lower);
        }
        score_rows(query, rows.first(spec_.k), executor);
        rows = rows.subspan(spec_.k);
        const float bound = limit(query);
        const auto beyond =
            std::ranges::remove_if(rows, [&](const RowRef& row) { return row.lower > bound; });
        rows = rows.first(rows.size() - beyond.size());
    }
    score_rows(query, rows, executor);
}

void Ranking::score(std::span<const TileRef> tile_refs, std::span<const Candidate> candidates,
                    std::size_t first, const Limit& limit, Executor& executor) {
    std::size_t length = spec_.dimensions;
    if (length == kRagged) {
        for (const Candidate& candidate : candidates) {
            length += tile_refs[candidate.tile].tile.values(candidate.row).size();
        }
        length /= std::max<std::size_t>(candidates.size(), 1);
    }
    expect_rows_of(length);
    if (candidates.empty()) return;
    const std::size_t queries = std::ranges::max(candidates, {}, &Candidate::query).query + 1;
    Groups groups = group(tile_refs, candidates, queries, executor);
    for_queries(
        groups.starts, executor,
        [&](std::size_t i, Executor& inner) {
            if (!groups.of(i).empty()) score_query(first + i, groups.of(i), limit, inner);
        },
        [&](std::size_t i) { prefetch_query(first + i, groups.of(i)); });
}

// NOLINTNEXTLINE(misc-no-recursion): once
void Ranking::score_all(const TileView& tile, std::size_t first, std::size_t end,
                        Executor& executor) {
    if (filters().size() > 1 && end - first > 1) {
        for (std::size_t query = first; query < end; ++query)
            score_all(tile, query, query + 1, executor);
        return;
    }
    expect_rows_of(tile.mean_length());
    TileView each_alone = tile;
    each_alone.set_duplicates(nullptr);
    std::vector<RowRef> rows;
    rows.reserve(tile.rows());
    for (std::uint32_t row = 0; row < tile.rows(); ++row) {
        if (!tile.is_removed(row) && (filters().empty() || admits(first, tile.row(row))))
            rows.push_back({&each_alone, row, 0});
    }
    std::vector<std::size_t> starts(end - first + 1);
    for (std::size_t i = 0; i < starts.size(); ++i) starts[i] = i * rows.size();
    for_queries(starts, executor,
                [&](std::size_t i, Executor& inner) { score_rows(first + i, rows, inner); });
}

}  // namespace quarry::search
