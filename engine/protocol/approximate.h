// What a backend says to open the jobs of this feature, and what it gets back.
#pragma once

#include "engine/protocol/search.h"
#include "kernels/approximate/method.h"

namespace quarry::approximate {

// Scans one index, of either method. Arguments: Effort, whether the index has signatures, then
// SearchArguments. Result: Hits, and fewer than k for a query that it could not settle.
inline constexpr const char* kListsJob = "lists";

// No arguments, and no result.
inline constexpr const char* kListsWarmJob = "lists warm";

// Takes tiles of rows' codes through the ring, and answers those of the second step with their
// Labels. Arguments: Training, then the bytes of a model to start from. Result: the new one's.
inline constexpr const char* kTrainJob = "train lists";
// In the place of a tile's first row.
enum class TrainingStep : std::uint8_t { sample, label, finish };

// Answers piped rows with their signatures. Arguments: Hashing. No result.
inline constexpr const char* kSignJob = "sign";

}  // namespace quarry::approximate
