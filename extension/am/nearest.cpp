#include "extension/am/nearest.h"

#include <cmath>

#include "extension/search/approximate.h"
#include "extension/storage/catalog.h"

namespace quarry::index {
namespace {

// A round costs a pass whatever its size. Without a LIMIT the first serves a cursor's first page.
constexpr std::uint32_t kMinRound = 16;
constexpr std::uint32_t kPlainRound = 64;
constexpr std::uint32_t kMaxFirstRound = 4096;

}  // namespace

Nearest::Nearest(Relation index, Vector query, Snapshot snapshot)
    : reader_(index),
      query_(query.begin(), query.end()),
      query_end_(query.size()),
      spec_{metric_of(index), meta().dimensions, kPlainRound, false},
      searching_(!query.empty() && meta().rows > 0 &&
                 (meta().ragged() || search::can_search(query.size(), reader_, snapshot))) {}

// Fetch two standard deviations more rows than the filter is expected to need, and a few for dead
// rows.
void Nearest::expect(double rows, double passing_share) {
    const auto all = static_cast<double>(meta().rows);
    const double share = std::clamp(passing_share, 1 / all, 1.0);
    const double wanted = (rows + 2 * std::sqrt(rows * (1 - share))) / share;
    const double depth = std::min(wanted + std::max(3.0, wanted / 8), all + 1);
    const std::uint32_t most =
        std::min(kMaxFirstRound, search::largest_round(spec_, query_.size(), 1));
    spec_.k = std::max(kMinRound, static_cast<std::uint32_t>(std::min<double>(depth, most)));
}

std::optional<Neighbour> Nearest::peek() {
    if (next_hit_ == hits_.size() && searching_) search_round();
    if (next_hit_ < hits_.size())
        return Neighbour{hits_.rank(next_hit_).id, hits_.rank(next_hit_).distance};
    while (nulls_.empty() && next_segment_ < meta().segments)
        nulls_ = reader_.read_ids(next_segment_++, !query_.empty());
    return nulls_.empty() ? std::nullopt : std::optional(Neighbour{nulls_.back(), std::nullopt});
}

std::optional<Neighbour> Nearest::next() {
    const std::optional<Neighbour> entry = peek();
    if (entry && entry->distance) ++next_hit_;
    if (entry && !entry->distance) nulls_.pop_back();
    return entry;
}

std::optional<search::Hits> Nearest::approximate(std::uint32_t count) {
    if (count > search::largest_round(spec_, query_.size(), 1) ||
        !approximate::plan_for(reader_, count))
        return std::nullopt;
    search::Round round{spec_, {}, {}, count};
    round.spec.k = count;
    return run(round);
}

search::Hits Nearest::run(search::Round round) {
    const client::JobTimer timer(record_);
    client::Activity activity("index scan", "searching");
    activity.begin("searching", 0);
    record_.scanned_index = RelationGetRelid(reader_.relation());
    round.queries = {query_, std::span(&query_end_, 1)};
    const search::IndexSource source{&reader_, 0};
    return search::run_round(round, {std::span(&source, 1)}, activity, record_);
}

void Nearest::search_round() {
    std::vector<Rank> after;
    if (next_hit_ > 0) {
        after.push_back(hits_.rank(next_hit_ - 1));
        spec_.k = search::next_round_size(spec_, {query_, std::span(&query_end_, 1)});
    }
    hits_ = {};
    hits_ = run({spec_, {}, after});
    next_hit_ = 0;
    searching_ = hits_.size() == spec_.k;
}

}  // namespace quarry::index
