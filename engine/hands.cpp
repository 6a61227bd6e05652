#include "engine/hands.h"

#include <algorithm>

namespace quarry::engine {
namespace {

constexpr std::size_t kLeastClaim = 4;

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

// Of the GPUs on the node where the buffer was pinned, or else of all, the one that streams least.
std::size_t home_for(const HostBuffer& buffer, std::span<Gpu* const> gpus,
                     std::span<const Share> shares) {
    const auto cost = [&](std::size_t i) {
        return std::pair(buffer.node() >= 0 && buffer.node() != gpus[i]->node().number,
                         shares[i].streamed.size());
    };
    std::size_t best = 0;
    for (std::size_t i = 1; i < gpus.size(); ++i) {
        if (cost(i) < cost(best)) best = i;
    }
    return best;
}

}  // namespace

std::vector<Hand> deal(std::span<const PlacedPiece> pieces, std::span<Gpu* const> gpus,
                       const std::function<void()>& checkpoint) {
    std::vector<Share> shares(std::max<std::size_t>(gpus.size(), 1));
    for (std::size_t i = 0; i < pieces.size(); ++i) {
        if (pieces[i].gpu != nullptr) {
            const auto at = std::ranges::find(gpus, pieces[i].gpu) - gpus.begin();
            shares.at(static_cast<std::size_t>(at)).resident.push_back(i);
            continue;
        }
        std::size_t to = 0;
        if (!gpus.empty()) {
            checkpoint();
            to = home_for(*pieces[i].buffer, gpus, shares);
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

Table::Table(std::span<const Hand> hands, std::span<Gpu* const> gpus) {
    for (const Hand& hand : hands) {
        Seat& seat = seats_.emplace_back(Seat{hand.gpu});
        for (std::size_t i = 0; i < hand.pieces.size(); ++i) {
            seat.cards.push_back({&hand.pieces[i], hand.origins[i]});
        }
        seat.streamed = static_cast<std::size_t>(std::ranges::count_if(seat.cards, &Card::streams));
        // Each claim costs its job a start, and the link a pause. So a hand makes about four.
        least_claim_ =
            std::max({least_claim_, ceil_div<std::size_t>(seat.streamed, 8), kLeastClaim});
    }
    for (Gpu* gpu : gpus) {
        if (std::ranges::count(hands, gpu, &Hand::gpu) == 0) seats_.push_back({gpu});
    }
}

// From the end, which the other would reach last.
void Table::steal(Seat& thief) {
    Seat& other = *std::ranges::max_element(seats_, {}, &Seat::streamed);
    thief.streamed = ceil_div<std::size_t>(other.streamed, 2);
    other.streamed -= thief.streamed;
    for (auto card = other.cards.end(); thief.cards.size() < thief.streamed;) {
        if (!(--card)->streams()) continue;
        thief.cards.push_front(*card);
        card = other.cards.erase(card);
    }
}

Hand Table::claim(std::size_t player) {
    const std::lock_guard lock(mutex_);
    Seat& seat = seats_[player];
    if (seat.cards.empty()) steal(seat);
    const std::size_t left =
        seat.streamed - std::min(seat.streamed, std::max(seat.streamed / 2, least_claim_));
    Hand hand{seat.gpu};
    for (; !seat.cards.empty() && (left == 0 || seat.streamed > left); seat.cards.pop_front()) {
        const Card& card = seat.cards.front();
        seat.streamed -= card.streams() ? 1 : 0;
        hand.pieces.push_back(*card.piece);
        hand.origins.push_back(card.origin);
    }
    return hand;
}

void Table::clear() {
    const std::lock_guard lock(mutex_);
    for (Seat& seat : seats_) seat = {seat.gpu};
}

}  // namespace quarry::engine
