// Tiles, dealt to the processors that are to pass over them.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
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

// A resident piece goes to its GPU. The others are shared out evenly, and pinned for streaming. No
// hand is empty. Pinning takes time, so `checkpoint` is called between pieces.
std::vector<Hand> deal(
    std::span<const PlacedPiece> pieces, std::span<Gpu* const> gpus,
    const std::function<void()>& checkpoint = [] {});

// Hands that several GPUs play at once. Each takes its own a part at a time, and then the streamed
// pieces that others have not reached. So a GPU that is faster, or less busy, takes more of those.
class Table {
public:
    // Each of `gpus` is a player, with or without a hand. The hands must outlive the table.
    Table(std::span<const Hand> hands, std::span<Gpu* const> gpus);

    std::size_t players() const { return seats_.size(); }

    // Empty when nothing is left for this player. Any thread may call these two.
    Hand claim(std::size_t player);
    void clear();

private:
    struct Card {
        const Piece* piece;
        std::size_t origin;

        bool streams() const { return !piece->copy.on_device; }
    };
    struct Seat {
        Gpu* gpu;
        std::deque<Card> cards = {};
        std::size_t streamed = 0;
    };

    void steal(Seat& thief);

    std::mutex mutex_;
    std::vector<Seat> seats_;
    std::size_t least_claim_ = 0;  // in streamed pieces
};

}  // namespace quarry::engine
