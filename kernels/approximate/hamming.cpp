#include "kernels/approximate/hamming.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/search/shortlist.h"

namespace quarry::approximate {
namespace {

using search::Candidate;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The coarse scan knows no distances. It keeps the rows within this many deviations of the lead's
// last, beyond the reach. A radius that turns out to be larger is a sign of data that defeats
// signatures.
constexpr float kCoarseScanDeviations = 3;

// The slots of all the queries that go through a coarse scan together.
constexpr std::size_t kSliceSlots = 64 * kKiB;

// By counting, since the keys are small integers.
template <typename Item, typename ToRow>
std::vector<search::Ranking::RowRef> by_key(std::span<Item> items, std::uint32_t bits,
                                            const ToRow& to_row) {
    std::vector<std::uint32_t> starts(std::size_t{bits} + 2);
    for (const Item& item : items) ++starts[static_cast<std::uint32_t>(item.lower) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::vector<search::Ranking::RowRef> sorted(items.size());
    for (const Item& item : items)
        sorted[starts[static_cast<std::uint32_t>(item.lower)]++] = to_row(item);
    return sorted;
}

bool any_codes_only(std::span<const TileRef> tile_refs) {
    return std::ranges::any_of(tile_refs,
                               [](const TileRef& tile_ref) { return tile_ref.tile.codes_only(); });
}

}  // namespace

Binomial::Binomial(std::uint32_t bits, double distance) {
    const double share = std::acos(std::clamp(1 - distance, -1.0, 1.0)) / std::numbers::pi;
    mean = bits * share;
    deviation = std::sqrt(mean * (1 - share)) + 0.5;
}

int Reach::radius(double distance) const {
    if (std::isnan(distance)) return static_cast<int>(bits);
    const Binomial dist(bits, distance);
    return static_cast<int>(
        std::min<double>(bits, std::ceil(dist.mean + deviations * dist.deviation) + more_bits));
}

std::size_t SignLayout::sign_bytes(const TileView& tile) const {
    return ceil_div(tile.rows(), kBlockRows) * search::signs::block_bytes(words_);
}

std::size_t SignLayout::bytes(const TileView& tile) const {
    return sign_bytes(tile) + (codes_ ? codes_->bytes(tile) : 0);
}

std::any SignLayout::encode(const TileView& tile, std::span<std::byte> copy,
                            Executor& executor) const {
    if (codes_) codes_->encode(tile, copy.subspan(sign_bytes(tile)), executor);
    std::ranges::fill(copy.first(sign_bytes(tile)), std::byte{});
    auto* words = reinterpret_cast<Word*>(copy.data());
    for (std::size_t row = 0; row < tile.rows(); ++row) {
        const char* signature = signature_in(tile.payload(row), words_);
        Word* first = words + row / kBlockRows * kBlockRows * words_ + row % kBlockRows;
        for (std::size_t i = 0; i < words_; ++i) first[i * kBlockRows] = word_at(signature, i);
    }
    return {};
}

HammingSearch::HammingSearch(search::Ranking& ranking, std::span<const Word> signatures,
                             const HammingPlan& plan)
    : ranking_(ranking),
      signatures_(signatures),
      plan_(plan),
      words_(words_for(plan.reach.bits)),
      lead_(std::max(plan.depth, 16U)),
      slot_bits_(static_cast<std::uint32_t>(std::bit_width(std::max(4 * lead_, 1024U) - 1))),
      queries_(ranking.size(), {{}, static_cast<int>(plan.reach.bits), kInfinity}) {
    if (signatures.size() != ranking.size() * words_ || plan.depth > kMaxHammingDepth) {
        throw std::invalid_argument("a search by signatures is inconsistent");
    }
}

// In a later round the nearer rows may be ones that have been returned.
bool HammingSearch::refines(const Pass& pass) const {
    return pass.layout.codes() != nullptr && ranking_.spec().k <= search::Refinement::kMaxK &&
           !ranking_.best(0).after();
}

RowMarks HammingSearch::pass(const Pass& pass) {
    RowMarks wanted;
    const std::size_t slice =
        refines(pass) ? 1 : std::max<std::size_t>(kSliceSlots >> slot_bits_, 1);
    for (std::size_t first = 0; first < queries_.size(); first += slice) {
        scan(pass, first, std::min(slice, queries_.size() - first), wanted);
    }
    return wanted;
}

void HammingSearch::scan(const Pass& pass, std::size_t first, std::size_t count, RowMarks& wanted) {
    const Reach& reach = plan_.reach;
    const float slack =
        (kCoarseScanDeviations + reach.deviations) * std::sqrt(static_cast<float>(reach.bits)) / 2 +
        static_cast<float>(reach.more_bits);
    const std::vector<search::QueryTerms> terms(
        count,
        {.weight = 0, .error = 0, .slack = std::ceil(slack), .floor = -kInfinity, .step = 0});
    const std::span<Query> own = std::span(queries_).subspan(first, count);
    std::vector<float> limits(count);
    {
        const std::lock_guard lock(mutex_);
        std::ranges::transform(own, limits.begin(), &Query::limit);
    }
    const std::size_t room =
        std::min(pass.host_bytes, kPassBytes) - kSliceSlots * sizeof(std::uint32_t);
    search::CoarseScanTask task{
        .precision = search::Precision::signs,
        .dimensions = words_,
        .curvature = 0,
        .k = lead_,
        .slot_bits = slot_bits_,
        .capacity = static_cast<std::uint32_t>(room / search::kHostBytesPerCandidate),
        .codes = std::as_bytes(signatures_.subspan(first * words_, count * words_)),
        .terms = terms,
        .limits = limits};
    search::CodedQueries coded;
    if (refines(pass)) {
        coded = pass.layout.codes()->encode_queries(ranking_.query(first), pass.executor);
        task.refinement = {coded.codes, coded.terms.front(), ranking_.spec().dimensions,
                           ranking_.spec().k};
    }
    search::Shortlist shortlist(pass.coarse, task, [&](auto candidates, std::span<float> lowered) {
        const std::lock_guard lock(mutex_);
        for (std::size_t i = 0; i < count; ++i)
            own[i].ceiling = std::min(own[i].ceiling, lowered[i]);
        const bool codes_only = any_codes_only(pass.tile_refs);
        if (count == 1 && !codes_only) {
            rerank_alone(pass.tile_refs, candidates, first, pass.executor);
        } else {
            rerank(pass.tile_refs, candidates, first, pass.executor);
        }
        for (const Candidate& candidate : candidates.first(codes_only ? candidates.size() : 0)) {
            const TileView& tile = pass.tile_refs[candidate.tile].tile;
            Query& query = own[candidate.query];
            if (!tile.codes_only() || candidate.lower > query.limit() || !afford(query, 1))
                continue;
            wanted.try_emplace(candidate.tile, tile.rows()).first->second[candidate.row] = true;
        }
        std::ranges::transform(own, lowered.begin(), &Query::limit);
    });
    shortlist.run(pass.tile_refs, pass.time_slice, pass.executor);
}

void HammingSearch::score_fetched(const TileRef& tile_ref, Executor& executor) {
    std::vector<Candidate> candidates;
    for (std::size_t query = 0; query < queries_.size(); ++query) {
        executor.checkpoint();
        candidates.clear();
        for (std::uint32_t row = 0; row < tile_ref.tile.rows(); ++row) {
            const auto key = static_cast<float>(hamming_distance(
                tile_ref.tile.payload(row), signatures_.subspan(query * words_, words_)));
            if (key <= queries_[query].limit()) candidates.push_back({0, 0, row, key});
        }
        // They were counted when they were marked.
        queries_[query].rows -= std::min<std::uint64_t>(queries_[query].rows, candidates.size());
        rerank_alone({&tile_ref, 1}, candidates, query, executor);
    }
}

// Gives the query up if the rows are too many.
bool HammingSearch::afford(Query& query, std::size_t rows) const {
    query.rows += rows;
    if (query.rows > plan_.most_rows) query.ceiling = -1;
    return query.ceiling >= 0;
}

void HammingSearch::rerank(std::span<const TileRef> tile_refs,
                           std::span<const Candidate> candidates, std::size_t first,
                           Executor& executor) {
    ranking_.by_query(tile_refs, candidates, first, executor,
                      [&](std::size_t query, std::span<RowRef> rows, Executor& inner) {
                          score(query, by_key(rows, plan_.reach.bits, std::identity()), inner);
                      });
}

// For one query's candidates, all with their values: grouping them would cost as much as the coarse
// scan.
void HammingSearch::rerank_alone(std::span<const TileRef> tile_refs,
                                 std::span<const Candidate> candidates, std::size_t query,
                                 Executor& executor) {
    const auto to_row = [&](const Candidate& candidate) {
        return RowRef{&tile_refs[candidate.tile].tile, candidate.row, candidate.lower};
    };
    score(query, by_key(candidates, plan_.reach.bits, to_row), executor);
}

// The first few rows nearly settle the radius. Each step is a round of the threads, so there are
// few.
void HammingSearch::score(std::size_t query, std::span<const RowRef> sorted, Executor& executor) {
    constexpr std::size_t kGrowth = 128;
    Query& state = queries_[query];
    std::vector<double> distances;
    std::span<const RowRef> rest = sorted;
    for (std::size_t step = std::size_t{6} * lead_;; step *= kGrowth) {
        const auto within = std::ranges::upper_bound(rest, state.limit(), {}, &RowRef::lower);
        const std::size_t count = std::min(step, static_cast<std::size_t>(within - rest.begin()));
        if (count == 0 || !afford(state, count)) return;
        distances.resize(count);
        ranking_.measure(query, rest.first(count), distances, executor);
        merge(query, rest.first(count), distances);
        rest = rest.subspan(count);
    }
}

// Sweeps the front and the new rows in the order of their differing bits, and stops at the first
// radius that covers the k-th so far. More rows can only lower that, so what lies beyond it is
// dropped.
void HammingSearch::merge(std::size_t query, std::span<const RowRef> rows,
                          std::span<const double> distances) {
    Query& state = queries_[query];
    std::vector<Scored> before = std::exchange(state.front, {});
    TopK best(ranking_.spec().k, ranking_.best(query).after());
    int radius = static_cast<int>(plan_.reach.bits);
    double farthest = INFINITY;
    const auto take = [&](Scored&& scored) {
        best.add(scored.hit.rank, {});
        if (const std::optional<Rank> worst = best.worst()) {
            farthest = worst->distance;
            radius = std::max(scored.hamming, plan_.reach.radius(worst->distance));
        }
        state.front.push_back(std::move(scored));
    };
    auto old = before.begin();
    const auto take_old = [&](int most) {
        for (; old != before.end() && old->hamming <= std::min(most, radius); ++old) {
            if (best.wants(old->hit.rank)) take(std::move(*old));
        }
    };
    for (std::size_t i = 0; i < rows.size(); ++i) {
        const auto hamming = static_cast<int>(rows[i].lower);
        take_old(hamming);
        if (hamming > radius) break;
        if (distances[i] > farthest) continue;
        const TileView& tile = *rows[i].tile;
        const Rank rank{distances[i], tile.id(rows[i].row)};
        if (!best.wants(rank)) continue;
        std::string_view payload = tile.payload(rows[i].row);
        payload = ranking_.spec().with_payloads
                      ? payload.substr(0, payload.size() - words_ * sizeof(Word))
                      : "";
        take({hamming, {rank, std::string(payload)}});
    }
    take_old(INT32_MAX);
    state.radius = radius;
}

void HammingSearch::finish() {
    for (std::size_t query = 0; query < queries_.size(); ++query) {
        const Query& state = queries_[query];
        if (static_cast<float>(state.radius) > state.ceiling) continue;
        for (const Scored& scored : state.front)
            ranking_.offer(query, scored.hit.rank, scored.hit.payload);
    }
}

}  // namespace quarry::approximate
