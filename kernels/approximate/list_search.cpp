#include "kernels/approximate/list_search.h"

#include <algorithm>
#include <numeric>

#include "kernels/approximate/probe_query.h"
#include "kernels/approximate/select.h"
#include "kernels/core/duplicates.h"
#include "kernels/core/mix.h"

namespace quarry::approximate {
namespace {

using search::Candidate;
using Estimate = QueryTable::Estimate;

// In the time that a GPU takes for a row of a list, its tensor cores compare the query with so many
// rows exactly. A query that has spent that much gives up, unless it is still very little.
constexpr std::uint64_t kExactRowsPerListRow = 16;
constexpr std::uint64_t kMinGpuRows = 100'000;

// A filter is tested on each row that its bits cannot rule out, in the time that an exact search
// takes for several. A query gives up, and so comes back short, once that has come to a part of all
// the rows, unless it is still very little for its k.
constexpr std::uint64_t kRowsPerTestedRow = 16;
constexpr std::uint64_t kMinTestedRowsPerHit = 256;

// Under lsh, threads share a query by so many lists.
constexpr std::size_t kListsPerPart = 8;

// The places that a query has reranked, since a row is in two lists.
class PlaceSet {
public:
    void clear() {
        cells_.assign(512, kEmpty);
        size_ = 0;
    }

    // Returns whether it is new.
    bool insert(std::uint32_t place) {
        if (2 * ++size_ > cells_.size()) {
            for (const std::uint32_t held :
                 std::exchange(cells_, std::vector(4 * cells_.size(), kEmpty))) {
                if (held != kEmpty) cell_for(held) = held;
            }
        }
        return std::exchange(cell_for(place), place) != place;
    }

private:
    static constexpr std::uint32_t kEmpty = UINT32_MAX;

    std::uint32_t& cell_for(std::uint32_t place) {
        std::size_t at = std::uint64_t{place} * kMixStep >> 32;
        while (cells_[at &= cells_.size() - 1] != kEmpty && cells_[at] != place) ++at;
        return cells_[at];
    }

    std::vector<std::uint32_t> cells_;
    std::size_t size_ = 0;
};

ProbeRule rule_for(const InvertedLists& lists, std::uint64_t rows, std::uint32_t k, Effort effort) {
    ProbeRule rule{std::max(k, Calibration::kDepths.front()), effort.probes};
    rule.bit_deviation = lists.rotation().deviation();
    const auto for_share = [](double kept) {
        return static_cast<float>(normal_quantile(std::min(kept, 0.999)));
    };
    if (lists.model() == nullptr) {
        const auto bits = static_cast<float>(lists.rotation().bits());
        rule.deviations = effort.probes != 0
                              ? 2 * static_cast<float>(effort.probes) / std::sqrt(bits)
                              : for_share(effort.target_recall);
        return rule;
    }
    // Most of the allowed misses are left to the lists that are not read.
    rule.deviations = for_share(1 - (1 - effort.target_recall) / 2);
    rule.usual = lists.model()->calibration.usual_rule({effort.target_recall, rule.k});
    rule.drifted = lists.model()->calibration.drifted_rule({effort.target_recall, rule.k});
    const float new_share = static_cast<float>(lists.new_rows()) / static_cast<float>(rows);
    rule.max_new_rows =
        std::min(std::lerp(new_share, 1.0F, 0.35F), 0.7F) * static_cast<float>(rule.k);
    return rule;
}

// Those that can have any of the tiles' rows.
std::size_t lsh_lists(const InvertedLists& lists, const IndexTiles& tiles) {
    return std::min(lists.lists().size(), tiles.segments.size());
}

// One thread's search for the candidates of a query. The order of a list's rows changes nothing.
class Prober {
public:
    Prober(const InvertedLists& lists, const IndexTiles& tiles, const search::Ranking& ranking,
           const ProbeRule& rule)
        : lists_(lists), tiles_(tiles), ranking_(ranking), rule_(rule), placed_(lists) {
        if (lists.model() != nullptr)
            route_ = std::make_unique<Route>(*lists.model(), lists.curvature());
    }

