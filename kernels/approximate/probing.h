// The arithmetic of a search of lists, which the CPU and a GPU share.
#pragma once

#include <cmath>

#include "kernels/approximate/calibration.h"
#include "kernels/core/portable.h"

namespace quarry::approximate {

// The lists whose centroids a query has ranked: so many at first, and more as it reads on, since
// the further it goes, the more of the groups may have a near list.
inline constexpr std::size_t kMinListsInView = 256;
QUARRY_PORTABLE std::size_t lists_in_view(std::size_t read, std::size_t open_groups) {
    return 8 * (read + 1) + read * open_groups;
}

// A list ranks by its centroid's key less this. Under the inner product, that is the key which its
// best rows are likely to have.
QUARRY_PORTABLE float optimism(float curvature, float spread, float radius) {
    return curvature == 0 ? 3 * spread * radius : 0;
}

// The query's distance from a centroid or, if the curvature is 0, its own length.
QUARRY_PORTABLE float reach_of(float query_square, float curvature, float centroid_key) {
    return std::sqrt(std::max(query_square + (curvature == 0 ? 0 : 2 * centroid_key), 0.0F));
}

// The place on a route of the list that tells how steeply it goes on.
QUARRY_PORTABLE std::size_t ahead_of(std::size_t read) { return 4 * read + 4; }

// A query's unit of length is the mean radius of its first few lists.
inline constexpr std::size_t kListsForRadius = 8;

// The k best rows so far: the worst of their keys, and the mean rank of the lists that they were
// found in.
struct BestRows {
    float kth_key;
    float mean_rank;
};

struct RoutePosition {
    std::uint32_t lists_read;
    float radius;
    float first_rank, first_reach;
    float next_rank, next_reach;
    float ahead_rank;
};

// A row's key differs from its centroid's by about the list's radius times the query's reach.
QUARRY_PORTABLE Progress progress_of(const RoutePosition& at, BestRows best) {
    constexpr float kTiny = 0x1p-40F;
    const float radius = at.radius + kTiny;
    const float unit = 1 / (radius * (at.next_reach + kTiny));
    const auto in_units = [unit](float keys) { return std::clamp(keys * unit, -4.0F, 4.0F); };
    const auto in_radii = [radius](float reach) {
        return std::clamp(std::log((reach + kTiny) / radius), -3.0F, 3.0F);
    };
    const float depth = std::log(static_cast<float>(at.lists_read));
    const float margin = in_units(at.next_rank - best.kth_key);
    const float climb = in_units(at.next_rank - at.first_rank);
    return {1,
            depth,
            margin,
            climb,
            depth * margin,
            depth * climb,
            in_units(std::max(at.first_rank - best.kth_key, 0.0F)),
            in_units(at.next_rank - best.mean_rank),
            in_units(at.ahead_rank - at.next_rank),
            in_radii(at.first_reach),
            in_radii(at.next_reach)};
}

// What is the same for all the queries of a search.
struct ProbeRule {
    std::uint32_t k = 0;       // rows to keep
    std::uint32_t probes = 0;  // lists to read, or 0 to leave that to the calibration
    float deviations = 0;      // that a 1-bit key may be off
    float bit_deviation = 0;   // see Rotation
    Calibration::Rule usual = {};
    Calibration::Rule drifted = {};
    // More new rows than this among the best are more than chance would bring.
    float max_new_rows = 0;

    // How far <s, R q> may be off in a list (rabitq.h), given what rounding the query adds.
    QUARRY_PORTABLE float margin(float reach, float rounding) const {
        const float deviation = bit_deviation * reach;
        return deviations * std::sqrt(deviation * deviation + rounding * rounding);
    }

    QUARRY_PORTABLE bool may_stop(const Progress& progress, std::uint32_t new_rows) const {
        return usual.excess(progress) <= 0 &&
               (static_cast<float>(new_rows) <= max_new_rows || drifted.excess(progress) <= 0);
    }

    // A list's rows get their int8 keys in steps, the likeliest first, since those may rule the
    // others out. Each step has twice the rows of the last.
    QUARRY_PORTABLE std::uint32_t first_step() const { return k + 8; }

    // After how many lists a search that may not stop yet asks again.
    static QUARRY_PORTABLE std::uint32_t next_look(std::uint32_t read) {
        return read + 1 + read / 16;
    }
};

// Of a row's int8 code: its product with a query, its own squared length, and its unit.
struct CodeProduct {
    float product;
    float square;
    float unit;
};

struct CodeKey {
    float key;
    float error;
};

// Rounding leaves each integer off by 1 / sqrt(12), and moves the key by the product of that noise
// with the row's offset from the query. The error is four deviations.
QUARRY_PORTABLE CodeKey key_of(CodeProduct code, float query_square, float curvature,
                               std::uint32_t dimensions) {
    const float square = curvature * code.square;
    const float key = square - code.product;
    const float noise = 0.2887F * code.unit;
    const float shift = noise * noise * static_cast<float>(dimensions);
    const float offset =
        curvature == 0 ? 1 : std::sqrt(std::max(2 * key + query_square, 0.0F) + shift);
    return {key,
            4 * noise * offset + curvature * shift + 0x1p-20F * (square + std::abs(code.product))};
}

}  // namespace quarry::approximate
