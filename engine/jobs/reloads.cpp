#include "engine/jobs/reloads.h"

namespace quarry::engine {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kMaxRemovedShare = 8;

// About twice what it takes, so that no two scans tidy the same segment.
constexpr auto kTidyingPause = 20ms;

// Values of no more than this load too quickly to be worth waiting for.
constexpr std::size_t kSmallIndexBytes = 16 * kMiB;

// In rows: what a round trip for rows earns, and the least that is worth a look for something to
// buy.
constexpr std::uint64_t kTripCredit = 768;
constexpr std::uint64_t kMinCredit = 1024;

// An index is idle once the cache has been used so many times without it. Two that are both in use
// do not take each other's values.
constexpr std::uint64_t kIdleUses = 1024;

std::optional<std::uint32_t> untidiest(const CacheEntry& entry, std::size_t max_recent_bytes) {
    std::optional<std::uint32_t> thinned;
    std::uint32_t largest = 0;
    std::size_t largest_bytes = 0;
    std::size_t recent_bytes = 0;
    for (std::uint32_t i = 0; i < entry.segments.size(); ++i) {
        const Segment& segment = entry.segments[i];
        if (segment.base &&
            segment.base->removed_rows > segment.base->view.rows() / kMaxRemovedShare)
            thinned = i;
        const std::size_t bytes = segment.recent ? segment.recent->view.values().size_bytes() : 0;
        recent_bytes += bytes;
        if (bytes <= largest_bytes) continue;
        largest = i;
        largest_bytes = bytes;
    }
    return recent_bytes > max_recent_bytes ? largest : thinned;
}

}  // namespace

std::uint64_t credit_for_fetching(std::uint64_t rows) { return kTripCredit + 8 * rows; }

// The partitions of a table share a pass only if they all have their values.
std::uint64_t credit_for_job(std::uint64_t rows_to_rerank, const protocol::ScanRequest& request,
                             std::uint64_t rows) {
    if (request.family != 0 || request.whole_tiles ||
        rows * request.mean_length * sizeof(float) <= kSmallIndexBytes)
        return UINT64_MAX / 2;
    return 16 * rows_to_rerank;
}

bool is_untidy(CacheEntry& entry) {
    return entry.may_be_untidy = entry.may_be_untidy && untidiest(entry, kMinRecentBytes);
}

std::vector<Reload> choose_reloads(const Cache& cache, CacheEntry& entry, std::uint64_t& job_credit,
                                   std::size_t max_recent_bytes) {
    std::vector<Reload> reloads;
    if (const auto now = std::chrono::steady_clock::now();
        now >= entry.tidied_at + kTidyingPause && is_untidy(entry)) {
        entry.tidied_at = now;
        if (const std::optional<std::uint32_t> index = untidiest(entry, max_recent_bytes)) {
            const TilePtr& base = entry.segments[*index].base;
            reloads.push_back({*index, !base || base->values});
        }
    }
    const bool has_all_values = (entry.resident && entry.resident->has_all_values) ||
                                (entry.snapshot && entry.snapshot->has_all_values);
    if (has_all_values || job_credit + entry.value_credit < kMinCredit) return reloads;
    std::size_t room = cache.room_for(entry, kIdleUses);
    for (std::size_t n = 0, first = entry.next_to_load; n < entry.segments.size(); ++n) {
        const auto index = static_cast<std::uint32_t>((first + n) % entry.segments.size());
        const TilePtr& base = entry.segments[index].base;
        if (!base || base->values || (!reloads.empty() && reloads.front().segment == index))
            continue;
        const std::uint64_t rows = base->view.rows();
        const std::size_t bytes = rows * base->view.dimensions() * sizeof(float);
        if (room < 2 * bytes) break;
        if (job_credit + entry.value_credit < rows) return reloads;
        entry.value_credit -= rows - std::min(rows, job_credit);
        job_credit -= std::min(rows, job_credit);
        room -= bytes;
        reloads.push_back({index, true});
        entry.next_to_load = index + 1;
    }
    entry.value_credit = 0;
    return reloads;
}

}  // namespace quarry::engine