    // Appends its candidates in all the lists, or under lsh in one part of them.
    void probe(std::size_t query, std::size_t part, std::vector<Candidate>& out) {
        if (!start(query)) return;
        if (route_) {
            follow_route();
        } else {
            const std::size_t end = std::min(lsh_lists(lists_, tiles_), (part + 1) * kListsPerPart);
            for (std::size_t i = part * kListsPerPart; i < end; ++i)
                read({static_cast<std::uint32_t>(i + 1), 0, 0, std::sqrt(point_.square())});
        }
        std::ranges::copy_if(candidates_, std::back_inserter(out),
                             [&](const Candidate& own) { return own.lower <= kth(); });
    }

    std::uint64_t rows_scanned = 0;
    std::uint64_t lists_read = 0;

private:
    bool start(std::size_t query) {
        if (!placed_.set(ranking_.query(query))) return false;
        query_ = query;
        seen_.clear();
        best_.clear();
        candidates_.clear();
        error_ = 0;
        estimated_ = 0;
        return true;
    }

    bool gives_up() const {
        return !ranking_.filters().empty() && rule_.probes == 0 &&
               estimated_ > std::max(tiles_.rows / kRowsPerTestedRow, kMinTestedRowsPerHit * k_);
    }

    float kth() const { return best_.size() < k_ ? INFINITY : best_.front().key; }

    void follow_route() {
        route_->start(point_);
        for (std::uint32_t look_at = rule_.probes; true;) {
            const Route::Stop stop = route_->next();
            const std::uint32_t upcoming = route_->upcoming();
            if (upcoming != kNoList) prefetch(upcoming);
            read(stop);
            const std::uint32_t done = route_->lists_read();
            if (upcoming == kNoList) return;
            if (gives_up()) return candidates_.clear();
            if (done < look_at || best_.size() < k_) continue;
            if (rule_.probes != 0) return;
            float ranks = 0;
            for (const Best& best : best_) ranks += best.rank;
            const Progress progress = route_->progress({kth(), ranks / static_cast<float>(k_)});
            if (rule_.may_stop(progress, new_among_best())) return;
            look_at = ProbeRule::next_look(done);
        }
    }

    std::uint32_t new_among_best() const {
        if (lists_.new_rows() == 0) return 0;
        const auto segments = lists_.segments().read();
        return static_cast<std::uint32_t>(std::ranges::count_if(
            best_, [&](const Best& best) { return segments->is_new(best.place); }));
    }

    void prefetch(std::uint32_t number) const {
        const auto list = lists_.lists()[number - 1].read();
        for (std::size_t at = 0; at < std::min(list->blocks.size(), kKiB); at += 64)
            __builtin_prefetch(&list->blocks[at]);
    }

    void read(const Route::Stop& stop) {
        ++lists_read;
        rank_ = stop.rank;
        margin_ = rule_.margin(stop.reach, table_.deviation());
        estimates_.clear();
        {
            const auto list = lists_.lists()[stop.list - 1].read();
            rows_scanned += list->rows;
            table_.scan({list->blocks.data(), list->rows, margin_, kth() + error_ - stop.key},
                        estimates_);
        }
        std::span rest(estimates_);
        for (std::size_t step = rule_.first_step(); !rest.empty(); step *= 2) {
            const std::size_t count = std::min(step, rest.size());
            select_least(rest, count);
            estimate_by_codes(rest.first(count), stop.key);
            rest = rest.subspan(count);
            const auto beyond = std::ranges::remove_if(
                rest, [limit = kth() + error_ - stop.key](const Estimate& own) {
                    return own.lower > limit;
                });
            rest = rest.first(rest.size() - beyond.size());
        }
    }

    // Of a row and the duplicates that follow it: the first that passes the filter, and how many
    // do.
    std::pair<std::uint32_t, std::uint32_t> admitted(const TileView& tile,
                                                     std::uint32_t row) const {
        std::pair<std::uint32_t, std::uint32_t> found{row, 0};
        do {
            if ((ranking_.filters().empty() || ranking_.admits(query_, tile.row(row))) &&
                found.second++ == 0)
                found.first = row;
        } while (tile.duplicates() != nullptr && found.second < k_ &&
                 (row = tile.duplicates()->next(row)) != Duplicates::kEnd);
        return found;
    }

