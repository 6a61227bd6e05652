// The distributions by name, their parameters, and drawing from them.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "kernels/core/device.h"
#include "kernels/generate/samplers.h"

namespace quarry::generate {

// The order never changes, since it numbers the streams.
enum class Distribution : std::uint8_t {
    uniform,
    uniform_int,
    zipf,
    poisson,
    normal,
    lognormal,
    exponential,
    gamma,
    beta,
    pareto,
    binomial,
    bernoulli
};

struct Signature {
    struct Parameter {
        const char* name;  // null for none
        bool whole;
    };

    Distribution distribution;
    const char* name;
    std::array<Parameter, 2> parameters;
    bool whole;  // whether its values are int64 rather than float64
    int cost;    // nanoseconds for a value on one core, roughly

    std::size_t arity() const { return parameters[1].name == nullptr ? 1 : 2; }
};

std::span<const Signature> signatures();
inline const Signature& signature(Distribution distribution) {
    return signatures()[static_cast<std::size_t>(distribution)];
}

// Each holds the bits of an int64 or a float64, as the signature says.
using Parameters = std::array<std::uint64_t, 2>;

class Sampler {
public:
    using Variant = std::variant<Uniform, UniformInt, Bernoulli, Exponential, Pareto, Normal,
                                 LogNormal, Zipf, SmallCount, LargeCount, Gamma, Beta>;

    // Throws for parameters that the distribution does not allow.
    Sampler(Distribution distribution, Parameters parameters, std::uint64_t seed);

    // A value is given as its bits. One too large for a float64 is infinite.
    std::uint64_t draw(std::uint64_t row) const;
    void draw(std::uint64_t first_row, std::span<std::uint64_t> values) const;

    const Variant& variant() const { return variant_; }
    random::Source source(std::uint64_t row) const { return {seed_, stream_, row}; }

private:
    Variant variant_;
    std::uint64_t seed_;
    random::Stream stream_;
};

// What the CUDA module exports. Both return when the values are in place. The first needs the
// device's workspace; the second leaves the values at an address on the device.
using GpuDraw = void(Device& device, const Sampler& sampler, std::uint64_t first_row,
                     std::span<std::uint64_t> values);
inline constexpr const char* kGpuDrawToHost = "quarry_gpu_draw_to_host";
inline constexpr const char* kGpuDrawOnDevice = "quarry_gpu_draw_on_device";

// Reads one value that was left on the device.
using GpuPeek = void(Device& device, const std::uint64_t* address, std::uint64_t& value);
inline constexpr const char* kGpuPeek = "quarry_gpu_peek";

// The shortest text that reads back as x, for messages.
std::string shown(double x);

// A seed of its own for each name under a seed.
std::uint64_t derive_seed(std::uint64_t seed, std::string_view name);

}  // namespace quarry::generate
