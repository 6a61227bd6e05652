// The GPUs that quarry.gpus names, opened at first need.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/protocol/messages.h"
#include "engine/protocol/wire.h"
#include "engine/runtime/budget.h"
#include "engine/runtime/numa.h"
#include "engine/runtime/ticket_queue.h"
#include "kernels/core/gpu_library.h"
#include "kernels/core/time_slice.h"

namespace quarry::engine {

// One entry of quarry.gpus. Jobs have its workspace in turn, in the order they came.
class Gpu {
public:
    // `twins` entries name this card, and share its memory.
    Gpu(std::unique_ptr<Device> device, const GpuLibrary* library, unsigned twins, Lease mailbox,
        const NumaNode& node);

    Device& device() const { return *device_; }
    const GpuLibrary& library() const { return *library_; }

    const NumaNode& node() const { return node_; }

    // For cached copies: the limit less the workspace.
    Budget& budget() { return budget_; }
    // Counts the part of that which jobs keep.
    Budget& kept() { return kept_; }
    std::size_t workspace_bytes() const { return workspace_bytes_; }

    void set_limit(std::size_t device_bytes);

private:
    friend class GpuTimeSlice;

    std::unique_ptr<Device> device_;
    const GpuLibrary* library_;
    unsigned twins_;
    Lease mailbox_;
    NumaNode node_;
    Budget budget_;
    Budget kept_;
    std::atomic<std::size_t> workspace_bytes_{0};

    std::mutex mutex_;
    TicketQueue queue_;
    bool taken_ = false;
};

// One pass's turns on a GPU. The workspace has the same size in each, whatever is reloaded.
// While it lives, its thread stays on the GPU's NUMA node.
class GpuTimeSlice final : public TimeSlice {
public:
    // `on_unlock`, if there is one, is called after each turn.
    explicit GpuTimeSlice(Gpu& gpu, const std::function<void()>* on_unlock = nullptr)
        : gpu_(gpu),
          on_unlock_(on_unlock),
          near_(gpu.node()),
          workspace_bytes_(gpu.workspace_bytes()) {}

    void lock() override;
    void unlock() override;
    bool contended() const override { return !gpu_.queue_.empty(); }

    Gpu& gpu() const { return gpu_; }
    std::size_t workspace_bytes() const { return workspace_bytes_; }
    std::uint64_t bytes_fed() const { return bytes_fed_; }

private:
    Gpu& gpu_;
    const std::function<void()>* on_unlock_;
    NearNode near_;
    std::size_t workspace_bytes_;
    std::uint64_t bytes_fed_ = 0;
    std::uint64_t fed_before_ = 0;
};

class Gpus {
public:
    Gpus(std::string module_path, Budget& host)
        : module_path_(std::move(module_path)), host_(host) {}

    // The list must not change once a GPU has been asked for.
    void configure(const protocol::Settings& settings);
    bool asked() const { return asked_; }

    // Opens them if need be.
    std::vector<Gpu*> usable();
    // Never waits for one to open.
    std::vector<Gpu*> opened() const;

    // Why usable() is empty.
    std::string reason();

    // Puts a DeviceRow, a name and a note for each GPU, or one for the lack of any.
    void describe(protocol::Writer& out);

private:
    struct Slot {
        int ordinal;
        std::unique_ptr<Gpu> gpu = nullptr;
        std::string failure = {};
    };

    void list();
    void open(Slot& slot);

    std::string module_path_;
    Budget& host_;
    std::atomic<bool> asked_{false};

    std::mutex opening_;  // guards the next four; held for as long as CUDA takes to start
    std::unique_ptr<GpuLibrary> library_;
    std::vector<Slot> slots_;
    std::string failure_;
    std::chrono::steady_clock::time_point retry_at_;

    mutable std::mutex mutex_;  // guards the rest
    protocol::Settings settings_;
    std::vector<Gpu*> opened_;
};

}  // namespace quarry::engine
