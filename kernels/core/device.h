// A GPU as the rest of the program sees it. The one implementation is in the CUDA module, which is
// loaded at run time; nothing that includes this header needs CUDA.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "kernels/core/error.h"
#include "kernels/core/feed.h"
#include "kernels/core/meter.h"
#include "kernels/core/portable.h"

namespace quarry {

// The context is broken, and only the end of the process mends it.
class DeviceLost : public Error {
public:
    using Error::Error;
};

struct DeviceInfo {
    std::string name;
    std::size_t total_bytes = 0;
    std::size_t free_bytes = 0;  // when it was opened
};

// A workspace holds the buffers that streamed copies pass through, and kernels' scratch memory.
inline constexpr std::size_t kMinWorkspaceBytes = 24 * kMiB;
inline constexpr std::size_t kMaxWorkspaceBytes = 160 * kMiB;

// Pinned host memory that each open device keeps for small messages.
inline constexpr std::size_t kMailboxBytes = 2 * kMiB;

// Places arrays one after another in a buffer that is yet to be reserved.
class BufferLayout {
public:
    static constexpr std::size_t kAlignment = 256;

    // Returns its offset.
    template <typename T = std::byte>
    std::size_t add(std::size_t count) {
        return std::exchange(bytes_, bytes_ + round_up(count * sizeof(T), kAlignment));
    }
    std::size_t bytes() const { return bytes_; }

private:
    std::size_t bytes_ = 0;
};

class Device {
public:
    Device() = default;
    Device(const Device&) = delete;
    Device& operator=(const Device&) = delete;
    virtual ~Device() = default;

    virtual const DeviceInfo& info() const = 0;

    // What the program that opened it knows and the module does not. Set it before the first use.
    struct Host {
        Times& (*times)() = thread_times;  // the module has thread-local variables of its own
        int numa_node = -1;
    };
    const Host& host() const { return host_; }
    void set_host(Host host) { host_ = host; }

    // Any thread may call these seven at any time.

    // Both return an address on the device, or null if there is no room.
    virtual std::byte* reserve(std::size_t bytes) = 0;
    virtual std::byte* upload(std::span<const std::byte> bytes) = 0;
    virtual void write(std::byte* to, std::span<const std::byte> bytes) = 0;
    virtual void read(const std::byte* from, std::span<std::byte> bytes) = 0;
    virtual void release(std::byte* uploaded) noexcept = 0;
    // Pinned pages stream at the speed of the link. Returns whether they were pinned.
    virtual bool pin(std::span<std::byte> pages) noexcept = 0;
    virtual void unpin(std::span<std::byte> pages) noexcept = 0;

    // The rest, and kernels, share the workspace: one thread at a time.

    virtual void resize_workspace(std::size_t bytes) = 0;
    virtual std::unique_ptr<Feed> feed(std::span<const EncodedRef> copies,
                                       std::size_t batch_bytes) = 0;
    virtual std::uint64_t bytes_fed() const = 0;  // over the link, since it was opened; any thread

private:
    Host host_;
};

// What the module exports as `quarry_gpu_module`. Each feature exports a factory of its own.
struct GpuModule {
    const char* build;
    int (*count)();  // throws, with the reason, if there is no device
    std::unique_ptr<Device> (*open)(int ordinal);
    std::string (*bus_id)(int ordinal);
};

}  // namespace quarry
