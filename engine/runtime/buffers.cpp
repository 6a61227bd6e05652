#include "engine/runtime/buffers.h"

namespace quarry::engine {
namespace {

constexpr std::size_t kSmallBytes = 256 * kKiB;

}  // namespace

HostBuffer::HostBuffer(Lease lease) : lease_(std::move(lease)) {
    const Timed timed(&Times::allocation);
    const std::size_t size = lease_.bytes();
    if (size < kSmallBytes) {
        small_.resize(size);
        bytes_ = {small_.data(), size};
        return;
    }
    // Huge pages make first touch and pinning several times faster, and spare the TLB in a scan.
    // They need an aligned start. The advice covers the whole mapping, since a part with other
    // advice would count against vm.max_map_count by itself.
    if (size < kHugePageBytes) {
        pages_ = Mapping(size);
    } else {
        pages_ = Mapping::aligned(size, kHugePageBytes);
        madvise(pages_.bytes().data(), pages_.bytes().size(), MADV_HUGEPAGE);
    }
    bytes_ = pages_.bytes().first(size);
}

HostBuffer::~HostBuffer() {
    if (pinned_by_ != nullptr) pinned_by_->unpin(bytes_);
}

void HostBuffer::pin(Device& device) {
    if (pages_.bytes().empty() || pin_tried_.test_and_set()) return;
    if (const Timed timed(&Times::allocation); move_to_node(bytes_, device.host().numa_node)) {
        node_ = device.host().numa_node;
    }
    if (device.pin(bytes_)) pinned_by_ = &device;
}

}  // namespace quarry::engine
