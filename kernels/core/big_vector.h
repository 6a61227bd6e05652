// Large arrays on huge pages.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <memory>
#include <new>
#include <span>
#include <vector>

#include "kernels/core/portable.h"

namespace quarry {

inline constexpr std::size_t kHugePageBytes = 2 * kMiB;

// The first touch of a 4 kB page costs a microsecond, and several in a virtual machine: far more
// than filling it. So arrays of a megabyte or more ask for huge pages, and resize() leaves new
// elements uninitialized.
template <typename T>
struct BigAllocator {
    using value_type = T;

    BigAllocator() = default;
    template <typename Other>
    explicit BigAllocator(const BigAllocator<Other>& /*other*/) {}

    static constexpr std::size_t max_size() { return PTRDIFF_MAX / 2 / sizeof(T); }

    // Aligned by hand, with malloc's own address just before the array: aligned_alloc cannot use a
    // block again for the next of the same size, and the heap grows.
    T* allocate(std::size_t count) {
        if (!is_huge(count)) return std::allocator<T>().allocate(count);
        const std::size_t bytes = round_up(count * sizeof(T), kHugePageBytes);
        auto* block = static_cast<std::byte*>(::operator new(bytes + kHugePageBytes));
        std::byte* array =
            block + kHugePageBytes - reinterpret_cast<std::uintptr_t>(block) % kHugePageBytes;
        std::memcpy(array - sizeof block, &block, sizeof block);
        madvise(array, bytes, MADV_HUGEPAGE);
        return reinterpret_cast<T*>(array);
    }

    void deallocate(T* array, std::size_t count) {
        if (!is_huge(count)) return std::allocator<T>().deallocate(array, count);
        void* block = nullptr;
        std::memcpy(&block, reinterpret_cast<std::byte*>(array) - sizeof block, sizeof block);
        ::operator delete(block);
    }

    static bool is_huge(std::size_t count) { return count * sizeof(T) >= kMiB; }
    void construct(T* element) { new (element) T; }

    friend bool operator==(BigAllocator /*a*/, BigAllocator /*b*/) { return true; }
};

template <typename T>
using BigVector = std::vector<T, BigAllocator<T>>;

// With an allocator of its own, a vector's insert() copies one element at a time.
template <typename T>
void append(BigVector<T>& vector, std::span<const T> values) {
    const std::size_t at = vector.size();
    vector.resize(at + values.size());
    copy_to(values, vector.data() + at);
}

}  // namespace quarry
