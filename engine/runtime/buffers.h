// Memory that is counted against a budget for as long as it exists.
#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "engine/protocol/descriptor.h"
#include "engine/runtime/budget.h"
#include "engine/runtime/gpus.h"
#include "kernels/core/big_vector.h"

namespace quarry::engine {

// As large as its lease, and not initialized.
class HostBuffer {
public:
    explicit HostBuffer(Lease lease);
    HostBuffer(const HostBuffer&) = delete;
    HostBuffer& operator=(const HostBuffer&) = delete;
    ~HostBuffer();

    std::span<std::byte> bytes() const { return bytes_; }

    // Pins a large buffer for fast copies, once, on the device's NUMA node. Call it after the pages
    // have been written.
    void pin(Device& device);
    int node() const { return node_; }  // -1 if it has none

private:
    Lease lease_;
    Mapping pages_;  // large buffers, so that freeing one gives it back to the system
    BigVector<std::byte> small_;
    std::span<std::byte> bytes_;
    std::atomic_flag pin_tried_;
    Device* pinned_by_ = nullptr;
    std::atomic<int> node_{-1};
};

class DeviceBuffer {
public:
    // Takes over what the device's reserve() or upload() returned.
    DeviceBuffer(Gpu& gpu, std::byte* data, Lease lease)
        : gpu_(gpu), data_(data), lease_(std::move(lease)) {}
    DeviceBuffer(const DeviceBuffer&) = delete;
    DeviceBuffer& operator=(const DeviceBuffer&) = delete;
    ~DeviceBuffer() { gpu_.device().release(data_); }

    const std::byte* data() const { return data_; }
    std::span<std::byte> bytes() const { return {data_, lease_.bytes()}; }

private:
    Gpu& gpu_;
    std::byte* data_;
    Lease lease_;
};

}  // namespace quarry::engine
