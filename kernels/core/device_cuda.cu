#include "kernels/core/device_cuda.cuh"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "kernels/core/build.h"
#include "kernels/core/sticky_errors.h"

namespace quarry::cuda {
namespace {

// The build has code for a GPU if this can be loaded there.
__global__ void probe() {}

// For calls whose failure changes nothing for the caller. The error must not stay behind for the
// check of a later launch to find.
bool succeeded(cudaError_t status) noexcept {
    if (status != cudaSuccess) cudaGetLastError();
    return status == cudaSuccess;
}

// Versions are 1000 times the major plus 10 times the minor. Within a major version, a driver runs
// the machine code of newer toolkits too.
Error old_driver(int version) {
    constexpr int kMajor = CUDART_VERSION / 1000;
    constexpr const char* kFirstDriver = kMajor == 12   ? " (driver 525 or later)"
                                         : kMajor == 13 ? " (driver 580 or later)"
                                                        : "";
    return {sqlstate::object_not_in_prerequisite_state,
            {concat("the NVIDIA driver is too old: it supports CUDA ", version / 1000, ".",
                    version % 1000 / 10, ", and this build of quarry needs CUDA ", kMajor,
                    kFirstDriver)}};
}

int count_devices() {
    int driver = 0;
    if (!succeeded(cudaDriverGetVersion(&driver)) || driver == 0) {
        throw Error(sqlstate::system_error, {"no NVIDIA driver is installed"});
    }
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver) throw old_driver(driver);
    check(status, "list the GPUs");
    return count;
}

std::unique_ptr<Device> open_device(int ordinal) { return std::make_unique<CudaDevice>(ordinal); }

std::string bus_id(int ordinal) {
    std::array<char, 32> id{};
    return succeeded(cudaDeviceGetPCIBusId(id.data(), id.size(), ordinal)) ? id.data() : "";
}

// Copies to the device that may run in any order. Started as one batch they follow each other with
// no gap, which is worth 6% of the link for tiles of 2 MB.
class Transfers {
public:
    void add(std::byte* to, const EncodedRef& from) {
        to_.push_back(to);
        from_.push_back(from.data);
        bytes_.push_back(from.bytes);
    }

    void start(cudaStream_t stream) const {
#if CUDART_VERSION >= 13000
        // compute-sanitizer's initcheck does not see what a batch writes, and so needs single
        // copies.
        static const bool single = std::getenv("QUARRY_SINGLE_COPIES") != nullptr;
        if (to_.size() > 1 && !single) {
            cudaMemcpyAttributes attributes{};
            attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
            std::size_t first = 0;
            return check(cudaMemcpyBatchAsync(to_.data(), from_.data(), bytes_.data(), to_.size(),
                                              &attributes, &first, 1, stream),
                         "stream tiles");
        }
#endif
        for (std::size_t i = 0; i < to_.size(); ++i) {
            check(cudaMemcpyAsync(to_[i], from_[i], bytes_[i], cudaMemcpyHostToDevice, stream),
                  "stream a tile");
        }
    }

private:
    std::vector<void*> to_;
    std::vector<const void*> from_;
    std::vector<std::size_t> bytes_;
};

}  // namespace

void check(cudaError_t status, const char* action) {
    if (succeeded(status)) return;
    const Error::Text text{concat("could not ", action, ": ", cudaGetErrorString(status))};
    if (is_sticky(status)) throw DeviceLost(sqlstate::system_error, text);
    if (status == cudaErrorMemoryAllocation) throw Error(sqlstate::out_of_memory, text);
    throw Error(sqlstate::system_error, text);
}

// Copies that are on the host go through the staging buffers, two batches ahead of the kernels.
class CudaDevice::StagedFeed final : public Feed {
public:
    StagedFeed(CudaDevice& device, std::span<const EncodedRef> copies, std::size_t batch_bytes)
        : device_(device), rest_(copies), limits_{batch_bytes, device.stage_bytes_} {}

    // The caller may free the copies as soon as the feed is gone, after an error too.
    ~StagedFeed() override {
        succeeded(cudaStreamSynchronize(device_.compute_));
        if (!streamed_) return;
        for (const CopyLane& lane : device_.lanes_) succeeded(cudaStreamSynchronize(lane.stream));
    }

