#include "extension/job/ring.h"

#include <fcntl.h>

#include "extension/pg/guard.h"

extern "C" {
#include <storage/fd.h>
}

namespace quarry::client {

using protocol::kRingSlots;

Ring::Ring()
    : file_(Descriptor::checked(memfd_create("quarry", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                                "create shared memory")) {
    if (ftruncate(file_.get(), protocol::kRingBytes) != 0 ||
        fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        throw os_error("size shared memory");
    }
    pages_ = Mapping(file_, protocol::kRingBytes);
    if (!AcquireExternalFD()) throw os_error("create shared memory");
}

Ring::~Ring() { ReleaseExternalFD(); }

Descriptor Ring::share() const {
    return Descriptor::checked(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0), "share memory");
}

// A signal undoes the call that it interrupts, so a whole slot in one call might never get through.
std::span<std::byte> Ring::reserve(std::uint64_t tile, std::size_t bytes) {
    if (bytes > kTileBufferBytes) throw std::length_error("a tile outgrew its buffer");
    for (std::size_t& reserved = reserved_[tile % kRingSlots]; reserved < bytes;) {
        const std::size_t step = std::min(bytes - reserved, kMiB);
        if (fallocate(file_.get(), 0,
                      static_cast<off_t>(tile % kRingSlots * kTileBufferBytes + reserved),
                      static_cast<off_t>(step)) == 0) {
            reserved += step;
        } else if (errno == EINTR) {
            pg::check_interrupts();
        } else if (errno == ENOMEM || errno == ENOSPC) {
            throw Error(sqlstate::out_of_memory,
                        {"out of memory",
                         concat("The operating system refused ", ceil_div(bytes, kKiB),
                                " kB of shared memory for quarry's rows."),
                         "Free some of the machine's memory, or lower quarry.host_memory."});
        } else {
            throw os_error("allocate shared memory");
        }
    }
    return slot(tile).first(bytes);
}

std::span<std::byte> Ring::slot(std::uint64_t tile) const {
    return pages_.bytes().subspan(tile % kRingSlots * kTileBufferBytes,
                                  reserved_[tile % kRingSlots]);
}

}  // namespace quarry::client
