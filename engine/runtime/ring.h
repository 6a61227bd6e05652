// The engine's view of the shared memory that carries a backend's tiles.
#pragma once

#include "engine/protocol/descriptor.h"
#include "engine/runtime/gpus.h"
#include "kernels/core/layout.h"

namespace quarry::engine {

class Ring {
public:
    explicit Ring(const Descriptor& file) : pages_(file, protocol::kRingBytes) {}
    Ring(const Ring&) = delete;
    Ring& operator=(const Ring&) = delete;
    ~Ring() {
        for (std::uint32_t i = 0; i < protocol::kRingSlots; ++i) {
            if (pinned_by_[i] != nullptr)
                pinned_by_[i]->unpin(pages_.bytes().subspan(i * kTileBufferBytes, kMaxCopyBytes));
        }
    }

    std::span<std::byte> slot(std::uint32_t number) const {
        if (number >= protocol::kRingSlots)
            throw protocol::violation("a tile lies outside the ring");
        return pages_.bytes().subspan(number * kTileBufferBytes, kTileBufferBytes);
    }

    // The same, for a tile of up to kMaxCopyBytes that may go straight to a GPU. A slot that is
    // used a second time is pinned, which makes that copy several times faster.
    std::span<std::byte> slot_for_upload(std::uint32_t number, const Gpu* gpu) {
        const std::span<std::byte> bytes = slot(number);
        if (gpu != nullptr && ++uploads_[number] == 2 &&
            gpu->device().pin(bytes.first(kMaxCopyBytes))) {
            pinned_by_[number] = &gpu->device();
        }
        return bytes;
    }

private:
    Mapping pages_;
    std::array<std::uint64_t, protocol::kRingSlots> uploads_{};
    std::array<Device*, protocol::kRingSlots> pinned_by_{};
};

}  // namespace quarry::engine
