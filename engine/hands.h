// Tiles, dealt to the processors that are to pass over them.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/cache/buffers.h"
#include "kernels/core/layout.h"

namespace quarry::engine {

// A piece, and where its copy lies.
struct PlacedPiece {
    Piece piece;
    Gpu* gpu = nullptr;
    HostBuffer* buffer = nullptr;
};

// One processor's pieces, with the index that each had among them all.
struct Hand {
    Gpu* gpu = nullptr;  // null for the CPU
    std::vector<Piece> pieces = {};
    std::vector<std::size_t> origins = {};
};

// A resident piece goes to its GPU. The others go round, and are pinned for streaming. No hand is
// empty. Pinning takes time, so `checkpoint` is called between pieces.
std::vector<Hand> deal(
    std::span<const PlacedPiece> pieces, std::span<Gpu* const> gpus,
    const std::function<void()>& checkpoint = [] {});

}  // namespace quarry::engine
