#include <algorithm>
#include <array>

#include "kernels/core/error.h"
#include "kernels/core/random.h"
#include "kernels/core/tile.h"
#include "kernels/generate/vectors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/generate/vectors_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::generate::HWY_NAMESPACE {

// Plain loops over the shared scalar arithmetic, which the compiler vectorizes for each target.
void add_normals(const random::Source& source, float scale, std::span<float> vector) {
    constexpr std::uint32_t kDraws = 16;
    constexpr std::size_t kPairs = std::size_t{2} * kDraws;
    std::array<std::uint32_t, 2 * kPairs> words{};
    std::array<float, 2 * kPairs> normals{};
    const random::Source local = source;
    for (std::size_t at = 0; at < vector.size(); at += normals.size()) {
        for (std::uint32_t i = 0; i < kDraws; ++i) {
            const auto draw = random::bits(local, static_cast<std::uint32_t>(at / 4) + i);
            for (std::size_t word = 0; word < 4; ++word) {
                words[4 * std::size_t{i} + word] = draw.v[word];
            }
        }
        for (std::size_t i = 0; i < kPairs; ++i) {
            const random::NormalPair pair = random::normal_pair(words[2 * i], words[2 * i + 1]);
            normals[2 * i] = pair.first;
            normals[2 * i + 1] = pair.second;
        }
        const std::size_t count = std::min(normals.size(), vector.size() - at);
        for (std::size_t i = 0; i < count; ++i) vector[at + i] += scale * normals[i];
    }
}

}  // namespace quarry::generate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::generate {

HWY_EXPORT(add_normals);

Mixture checked_mixture(std::int64_t dimensions, std::uint64_t seed, std::int64_t clusters,
                        double spread) {
    // No normal value passes 7 in size, so no element overflows.
    constexpr double kLargestSpread = 1e37;
    const auto refuse = [](const auto&... parts) {
        throw Error(sqlstate::invalid_parameter_value, {concat(parts...)});
    };
    if (dimensions < 1 || dimensions > kMaxDimensions) {
        refuse("dimensions must be from 1 to ", kMaxDimensions, ", not ", dimensions);
    }
    if (clusters < 0 || clusters > INT32_MAX) {
        refuse("clusters must be from 0 to ", INT32_MAX, ", not ", clusters);
    }
    if (!(spread >= 0 && spread <= kLargestSpread)) {
        refuse("spread must be from 0 to ", kLargestSpread, ", not ", spread);
    }
    return {seed, static_cast<std::uint32_t>(clusters), static_cast<float>(spread)};
}

std::uint32_t mixture_row(const Mixture& mixture, std::uint64_t row, std::span<float> vector) {
    using random::Stream;
    const auto add = [&](Stream stream, std::uint64_t of, float scale) {
        HWY_DYNAMIC_DISPATCH(add_normals)(random::Source{mixture.seed, stream, of}, scale, vector);
    };
    std::ranges::fill(vector, 0.0F);
    if (mixture.clusters == 0) {
        add(Stream::vector_noise, row, 1);
        return 0;
    }
    const std::uint32_t cluster =
        1 + random::below({mixture.seed, Stream::vector_cluster, row}, mixture.clusters);
    add(Stream::vector_centre, cluster, 1);
    add(Stream::vector_noise, row, mixture.spread);
    return cluster;
}

}  // namespace quarry::generate
#endif
