// What a backend says to the job of this feature, and what it gets back.
#pragma once

#include "engine/protocol/wire.h"
#include "kernels/cognitive/word2vec.h"
#include "kernels/core/layout.h"

namespace quarry::cognitive {

// An iterative job over tiles of the Trainer's records for rows, with a pass for each epoch.
// Arguments: a Spec, the Adjacent bins, and each token's count. No result.
//
// After the passes the backend asks for means. It begins a tile with the records of some lists of
// tokens, and has it filled with as many `rows` as those have words.
inline constexpr const char* kWord2vecJob = "word2vec";

// The records take the first part of such a tile, and the means the rest.
inline constexpr std::size_t kMeansAt = kMaxCopyBytes;
inline constexpr std::size_t kMaxMeanFloats = (kTileBufferBytes - kMeansAt) / sizeof(float);

}  // namespace quarry::cognitive
