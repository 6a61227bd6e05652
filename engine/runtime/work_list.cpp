#include "engine/runtime/work_list.h"

#include <algorithm>

namespace quarry::engine {
namespace {

constexpr std::size_t kMinClaim = 4;

struct Share {
    std::vector<std::size_t> resident;
    std::vector<std::size_t> streamed;
};

// Spreads the streamed tiles evenly among the resident ones, so that the link and the kernels both
// have work from the first batch to the last.
WorkList interleave(std::span<const PlacedTileRef> tile_refs, const Share& share, Gpu* gpu) {
    const auto& [resident, streamed] = share;
    WorkList work_list{gpu};
    work_list.tile_refs.reserve(resident.size() + streamed.size());
    for (std::size_t r = 0, s = 0; r < resident.size() || s < streamed.size();) {
        const bool stream = s < streamed.size() && s * resident.size() <= r * streamed.size();
        const std::size_t next = stream || r == resident.size() ? streamed[s++] : resident[r++];
        work_list.tile_refs.push_back(tile_refs[next].tile_ref);
        work_list.origins.push_back(next);
    }
    return work_list;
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

std::vector<WorkList> assign_tiles(std::span<const PlacedTileRef> tile_refs,
                                   std::span<Gpu* const> gpus,
                                   const std::function<void()>& checkpoint) {
    std::vector<Share> shares(std::max<std::size_t>(gpus.size(), 1));
    for (std::size_t i = 0; i < tile_refs.size(); ++i) {
        if (tile_refs[i].gpu != nullptr) {
            const auto at = std::ranges::find(gpus, tile_refs[i].gpu) - gpus.begin();
            shares.at(static_cast<std::size_t>(at)).resident.push_back(i);
            continue;
        }
        std::size_t to = 0;
        if (!gpus.empty()) {
            checkpoint();
            to = home_for(*tile_refs[i].buffer, gpus, shares);
            tile_refs[i].buffer->pin(gpus[to]->device());
        }
        shares[to].streamed.push_back(i);
    }
    std::vector<WorkList> work_lists;
    for (std::size_t i = 0; i < shares.size(); ++i) {
        WorkList work_list = interleave(tile_refs, shares[i], gpus.empty() ? nullptr : gpus[i]);
        if (!work_list.tile_refs.empty()) work_lists.push_back(std::move(work_list));
    }
    return work_lists;
}

WorkStealingQueue::WorkStealingQueue(std::span<const WorkList> work_lists,
                                     std::span<Gpu* const> gpus) {
    for (const WorkList& work_list : work_lists) {
        DeviceQueue& queue = queues_.emplace_back(DeviceQueue{work_list.gpu});
        for (std::size_t i = 0; i < work_list.tile_refs.size(); ++i) {
            queue.tasks.push_back({&work_list.tile_refs[i], work_list.origins[i]});
        }
        queue.streamed =
            static_cast<std::size_t>(std::ranges::count_if(queue.tasks, &Task::streams));
        // Each claim costs its job a start, and the link a pause. So a work list makes about four.
        least_claim_ =
            std::max({least_claim_, ceil_div<std::size_t>(queue.streamed, 8), kMinClaim});
    }
    for (Gpu* gpu : gpus) {
        if (std::ranges::count(work_lists, gpu, &WorkList::gpu) == 0) queues_.push_back({gpu});
    }
}

// From the end, which the other would reach last.
void WorkStealingQueue::steal(DeviceQueue& thief) {
    DeviceQueue& other = *std::ranges::max_element(queues_, {}, &DeviceQueue::streamed);
    thief.streamed = ceil_div<std::size_t>(other.streamed, 2);
    other.streamed -= thief.streamed;
    for (auto task = other.tasks.end(); thief.tasks.size() < thief.streamed;) {
        if (!(--task)->streams()) continue;
        thief.tasks.push_front(*task);
        task = other.tasks.erase(task);
    }
}

WorkList WorkStealingQueue::claim(std::size_t device) {
    const std::lock_guard lock(mutex_);
    DeviceQueue& queue = queues_[device];
    if (queue.tasks.empty()) steal(queue);
    const std::size_t left =
        queue.streamed - std::min(queue.streamed, std::max(queue.streamed / 2, least_claim_));
    WorkList work_list{queue.gpu};
    for (; !queue.tasks.empty() && (left == 0 || queue.streamed > left); queue.tasks.pop_front()) {
        const Task& task = queue.tasks.front();
        queue.streamed -= task.streams() ? 1 : 0;
        work_list.tile_refs.push_back(*task.tile_ref);
        work_list.origins.push_back(task.origin);
    }
    return work_list;
}

void WorkStealingQueue::clear() {
    const std::lock_guard lock(mutex_);
    for (DeviceQueue& queue : queues_) queue = {queue.gpu};
}

}  // namespace quarry::engine
