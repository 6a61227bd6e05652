// When a scan loads a cached segment again, though it could do without. Others go on with what is
// cached meanwhile, and the cost is spread over many scans.
//
// A cold scan loads only codes, and fetches the few rows that it reranks. Fetching earns credit,
// and credit buys a segment's values if the cache has room, or idle indexes. So values come only to
// an index that is in use, and have soon paid for themselves.
//
// A segment is untidy if many of its rows have been removed, or if it has the most of too many
// recent rows.
#pragma once

#include "engine/cache/cache.h"

namespace quarry::engine {

// The recent rows' values that a scan puts up with lie between these.
inline constexpr std::size_t kMinRecentBytes = 512 * kKiB;
inline constexpr std::size_t kMaxRecentBytes = 4 * kMiB;

// Credit is in rows whose values may be loaded.
std::uint64_t credit_for_fetching(std::uint64_t rows);
// What a job has by itself, for an index of so many rows.
std::uint64_t credit_for_job(std::uint64_t rows_to_rerank, const protocol::ScanRequest& request,
                             std::uint64_t rows);

// Both are for use under the cache's lock.
bool is_untidy(CacheEntry& entry);

struct Reload {
    std::uint32_t segment;
    bool values;
};

// It spends the entry's credit and the job's.
std::vector<Reload> choose_reloads(const Cache& cache, CacheEntry& entry, std::uint64_t& job_credit,
                                   std::size_t max_recent_bytes);

}  // namespace quarry::engine
