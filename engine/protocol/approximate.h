// What a backend says to open the jobs of this feature, and what it gets back.
#pragma once

#include "engine/protocol/search.h"
#include "kernels/approximate/calibration.h"
#include "kernels/approximate/hamming.h"
#include "kernels/approximate/tagger.h"

namespace quarry::approximate {

// Each scans one index. Result: Hits, and fewer than k for a query that it could not settle.

// Arguments: Probing, then SearchArguments.
inline constexpr const char* kListsJob = "lists";

struct Probing {
    std::uint32_t lists = 0;
    std::uint32_t probes = 0;

    // What a query holds beside the state of an exact search.
    std::size_t query_bytes(std::size_t dimensions) const {
        return dimensions * sizeof(std::int16_t) + 256 +
               probes * (sizeof(Hit) + 2 * sizeof(std::uint32_t));
    }
};

// Arguments: a HammingPlan, whether it must be followed even where an exact search is faster, the
// queries' signatures, then SearchArguments.
inline constexpr const char* kLshJob = "lsh";

// Arguments: the bits of a signature. No result.
inline constexpr const char* kLshWarmJob = "lsh warm";

// Answers piped rows with their tags: a list's number, or a signature.
// Arguments: Tagging, then the centroids and the calibration's queries in one array.
// Result: a Calibration.
inline constexpr const char* kTagJob = "tag";

}  // namespace quarry::approximate