    std::span<const std::byte* const> next() override {
        const Timed stalled(nullptr, device_.host().times());
        while (started_ < returned_ + kStages && !rest_.empty()) start(started_++ % kStages);
        if (returned_ == started_) return {};
        const std::size_t stage = returned_++ % kStages;
        if (streams_[stage]) await(stage);
        return batches_[stage];
    }

private:
    void start(std::size_t stage) {
        std::vector<const std::byte*>& batch = batches_[stage];
        batch.resize(batch_size(rest_, limits_));
        std::byte* const buffer = device_.workspace_ + stage * device_.stage_bytes_;
        std::size_t used = 0;
        std::size_t added = 0;
        std::array<Transfers, kCopyStreams> transfers;
        for (std::size_t i = 0; i < batch.size(); ++i) {
            const EncodedRef& copy = rest_[i];
            batch[i] = copy.on_device ? copy.data : buffer + used;
            if (copy.on_device || copy.bytes == 0) continue;
            if (used + copy.bytes > device_.stage_bytes_) {
                throw std::length_error("a tile outgrew the GPU's staging buffer");
            }
            transfers[added++ % kCopyStreams].add(buffer + used, copy);
            used += staged_bytes(copy);
            device_.bytes_fed_ += copy.bytes;
        }
        rest_ = rest_.subspan(batch.size());

        streams_[stage] = added > 0;
        if (!streams_[stage]) return;
        if (!std::exchange(streamed_, true)) record(device_.epoch_, device_.lanes_[0]);
        for (std::size_t i = 0; i < kCopyStreams; ++i) {
            const CopyLane& lane = device_.lanes_[i];
            record(lane.begun[stage], lane);
            transfers[i].start(lane.stream);
            record(lane.staged[stage], lane);
        }
    }

    static void record(cudaEvent_t event, const CopyLane& lane) {
        check(cudaEventRecord(event, lane.stream), "stream a tile");
    }

    float milliseconds_to(cudaEvent_t event) const {
        float elapsed = 0;
        check(cudaEventElapsedTime(&elapsed, device_.epoch_, event), "time a copy");
        return elapsed;
    }

    // The link goes on with the next batches meanwhile. Time in which they overlap counts once.
    void await(std::size_t stage) {
        float begin = HUGE_VALF;
        float end = busy_until_;
        for (const CopyLane& lane : device_.lanes_) {
            check(cudaEventSynchronize(lane.staged[stage]), "wait for tiles");
            begin = std::min(begin, milliseconds_to(lane.begun[stage]));
            end = std::max(end, milliseconds_to(lane.staged[stage]));
        }
        const std::chrono::duration<float, std::milli> busy(end - std::max(begin, busy_until_));
        device_.host().times().transfer += duration_cast<Times::Clock::duration>(busy);
        busy_until_ = end;
    }

    CudaDevice& device_;
    std::span<const EncodedRef> rest_;
    BatchLimits limits_;
    std::array<std::vector<const std::byte*>, kStages> batches_;
    std::array<bool, kStages> streams_{};
    float busy_until_ = 0;
    std::size_t started_ = 0;
    std::size_t returned_ = 0;
    bool streamed_ = false;
};

CudaDevice::CudaDevice(int ordinal) : ordinal_(ordinal) {
    check(cudaGetDeviceProperties(&properties_, ordinal), "query the GPU");
    if (properties_.major * 10 + properties_.minor < 75) {
        throw Error(sqlstate::feature_not_supported,
                    {concat(properties_.name, " has compute capability ", properties_.major, ".",
                            properties_.minor, ", but 7.5 is needed")});
    }
    try {
        select();
        cudaFuncAttributes attributes{};
        check(cudaFuncGetAttributes(&attributes, probe), "load quarry's kernels");
        const auto create = [](cudaStream_t& stream) {
            check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
        };
        create(compute_);
        create(uploads_);
        for (CopyLane& lane : lanes_) {
            create(lane.stream);
            for (std::size_t stage = 0; stage < kStages; ++stage) {
                check(cudaEventCreate(&lane.begun[stage]), "create an event");
                check(cudaEventCreate(&lane.staged[stage]), "create an event");
            }
        }
        check(cudaEventCreate(&epoch_), "create an event");
        check(cudaHostAlloc(&mailbox_, kMailboxBytes, cudaHostAllocMapped), "pin host memory");
        info_.name = properties_.name;
        check(cudaMemGetInfo(&info_.free_bytes, &info_.total_bytes), "query the GPU's memory");
    } catch (...) {
        close();
        throw;
    }
}

CudaDevice::~CudaDevice() { close(); }

