// Small things that both the host compiler and nvcc compile.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define QUARRY_PORTABLE __host__ __device__ __forceinline__
#else
#define QUARRY_PORTABLE inline __attribute__((always_inline))
#endif

namespace quarry {

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;

template <typename T>
QUARRY_PORTABLE constexpr T ceil_div(T value, T unit) {
    return (value + unit - 1) / unit;
}

template <typename T>
QUARRY_PORTABLE constexpr T round_up(T value, T unit) {
    return ceil_div(value, unit) * unit;
}

// One memmove. libstdc++'s ranges::copy goes element by element from a range of const.
template <typename Range, typename T>
void copy_to(const Range& from, T* to) {
    std::copy(from.data(), from.data() + from.size(), to);
}

// std::bit_cast is not callable from device code.
template <typename To, typename From>
QUARRY_PORTABLE To bits_as(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

}  // namespace quarry
