// The shared memory that carries a job's tiles between a backend and the engine.
#pragma once

#include <array>

#include "engine/protocol/descriptor.h"
#include "engine/protocol/messages.h"

namespace quarry::client {

// A backend that touches a page that cannot be had dies of SIGBUS, which resets every session. So
// the file is sealed against shrinking, and a page is allocated, which can fail cleanly, before it
// is used.
class Ring {
public:
    Ring();
    Ring(const Ring&) = delete;
    Ring& operator=(const Ring&) = delete;
    ~Ring();

    // For the engine to map.
    Descriptor share() const;

    // Allocates the first bytes of a tile's slot, and returns them.
    std::span<std::byte> reserve(std::uint64_t tile, std::size_t bytes);

    // All of a tile's slot that has been reserved.
    std::span<std::byte> slot(std::uint64_t tile) const;

private:
    Descriptor file_;
    Mapping pages_;
    std::array<std::size_t, protocol::kRingSlots> reserved_{};
};

}  // namespace quarry::client
