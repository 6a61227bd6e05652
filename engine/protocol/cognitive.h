// What a backend says to the job of this feature, and what it gets back.
#pragma once

#include "engine/protocol/wire.h"
#include "kernels/cognitive/word2vec.h"
#include "kernels/core/tile.h"

namespace quarry::cognitive {

// Arguments: a Spec, the Adjacent bins, and each token's count. No result.
//
// The engine holds only the vectors. The backend writes an Order into each tile that it asks to
// have filled: first the rows of every epoch, and then the lists of tokens whose means it wants.
inline constexpr const char* kWord2vecJob = "word2vec";

struct Order {
    enum class Kind : std::uint32_t { learn, average };

    Kind kind;
    std::uint32_t words;  // of the Trainer's records, which follow
};

// An order and its records take the first part of the tile, and the means the rest.
inline constexpr std::size_t kOrderBytes = 5 * kMiB;
inline constexpr std::size_t kMaxOrderWords = (kOrderBytes - sizeof(Order)) / sizeof(TokenId);
inline constexpr std::size_t kMaxMeanFloats = (kTileBufferBytes - kOrderBytes) / sizeof(float);

}  // namespace quarry::cognitive
