#include "engine/runtime/gpus.h"

#include <algorithm>
#include <cstdio>

namespace quarry::engine {
namespace {

// A GPU that would not open, say for want of memory, is tried again after this long.
constexpr std::chrono::seconds kRetryAfter{10};

}  // namespace

Gpu::Gpu(std::unique_ptr<Device> device, const GpuLibrary* library, unsigned twins, Lease mailbox,
         const NumaNode& node)
    : device_(std::move(device)),
      library_(library),
      twins_(twins),
      mailbox_(std::move(mailbox)),
      node_(node) {
    device_->set_host({thread_times, node.number});
}

void Gpu::set_limit(std::size_t device_bytes) {
    const DeviceInfo& info = device_->info();
    const std::size_t limit = device_bytes == 0 ? info.free_bytes / 5 * 4 / twins_
                                                : std::min(device_bytes, info.total_bytes / twins_);
    workspace_bytes_ = std::clamp(limit / 4 / kMiB * kMiB, kMinWorkspaceBytes, kMaxWorkspaceBytes);
    budget_.set_limit(limit - std::min<std::size_t>(limit, workspace_bytes_));
}

void GpuTimeSlice::lock() {
    {
        const Timed timed(&Times::waiting);
        std::unique_lock lock(gpu_.mutex_);
        gpu_.queue_.wait(lock, [&] { return !gpu_.taken_; });
        gpu_.taken_ = true;
    }
    fed_before_ = gpu_.device().bytes_fed();
    try {
        gpu_.device().resize_workspace(workspace_bytes_);
    } catch (...) {
        unlock();
        throw;
    }
}

void GpuTimeSlice::unlock() {
    bytes_fed_ += gpu_.device().bytes_fed() - fed_before_;
    {
        const std::lock_guard lock(gpu_.mutex_);
        gpu_.taken_ = false;
        gpu_.queue_.notify();
    }
    if (on_unlock_ != nullptr) (*on_unlock_)();
}

void Gpus::configure(const protocol::Settings& settings) {
    const std::lock_guard lock(mutex_);
    settings_ = settings;
    for (Gpu* gpu : opened_) gpu->set_limit(settings.device_bytes);
}

void Gpus::list() {
    const protocol::GpuList wanted = [&] {
        const std::lock_guard lock(mutex_);
        return settings_.gpus;
    }();
    if (!wanted.all && wanted.count == 0) {
        failure_ = "quarry.gpus is none";
        return;
    }
    try {
        if (!library_) library_ = std::make_unique<GpuLibrary>(module_path_);
        const int count = library_->module().count();
        for (int i = 0; i < (wanted.all ? count : wanted.count); ++i) {
            slots_.push_back({wanted.all ? i : wanted.ordinals.at(static_cast<std::size_t>(i))});
        }
    } catch (const Error& error) {
        // Having no GPU is normal. A driver that is too old leaves one idle, and goes to the log.
        if (error.sqlstate() == sqlstate::object_not_in_prerequisite_state &&
            failure_ != error.what()) {
            std::fputs(concat("quarry-engine: no GPU is used, since ", error.what(), "\n").c_str(),
                       stderr);
        }
        failure_ = error.what();
    }
}

void Gpus::open(Slot& slot) {
    try {
        const auto twins = std::ranges::count(slots_, slot.ordinal, &Slot::ordinal);
        const NumaNode node = NumaNode::of_device(library_->module().bus_id(slot.ordinal));
        const NearNode near(node);  // for the mailbox
        auto gpu = std::make_unique<Gpu>(library_->module().open(slot.ordinal), library_.get(),
                                         twins, host_.overdraw(kMailboxBytes), node);
        const std::lock_guard lock(mutex_);
        gpu->set_limit(settings_.device_bytes);
        gpu->device().resize_workspace(gpu->workspace_bytes());
        opened_.push_back(gpu.get());
        slot.gpu = std::move(gpu);
        slot.failure.clear();
    } catch (const Error& error) {
        slot.failure = error.what();
        failure_ = concat("GPU ", slot.ordinal, ": ", error.what());
    }
}

std::vector<Gpu*> Gpus::usable() {
    asked_ = true;
    const std::lock_guard lock(opening_);
    if (const auto now = std::chrono::steady_clock::now(); now >= retry_at_) {
        if (slots_.empty()) list();
        for (Slot& slot : slots_) {
            if (!slot.gpu) open(slot);
        }
        retry_at_ = now + kRetryAfter;
    }
    return opened();
}

std::vector<Gpu*> Gpus::opened() const {
    const std::lock_guard lock(mutex_);
    return opened_;
}

std::string Gpus::reason() {
    const std::lock_guard lock(opening_);
    return failure_;
}

void Gpus::describe(protocol::Writer& out) {
    usable();
    const std::lock_guard lock(opening_);
    if (slots_.empty()) out.put(protocol::DeviceRow{.gpu = true}).put_text("").put_text(failure_);
    for (const Slot& slot : slots_) {
        protocol::DeviceRow row{
            .gpu = true, .usable = slot.gpu != nullptr, .ordinal = slot.ordinal};
        if (slot.gpu) {
            row.total_bytes = slot.gpu->device().info().total_bytes;
            row.limit_bytes = slot.gpu->budget().limit() + slot.gpu->workspace_bytes();
            row.used_bytes = slot.gpu->budget().used() + slot.gpu->workspace_bytes();
            row.streamed_bytes = slot.gpu->device().bytes_fed();
            row.numa_node = slot.gpu->node().number;
        }
        out.put(row)
            .put_text(slot.gpu ? slot.gpu->device().info().name : "")
            .put_text(slot.failure);
    }
}

}  // namespace quarry::engine
