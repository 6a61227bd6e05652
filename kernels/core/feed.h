// A feed brings copies of tiles within a processor's reach, a batch at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "kernels/core/layout.h"

namespace quarry {

// A kernel's table of tiles has this many entries.
inline constexpr std::size_t kMaxBatchTiles = 8000;

// A streamed copy starts on a boundary that suits any load.
inline std::size_t staged_bytes(const EncodedRef& copy) {
    return round_up<std::size_t>(copy.bytes, 256);
}

struct BatchLimits {
    std::size_t bytes = SIZE_MAX;
    std::size_t host_bytes = SIZE_MAX;  // of the copies that are not on the device
};

// How many of `copies`, from the first on, make a batch: at least one, if there is one.
inline std::size_t batch_size(std::span<const EncodedRef> copies, BatchLimits limits) {
    std::size_t bytes = 0;
    std::size_t host_bytes = 0;
    const std::size_t most = std::min(copies.size(), kMaxBatchTiles);
    for (std::size_t i = 0; i < most; ++i) {
        bytes += copies[i].bytes;
        if (!copies[i].on_device) host_bytes += staged_bytes(copies[i]);
        if (i > 0 && (bytes > limits.bytes || host_bytes > limits.host_bytes)) return i;
    }
    return most;
}

class Feed {
public:
    Feed() = default;
    Feed(const Feed&) = delete;
    Feed& operator=(const Feed&) = delete;
    virtual ~Feed() = default;

    // The addresses of the next copies, in order; none at the end. Work on the batch before must
    // have ended, since its memory is used again.
    virtual std::span<const std::byte* const> next() = 0;
};

class HostFeed final : public Feed {
public:
    HostFeed(std::span<const EncodedRef> copies, std::size_t batch_bytes)
        : rest_(copies), batch_bytes_(batch_bytes) {}

    std::span<const std::byte* const> next() override {
        batch_.resize(batch_size(rest_, {.bytes = batch_bytes_}));
        for (std::size_t i = 0; i < batch_.size(); ++i) batch_[i] = rest_[i].data;
        rest_ = rest_.subspan(batch_.size());
        return batch_;
    }

private:
    std::span<const EncodedRef> rest_;
    std::size_t batch_bytes_;
    std::vector<const std::byte*> batch_;
};

}  // namespace quarry
