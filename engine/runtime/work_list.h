// Tiles, assigned to the processors that are to pass over them.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "engine/runtime/buffers.h"
#include "kernels/core/layout.h"

namespace quarry::engine {

// A tile, and where its copy lies.
struct PlacedTileRef {
    TileRef tile_ref;
    Gpu* gpu = nullptr;
    HostBuffer* buffer = nullptr;
};

// One processor's tiles, with the index that each had among them all.
struct WorkList {
    Gpu* gpu = nullptr;  // null for the CPU
    std::vector<TileRef> tile_refs = {};
    std::vector<std::size_t> origins = {};
};

// A resident tile goes to its GPU. The others are shared out evenly, and pinned for streaming. No
// work list is empty. Pinning takes time, so `checkpoint` is called between tiles.
std::vector<WorkList> assign_tiles(
    std::span<const PlacedTileRef> tile_refs, std::span<Gpu* const> gpus,
    const std::function<void()>& checkpoint = [] {});

// Work lists that several GPUs run at once. Each takes its own a part at a time, and then the
// streamed tiles that others have not reached. So a GPU that is faster, or less busy, takes more of
// those.
class WorkStealingQueue {
public:
    // Each of `gpus` takes part, with or without a work list. The work lists must outlive this.
    WorkStealingQueue(std::span<const WorkList> work_lists, std::span<Gpu* const> gpus);

    std::size_t devices() const { return queues_.size(); }

    // Empty when nothing is left for this device. Any thread may call these two.
    WorkList claim(std::size_t device);
    void clear();

private:
    struct Task {
        const TileRef* tile_ref;
        std::size_t origin;

        bool streams() const { return !tile_ref->copy.on_device; }
    };
    struct DeviceQueue {
        Gpu* gpu;
        std::deque<Task> tasks = {};
        std::size_t streamed = 0;
    };

    void steal(DeviceQueue& thief);

    std::mutex mutex_;
    std::vector<DeviceQueue> queues_;
    std::size_t least_claim_ = 0;  // in streamed tiles
};

}  // namespace quarry::engine