void CudaDevice::close() noexcept {
    if (workspace_ != nullptr) release(workspace_);
    if (mailbox_ != nullptr) succeeded(cudaFreeHost(mailbox_));
    const auto destroy = [](cudaStream_t stream) {
        if (stream != nullptr) succeeded(cudaStreamDestroy(stream));
    };
    const auto forget = [](cudaEvent_t event) {
        if (event != nullptr) succeeded(cudaEventDestroy(event));
    };
    forget(epoch_);
    for (const CopyLane& lane : lanes_) {
        std::ranges::for_each(lane.begun, forget);
        std::ranges::for_each(lane.staged, forget);
        destroy(lane.stream);
    }
    destroy(compute_);
    destroy(uploads_);
}

void CudaDevice::select() const { check(cudaSetDevice(ordinal_), "open the GPU"); }

void CudaDevice::wait() const {
    check(cudaGetLastError(), "launch a kernel");
    check(cudaStreamSynchronize(compute_), "run a kernel");
}

// From the stream-ordered pool, which packs tiles closely where cudaMalloc would round each up to
// 2 MiB, and gives memory back to the driver at each synchronization.
std::byte* CudaDevice::allocate(std::size_t bytes) {
    const Timed timed(&Times::allocation, host().times());
    select();
    std::byte* memory = nullptr;
    const cudaError_t status = cudaMallocAsync(&memory, bytes, uploads_);
    if (status == cudaErrorMemoryAllocation) {
        succeeded(status);
        return nullptr;
    }
    check(status, "allocate GPU memory");
    return memory;
}

std::byte* CudaDevice::reserve(std::size_t bytes) {
    std::byte* memory = allocate(bytes);
    const Timed timed(&Times::allocation, host().times());
    check(cudaStreamSynchronize(uploads_), "allocate GPU memory");
    return memory;
}

cudaError_t CudaDevice::copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
    const Timed timed(&Times::transfer, host().times());
    if (bytes == 0) return cudaSuccess;
    select();
    const cudaError_t status = cudaMemcpyAsync(to, from, bytes, kind, uploads_);
    return status == cudaSuccess ? cudaStreamSynchronize(uploads_) : status;
}

std::byte* CudaDevice::upload(std::span<const std::byte> bytes) {
    std::byte* memory = allocate(bytes.size());
    if (memory == nullptr) return nullptr;
    const cudaError_t status = copy(memory, bytes.data(), bytes.size(), cudaMemcpyHostToDevice);
    if (status != cudaSuccess) release(memory);
    check(status, "copy a tile to the GPU");
    return memory;
}

void CudaDevice::write(std::byte* to, std::span<const std::byte> bytes) {
    check(copy(to, bytes.data(), bytes.size(), cudaMemcpyHostToDevice), "copy to the GPU");
}

void CudaDevice::read(const std::byte* from, std::span<std::byte> bytes) {
    check(copy(bytes.data(), from, bytes.size(), cudaMemcpyDeviceToHost), "copy from the GPU");
}

void CudaDevice::release(std::byte* uploaded) noexcept {
    const Timed timed(&Times::allocation, host().times());
    succeeded(cudaSetDevice(ordinal_));
    succeeded(cudaFreeAsync(uploaded, uploads_));
    succeeded(cudaStreamSynchronize(uploads_));
}

bool CudaDevice::pin(std::span<std::byte> pages) noexcept {
    const Timed timed(&Times::allocation, host().times());
    return succeeded(cudaSetDevice(ordinal_)) &&
           succeeded(cudaHostRegister(pages.data(), pages.size(), cudaHostRegisterPortable));
}

void CudaDevice::unpin(std::span<std::byte> pages) noexcept {
    const Timed timed(&Times::allocation, host().times());
    succeeded(cudaSetDevice(ordinal_));
    succeeded(cudaHostUnregister(pages.data()));
}

void CudaDevice::resize_workspace(std::size_t bytes) {
    if (bytes == workspace_bytes_) return;
    if (workspace_ != nullptr) release(std::exchange(workspace_, nullptr));
    workspace_bytes_ = stage_bytes_ = 0;
    workspace_ = reserve(bytes);
    if (workspace_ == nullptr) {
        throw Error(sqlstate::out_of_memory,
                    {.message = concat("GPU ", ordinal_, " has no room for a workspace of ",
                                       bytes / kMiB, " MB"),
                     .hint = "Another process may be using its memory."});
    }
    workspace_bytes_ = bytes;
    stage_bytes_ = stage_bytes(bytes);
}

std::unique_ptr<Feed> CudaDevice::feed(std::span<const EncodedRef> copies,
                                       std::size_t batch_bytes) {
    select();
    return std::make_unique<StagedFeed>(*this, copies, batch_bytes);
}

QUARRY_GPU_EXPORT const GpuModule* quarry_gpu_module() {
    static const GpuModule module{kBuild, count_devices, open_device, bus_id};
    return &module;
}

}  // namespace quarry::cuda
