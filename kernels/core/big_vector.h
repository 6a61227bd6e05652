// Large arrays on huge pages.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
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

    T* allocate(std::size_t count) {
        const bool huge = count * sizeof(T) >= kMiB;
        const std::size_t alignment = huge ? kHugePageBytes : alignof(std::max_align_t);
        const std::size_t bytes = round_up(count * sizeof(T), alignment);
        void* memory = std::aligned_alloc(alignment, bytes);
        if (memory == nullptr) throw std::bad_alloc();
        if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
        return static_cast<T*>(memory);
    }

    void deallocate(T* memory, std::size_t /*count*/) { std::free(memory); }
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