    void estimate_by_codes(std::span<const Estimate> estimates, float centroid_key) {
        const std::uint32_t dimensions = ranking_.spec().dimensions;
        estimated_ += estimates.size();
        pending_.clear();
        codes_.clear();
        for (const Estimate& estimate : estimates) {
            const std::optional<IndexTiles::Found> found = tiles_.find(estimate.place);
            if (!found) continue;
            const TileView& tile = tiles_.tile_refs[found->tile].tile;
            if ((tile.duplicates() != nullptr && tile.duplicates()->follows_another(found->row)) ||
                !seen_.insert(estimate.place))
                continue;
            const auto [row, copies] = admitted(tile, found->row);
            if (copies == 0) continue;
            const Pending pending{found->tile, row, copies, estimate.place};
            if (!tile.has_codes()) {
                // The best of many rough keys are too low, so the k-th is taken from higher ones.
                const float error = estimate.scale * margin_;
                keep(pending, centroid_key + estimate.lower,
                     centroid_key + estimate.lower + 1.5F * error, false);
                continue;
            }
            pending_.push_back(pending);
            codes_.push_back(tile.code(row));
            for (std::size_t at = 0; at < code_bytes(dimensions); at += 64)
                __builtin_prefetch(codes_.back() + at);
        }
        keys_.resize(codes_.size());
        point_.products(codes_, keys_.data());
        for (std::size_t i = 0; i < codes_.size(); ++i) {
            const CodeProduct product{keys_[i], square_of(codes_[i], dimensions),
                                      search::RowCode::at(codes_[i]).unit()};
            const auto [key, error] =
                key_of(product, point_.square(), lists_.curvature(), dimensions);
            if (key - error > kth()) continue;
            keep(pending_[i], key - error, key, true);
        }
        if (!std::exchange(has_new_best_, false)) return;
        error_ = std::ranges::max(best_, {}, &Best::error).error;
    }

    struct Pending {
        std::uint32_t tile;
        std::uint32_t row;
        std::uint32_t copies;
        std::uint32_t place;
    };

    struct Best {
        float key;
        float rank;  // of the list that it was found in
        std::uint32_t place;
        float error;  // of an int8 key

        friend auto operator<=>(const Best&, const Best&) = default;
    };

    void keep(const Pending& row, float lower, float key, bool is_int8) {
        candidates_.push_back({0, row.tile, row.row, lower});
        for (std::uint32_t copy = 0; copy < row.copies && key < kth(); ++copy) {
            if (best_.size() == k_) {
                std::ranges::pop_heap(best_);
                best_.pop_back();
            }
            best_.push_back({key, rank_, row.place, is_int8 ? key - lower : 0});
            has_new_best_ = true;
            std::ranges::push_heap(best_);
        }
    }

    const InvertedLists& lists_;
    const IndexTiles& tiles_;
    const search::Ranking& ranking_;
    const ProbeRule& rule_;
    std::uint32_t k_ = rule_.k;
    std::unique_ptr<Route> route_;

    std::size_t query_ = 0;
    ProbeQuery placed_;
    const Point& point_ = placed_.point();
    const QueryTable& table_ = placed_.table();
    PlaceSet seen_;
    std::vector<Best> best_;  // a heap of k
    float error_ = 0;         // the most of those
    bool has_new_best_ = false;
    std::uint64_t estimated_ = 0;  // rows that their bits did not rule out
    // These two are of the list that is being read.
    float margin_ = 0;
    float rank_ = 0;
    std::vector<Candidate> candidates_;

