#include "engine/hands.h"

#include <algorithm>

namespace quarry::engine {
namespace {

struct Share {
    std::vector<std::size_t> resident;
    std::vector<std::size_t> streamed;
};

// Spreads the streamed pieces evenly among the resident ones, so that the link and the kernels both
// have work from the first batch to the last.
Hand interleave(std::span<const PlacedPiece> pieces, const Share& share, Gpu* gpu) {
    const auto& [resident, streamed] = share;
    Hand hand{gpu};
    hand.pieces.reserve(resident.size() + streamed.size());
    for (std::size_t r = 0, s = 0; r < resident.size() || s < streamed.size();) {
        const bool stream = s < streamed.size() && s * resident.size() <= r * streamed.size();
        const std::size_t next = stream || r == resident.size() ? streamed[s++] : resident[r++];
        hand.pieces.push_back(pieces[next].piece);
        hand.origins.push_back(next);
    }
    return hand;
}

}  // namespace

std::vector<Hand> deal(std::span<const PlacedPiece> pieces, std::span<Gpu* const> gpus,
                       const std::function<void()>& checkpoint) {
    std::vector<Share> shares(std::max<std::size_t>(gpus.size(), 1));
    for (std::size_t i = 0, dealt = 0; i < pieces.size(); ++i) {
        if (pieces[i].gpu != nullptr) {
            const auto at = std::ranges::find(gpus, pieces[i].gpu) - gpus.begin();
            shares.at(static_cast<std::size_t>(at)).resident.push_back(i);
            continue;
        }
        const std::size_t to = dealt++ % shares.size();
        if (!gpus.empty()) {
            checkpoint();
            pieces[i].buffer->pin(gpus[to]->device());
        }
        shares[to].streamed.push_back(i);
    }
    std::vector<Hand> hands;
    for (std::size_t i = 0; i < shares.size(); ++i) {
        Hand hand = interleave(pieces, shares[i], gpus.empty() ? nullptr : gpus[i]);
        if (!hand.pieces.empty()) hands.push_back(std::move(hand));
    }
    return hands;
}

}  // namespace quarry::engine
