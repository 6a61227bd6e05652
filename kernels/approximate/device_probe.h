// The host's side of a GPU's search of lists: it packs the queries, launches them in batches, and
// hands on their hits.
#pragma once

#include <functional>

#include "kernels/approximate/device_lists.h"
#include "kernels/core/time_slice.h"
#include "kernels/search/ranking.h"

namespace quarry::approximate {

// A copy that is up to date, and the right to its GPU.
struct ListsOnGpu {
    DeviceLists& lists;
    GpuProber* kernel;
    TimeSlice& time_slice;
    // Whether the GPU has room for an exact search too. A query that would read many lists then
    // gets no hits, where otherwise the CPU would take it over.
    bool may_search_exactly = false;
};

struct DeviceProbe {
    const search::Ranking& ranking;
    ProbeRule rule;
    std::uint32_t max_rows;  // that a query may read
    // Threads call it at once for different queries.
    std::function<void(std::size_t query, const Probed&, std::span<const ProbeHit>)> take;
};

// Returns the queries that it has not settled.
std::vector<std::size_t> probe_on_device(const ListsOnGpu& gpu, const DeviceProbe& probe,
                                         Executor& executor);

}  // namespace quarry::approximate
