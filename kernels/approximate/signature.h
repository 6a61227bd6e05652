// Signed random projections. Bit p of a vector's signature tells on which side of plane p it lies,
// and two vectors at an angle t differ in it with probability t / pi.
//
// Users store signatures, so they are the same on every processor and in every release: a plane
// is a pure function of the seed and its number, and a product is one chain of float32 fused
// multiply-adds in the order of the dimensions. The bit is set if that is above zero.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/core/big_vector.h"
#include "kernels/core/device.h"
#include "kernels/kmeans/model.h"

namespace quarry::approximate {

using kmeans::Matrix;

// Bit p is bit p % 32 of word p / 32, and the last word is padded with zeros.
using Word = std::uint32_t;

QUARRY_PORTABLE std::uint32_t words_for(std::uint32_t bits) { return ceil_div(bits, 32U); }

inline constexpr std::size_t kMaxPlaneBytes = 64 * kMiB;

struct Hashing {
    std::uint64_t seed = 0;
    std::uint32_t bits = 0;
    std::uint32_t dimensions = 0;

    friend bool operator==(const Hashing&, const Hashing&) = default;
};

// Standard normal values, as [panel][dimension][kPanelPlanes], padded with zeros.
class Planes {
public:
    static constexpr std::uint32_t kPanelPlanes = 64;

    static std::size_t bytes(const Hashing& hashing) {
        return round_up(hashing.bits, kPanelPlanes) * sizeof(float) * hashing.dimensions;
    }

    Planes(const Hashing& hashing, Executor& executor);

    const Hashing& hashing() const { return hashing_; }
    std::uint32_t words() const { return words_for(hashing_.bits); }
    std::uint32_t panels() const { return ceil_div(hashing_.bits, kPanelPlanes); }
    std::size_t panel_values() const { return std::size_t{kPanelPlanes} * hashing_.dimensions; }
    const float* panel(std::size_t i) const { return &values_[i * panel_values()]; }

    // Writes words() for each row.
    void sign(Matrix rows, Word* signatures, Executor& executor) const;

private:
    Hashing hashing_;
    BigVector<float> values_;
};

// A power of two that a row is first multiplied by, so that no sum overflows or vanishes. It takes
// the bits of the row's largest magnitude.
QUARRY_PORTABLE float scale_for(std::uint32_t largest) {
    const std::uint32_t exponent = largest >> 23;
    return bits_as<float>((exponent < 253 ? 254 - exponent : 1) << 23);
}

// Exported by the CUDA module. It takes up to a tile of rows, and uses the device's workspace.
using GpuSigner = void(Device&, const Planes&, Matrix rows, Word* signatures);
inline constexpr const char* kGpuSigner = "quarry_gpu_sign";

}  // namespace quarry::approximate