    std::vector<Estimate> estimates_;
    std::vector<Pending> pending_;
    std::vector<const std::byte*> codes_;
    std::vector<float> keys_;
};

}  // namespace

void ListSearch::rerank(std::size_t query, std::span<const Candidate> candidates,
                        const IndexTiles& tiles) {
    std::vector<search::Ranking::RowRef> rows;
    std::unique_lock lock(mutex_, std::defer_lock);
    for (const Candidate& candidate : candidates) {
        const TileView& tile = tiles.tile_refs[candidate.tile].tile;
        if (!tile.codes_only()) {
            tile.prefetch_head(candidate.row);
            rows.push_back({&tile, candidate.row, candidate.lower});
            continue;
        }
        if (!lock) lock.lock();
        mark(wanted_, {candidate.tile}, candidate.row);
        fetching_.push_back({tile.id(candidate.row), static_cast<std::uint32_t>(query)});
    }
    if (lock) lock.unlock();
    SerialExecutor serial;
    ranking_.score_query(
        query, rows, [](std::size_t /*query*/) { return INFINITY; }, serial);
}

// The GPU knows nothing of duplicates. Each is as near as its first row, which stands for it here.
std::vector<std::size_t> ListSearch::probe_on_gpu(const ListsOnGpu& gpu, const ProbeRule& rule,
                                                  const IndexTiles& tiles, Executor& executor) {
    const auto take = [&](std::size_t query, const Probed& probed, std::span<const ProbeHit> hits) {
        std::vector<Candidate> candidates;
        candidates.reserve(hits.size());
        for (const ProbeHit& hit : hits) {
            const std::optional<IndexTiles::Found> found = tiles.find(hit.place);
            if (!found) continue;
            const Duplicates* duplicates = tiles.tile_refs[found->tile].tile.duplicates();
            if (duplicates == nullptr || !duplicates->follows_another(found->row))
                candidates.push_back({0, found->tile, found->row, hit.lower});
        }
        rerank(query, candidates, tiles);
        rows_scanned_ += probed.rows_scanned;
        lists_read_ += probed.lists_read;
        executor.credit(tiles.rows);
    };
    if (!gpu.may_search_exactly || rule.probes != 0)
        return probe_on_device(gpu, {ranking_, rule, UINT32_MAX, take}, executor);
    const auto max_rows =
        static_cast<std::uint32_t>(std::max(kMinGpuRows, tiles.rows / kExactRowsPerListRow));
    probe_on_device(gpu, {ranking_, rule, max_rows, take}, executor);
    return {};
}

bool ListSearch::suits_gpu() const {
    return ranking_.filters().empty() && ranking_.spec().k <= ProbeBatch::kMaxK;
}

RowMarks ListSearch::search(const InvertedLists& lists, const IndexTiles& tiles, Executor& executor,
                            const ListsOnGpu* gpu) {
    if (lists.outliers() > 0 ||
        (lists.blanks() > 0 && ranking_.spec().nans != search::NanOrder::last))
        return {};
    const ProbeRule rule = rule_for(lists, tiles.rows, ranking_.spec().k, effort_);

    std::vector<std::size_t> queries(ranking_.size());
    std::iota(queries.begin(), queries.end(), 0);
    if (gpu != nullptr) queries = probe_on_gpu(*gpu, rule, tiles, executor);
    queries_on_cpu_ += queries.size();
    probe_on_cpu(lists, rule, queries, tiles, executor);
    std::ranges::sort(fetching_);
    return std::move(wanted_);
}

void ListSearch::probe_on_cpu(const InvertedLists& lists, const ProbeRule& rule,
                              std::span<const std::size_t> queries, const IndexTiles& tiles,
                              Executor& executor) {
    // Between two checkpoints each thread takes so many tasks, of so many queries.
    constexpr std::size_t kTasks = 4;
    const std::size_t parts =
        lists.model() != nullptr ? 1 : ceil_div(lsh_lists(lists, tiles), kListsPerPart);
    const std::size_t grain = lists.model() != nullptr && ranking_.spec().k <= 256 ? 16 : 1;
    const std::size_t slice =
        ceil_div(executor.width() * kTasks * grain, std::max<std::size_t>(parts, 1));
    std::vector<std::vector<Candidate>> found;
    for (std::size_t first = 0; first < queries.size(); first += slice) {
        executor.checkpoint();
        const std::span some = queries.subspan(first, std::min(slice, queries.size() - first));
        found.assign(some.size() * parts, {});
        const std::size_t each =
            std::min(grain, ceil_div<std::size_t>(found.size(), executor.width()));
        executor.run_ranges(found.size(), std::max<std::size_t>(each, 1),
                            [&](std::size_t begin, std::size_t end) {
                                Prober prober(lists, tiles, ranking_, rule);
                                for (std::size_t i = begin; i < end; ++i) {
                                    prober.probe(some[i / parts], i % parts, found[i]);
                                    if (parts == 1) rerank(some[i], found[i], tiles);
                                }
                                rows_scanned_ += prober.rows_scanned;
                                lists_read_ += prober.lists_read;
                            });
        executor.run(parts > 1 ? some.size() : 0, [&](std::size_t i) {
            for (std::size_t part = 0; part < parts; ++part)
                rerank(some[i], found[i * parts + part], tiles);
        });
        executor.credit(some.size() * tiles.rows);
    }
}

void ListSearch::score_fetched(const TileView& tile) {
    for (std::uint32_t row = 0; row < tile.rows(); ++row) {
        for (const Fetch& fetch : std::ranges::equal_range(fetching_, tile.id(row), {}, &Fetch::id))
            ranking_.score_row(fetch.query, tile.row(row));
    }
}

}  // namespace quarry::approximate
