// The one owner of a GPU's streams and scratch memory.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <atomic>

#include "kernels/core/device.h"

#define QUARRY_GPU_EXPORT extern "C" __attribute__((visibility("default")))

namespace quarry::cuda {

// Throws DeviceLost for an error that has broken the context, and Error for any other.
void check(cudaError_t status, const char* action);

// Cuts aligned arrays from the front of a range of device or mapped memory.
class Carver {
public:
    static constexpr std::size_t kAlignment = BufferLayout::kAlignment;

    explicit Carver(std::span<std::byte> memory) : rest_(memory) {}

    template <typename T>
    T* take(std::size_t count) {
        const std::size_t bytes = round_up(count * sizeof(T), kAlignment);
        if (bytes > rest_.size()) throw std::length_error("a kernel outgrew its GPU workspace");
        T* array = reinterpret_cast<T*>(rest_.data());
        rest_ = rest_.subspan(bytes);
        return array;
    }

    template <typename T>
    std::size_t room() const {
        return rest_.size() / kAlignment * kAlignment / sizeof(T);
    }

private:
    std::span<std::byte> rest_;
};

class CudaDevice final : public Device {
public:
    // One buffer is read while a second fills; the third keeps the link busy in between.
    static constexpr std::size_t kStages = 3;

    // A copy, or a batch of them, starts some microseconds after the one before it in its stream.
    // A second stream fills some of those gaps.
    static constexpr std::size_t kCopyStreams = 2;

    explicit CudaDevice(int ordinal);
    ~CudaDevice() override;

    const DeviceInfo& info() const override { return info_; }
    std::byte* reserve(std::size_t bytes) override;
    std::byte* upload(std::span<const std::byte> bytes) override;
    void write(std::byte* to, std::span<const std::byte> bytes) override;
    void read(const std::byte* from, std::span<std::byte> bytes) override;
    void release(std::byte* uploaded) noexcept override;
    bool pin(std::span<std::byte> pages) noexcept override;
    void unpin(std::span<std::byte> pages) noexcept override;
    void resize_workspace(std::size_t bytes) override;
    std::unique_ptr<Feed> feed(std::span<const EncodedRef> copies,
                               std::size_t batch_bytes) override;
    std::uint64_t bytes_fed() const override { return bytes_fed_; }

    // Makes this the calling thread's device.
    void select() const;

    const cudaDeviceProp& properties() const { return properties_; }
    cudaStream_t stream() const { return compute_; }
    void wait() const;

    // Both copy on stream(). From pageable memory, they return only when they have read the source.
    template <typename Array>
    void copy_in(typename Array::value_type* to, const Array& from) const {
        check(cudaMemcpyAsync(to, from.data(), from.size() * sizeof *to, cudaMemcpyHostToDevice,
                              compute_),
              "copy to the GPU");
    }
    template <typename Array>
    auto* carve_copy(Carver& memory, const Array& from) const {
        auto* to = memory.take<typename Array::value_type>(from.size());
        copy_in(to, from);
        return to;
    }

    // How a workspace is divided.
    static std::size_t stage_bytes(std::size_t workspace_bytes) {
        return std::max(kMaxCopyBytes, workspace_bytes / 5 / kMiB * kMiB);
    }
    static std::size_t scratch_bytes(std::size_t workspace_bytes) {
        return workspace_bytes - kStages * stage_bytes(workspace_bytes);
    }

    std::span<std::byte> scratch() const {
        return {workspace_ + kStages * stage_bytes_, scratch_bytes(workspace_bytes_)};
    }

    // Host memory that kernels read and write in place. A small cudaMemcpy to the device would
    // queue behind the streamed tiles.
    std::span<std::byte> mailbox() const { return {mailbox_, kMailboxBytes}; }

private:
    class StagedFeed;

    std::byte* allocate(std::size_t bytes);
    cudaError_t copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind);
    void close() noexcept;

    int ordinal_;
    cudaDeviceProp properties_{};
    DeviceInfo info_;
    cudaStream_t compute_ = nullptr;
    cudaStream_t uploads_ = nullptr;
    struct CopyLane {
        cudaStream_t stream = nullptr;
        std::array<cudaEvent_t, kStages> begun{};
        std::array<cudaEvent_t, kStages> staged{};
    };
    std::array<CopyLane, kCopyStreams> lanes_;
    cudaEvent_t epoch_ = nullptr;  // a feed's first copy, from which it times the others
    std::byte* mailbox_ = nullptr;
    std::byte* workspace_ = nullptr;
    std::size_t workspace_bytes_ = 0;
    std::size_t stage_bytes_ = 0;
    std::atomic<std::uint64_t> bytes_fed_{0};
};

}  // namespace quarry::cuda
