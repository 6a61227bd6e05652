// Owners of the operating system's resources.
#pragma once

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <new>
#include <span>
#include <system_error>
#include <utility>

#include "kernels/core/error.h"
#include "kernels/core/portable.h"

namespace quarry {

// For the call that has just set errno.
inline Error os_error(const char* action) {
    const int code = errno;
    const bool scarce = code == ENOMEM || code == EMFILE || code == ENFILE || code == ENOSPC;
    return {scarce ? sqlstate::insufficient_resources : sqlstate::system_error,
            {concat("could not ", action, ": ", std::generic_category().message(code))}};
}

class Descriptor {
public:
    Descriptor() = default;
    explicit Descriptor(int fd) : fd_(fd) {}
    Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Descriptor& operator=(Descriptor&& other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Descriptor() {
        if (fd_ >= 0) close(fd_);
    }

    // Takes the result of a call that returns -1 and sets errno when it fails.
    static Descriptor checked(int fd, const char* action) {
        if (fd < 0) throw os_error(action);
        return Descriptor(fd);
    }

    int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_ = -1;
};

inline bool peer_is_own_user(const Descriptor& socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           peer.uid == geteuid();
}

class Mapping {
public:
    Mapping() = default;

    // Zeroed private pages.
    explicit Mapping(std::size_t bytes) : Mapping(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1) {}
    Mapping(const Descriptor& file, std::size_t bytes) : Mapping(bytes, MAP_SHARED, file.get()) {}

    // Zeroed private pages that start at a multiple of `alignment`, itself a multiple of a page.
    static Mapping aligned(std::size_t bytes, std::size_t alignment) {
        const auto page = static_cast<std::size_t>(getpagesize());
        const std::size_t size = round_up(bytes, page);
        Mapping mapping(size + alignment - page);
        const std::span<std::byte> padded = mapping.bytes_;
        const std::size_t skip = -reinterpret_cast<std::uintptr_t>(padded.data()) % alignment;
        mapping.bytes_ = padded.subspan(skip, size);
        for (const std::span<std::byte> pad : {padded.first(skip), padded.subspan(skip + size)}) {
            if (!pad.empty()) munmap(pad.data(), pad.size());
        }
        return mapping;
    }

    Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
    Mapping& operator=(Mapping&& other) noexcept {
        std::swap(bytes_, other.bytes_);
        return *this;
    }
    ~Mapping() {
        if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
    }

    std::span<std::byte> bytes() const { return bytes_; }

private:
    Mapping(std::size_t bytes, int flags, int fd) {
        void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, fd, 0);
        if (address == MAP_FAILED && errno == ENOMEM) throw std::bad_alloc();
        if (address == MAP_FAILED) throw os_error("map memory");
        bytes_ = {static_cast<std::byte*>(address), bytes};
    }

    std::span<std::byte> bytes_;
};

}  // namespace quarry
