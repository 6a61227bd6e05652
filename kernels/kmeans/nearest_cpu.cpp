#include <algorithm>
#include <array>
#include <limits>

#include "kernels/kmeans/nearest.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/kmeans/nearest_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::kmeans::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, Panels::kGroupWidth>;
using Ints = hn::RebindToSigned<Floats>;
constexpr std::size_t kLanes = hn::MaxLanes(Floats());

// The sums of 6 rows by kVectors, the centroids and a row fill the 32 or 16 vector registers.
constexpr std::size_t kRowsAtOnce = 6;
constexpr std::size_t kVectors = kLanes == 16 ? 4 : 2;

// The scores of a block of rows against a chunk of centroids stay in the L1 cache.
constexpr std::size_t kRows = 4 * kRowsAtOnce;
constexpr std::size_t kChunk = 256;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// What is known of one row after some chunks.
struct Search {
    std::size_t row;
    float square;
    float least;
    float second;           // no centroid but `cluster` scores less
    std::uint32_t cluster;  // the nearest of the candidates so far
    double distance;        // to that one; negative until a second candidate needs it
};

// Writes a row in the centred space, and returns its squared length.
HWY_INLINE float place_row(const CentringTransform& centring, Vector row, float* out) {
    const Floats f;
    const float factor = centring.metric() == Metric::cosine ? unit_factor(norm(row)) : 1;
    const float* origin = centring.origin().data();
    const float scale = centring.scale();
    auto squares = hn::Zero(f);
    std::size_t i = 0;
    for (; i + kLanes <= row.size(); i += kLanes) {
        const auto value = hn::Mul(hn::LoadU(f, &row[i]), hn::Set(f, factor));
        const auto placed = hn::Mul(hn::Sub(value, hn::LoadU(f, origin + i)), hn::Set(f, scale));
        hn::StoreU(placed, f, out + i);
        squares = hn::MulAdd(placed, placed, squares);
    }
    float square = hn::GetLane(hn::SumOfLanes(f, squares));
    for (; i < row.size(); ++i) {
        out[i] = centred(row[i], factor, origin[i], scale);
        square += out[i] * out[i];
    }
    return square;
}

// `Rows` rows against `Vectors` vectors of centroids from `first` on, all sums in registers.
template <std::size_t Rows, std::size_t Vectors>
HWY_NOINLINE void score(const Nearest& nearest, std::size_t first, const float* rows,
                        std::size_t dimensions, float* scores) {
    const Floats f;
    std::array<hn::Vec<Floats>, Rows * Vectors> sums;
    std::array<const float*, Vectors> panels;
    for (std::size_t v = 0; v < Vectors; ++v) panels[v] = nearest.panels().at(first + v * kLanes);
    HWY_UNROLL(24)
    for (std::size_t j = 0; j < sums.size(); ++j) {
        sums[j] = hn::LoadU(f, &nearest.biases()[first + j % Vectors * kLanes]);
    }
    for (std::size_t i = 0; i < dimensions; ++i) {
        std::array<hn::Vec<Floats>, Vectors> centroids;
        HWY_UNROLL(4)
        for (std::size_t v = 0; v < Vectors; ++v) {
            centroids[v] = hn::Load(f, panels[v] + i * Panels::kGroupWidth);
        }
        HWY_UNROLL(24)
        for (std::size_t j = 0; j < sums.size(); ++j) {
            sums[j] = hn::NegMulAdd(hn::Set(f, rows[j / Vectors * dimensions + i]),
                                    centroids[j % Vectors], sums[j]);
        }
    }
    HWY_UNROLL(24)
    for (std::size_t j = 0; j < sums.size(); ++j) {
        hn::Store(sums[j], f, scores + j / Vectors * kChunk + j % Vectors * kLanes);
    }
}

template <std::size_t Vectors = kVectors>
HWY_INLINE void score_rows(const Nearest& nearest, std::size_t first, std::size_t vectors,
                           const Matrix& rows, std::size_t count, float* scores) {
    if constexpr (Vectors > 1) {
        if (vectors < Vectors) {
            return score_rows<Vectors - 1>(nearest, first, vectors, rows, count, scores);
        }
    }
    std::size_t row = 0;
    for (; row + kRowsAtOnce <= count; row += kRowsAtOnce) {
        score<kRowsAtOnce, Vectors>(nearest, first, rows.row(row).data(), rows.dimensions,
                                    scores + row * kChunk);
    }
    for (; row < count; ++row) {
        score<1, Vectors>(nearest, first, rows.row(row).data(), rows.dimensions,
                          scores + row * kChunk);
    }
}

// Candidates come in the order of their numbers.
HWY_NOINLINE void consider(const Nearest& nearest, Vector row, std::size_t cluster,
                           Search& search) {
    if (search.cluster == kNoCluster) {
        search.cluster = static_cast<std::uint32_t>(cluster);
        search.distance = -1;
        return;
    }
    if (search.distance < 0) search.distance = nearest.measure(row, search.cluster).distance;
    const Assignment other = nearest.measure(row, static_cast<std::uint32_t>(cluster));
    if (other.distance >= search.distance) return;
    search.cluster = other.cluster;
    search.distance = other.distance;
}

// Counts the scores that are within the limit in the upper half of an int, and sums their places in
// the lower. With one, as most rows have, that finds it without a branch that could be
// mispredicted.
HWY_INLINE void select(const Nearest& nearest, Vector row, std::size_t first,
                       std::span<const float> scores, Search& search) {
    constexpr std::int32_t kOne = 1 << 16;
    const Floats f;
    const Ints n;
    auto lanes = hn::Set(f, search.least);
    for (std::size_t i = 0; i < scores.size(); i += kLanes) {
        lanes = hn::Min(lanes, hn::Load(f, &scores[i]));
    }
    const float least = hn::GetLane(hn::MinOfLanes(f, lanes));
    const float limit = nearest.bound().limit(least, search.square);
    const float before = std::exchange(search.least, least);
    if (before > limit) search.cluster = kNoCluster;
    auto beyond = hn::Set(f, before > limit ? std::min(before, search.second) : search.second);

    auto marked = hn::Zero(n);
    auto marks = hn::Iota(n, kOne);
    for (std::size_t i = 0; i < scores.size(); i += kLanes) {
        const auto score = hn::Load(f, &scores[i]);
        const auto within = hn::Le(score, hn::Set(f, limit));
        beyond = hn::Min(beyond, hn::IfThenElse(within, beyond, score));
        marked = hn::Add(marked, hn::IfThenElseZero(hn::RebindMask(n, within), marks));
        marks = hn::Add(marks, hn::Set(n, static_cast<std::int32_t>(kLanes)));
    }
    const std::int32_t total = hn::GetLane(hn::SumOfLanes(n, marked));
    search.second = hn::GetLane(hn::MinOfLanes(f, beyond));
    if (total / kOne == 1 && search.cluster == kNoCluster) {
        search.cluster = static_cast<std::uint32_t>(first) + total % kOne;
        search.distance = -1;
        return;
    }
    for (std::size_t i = 0; total != 0 && i < scores.size(); ++i) {
        if (scores[i] > limit) continue;
        search.second = least;
        consider(nearest, row, first + i, search);
    }
}

// By bounds.h, every other centroid has t >= second - e X - f, and its squared distance is 2 t + X.
// Two more e X cover the rounding of X and of this sum. A clearance is kept in the rows' own units,
// unless a float would not hold it well.
HWY_INLINE float clearance_of(const Nearest& nearest, const Search& search) {
    const Bound& bound = nearest.bound();
    const float square =
        2 * (search.second - 3 * bound.error * search.square - bound.floor) + search.square;
    const float clearance =
        std::sqrt(std::max(square, 0.0F)) * (1 - 0x1p-20F) / nearest.centring().scale();
    return clearance > 0x1p-40F ? std::min(clearance, 0x1p60F) : 0;
}

// Lowers a hint's clearance by the centroids' shift, and says whether its centroid is still surely
// the nearest. Beside the rounding of the sum, the slack covers underflow or, under cosine, the
// rounding of unit vectors and of the operator's own result.
HWY_INLINE bool still_nearest(const Nearest& nearest, Vector row, const CentroidShift& shift,
                              Hint& hint) {
    const CentringTransform& centring = nearest.centring();
    const bool cosine = centring.metric() == Metric::cosine;
    const double moved =
        (hint.cluster == shift.cluster ? shift.others : shift.largest) + (cosine ? 0x1p-21 : 0);
    const double clearance = hint.clearance * (1 - 0x1p-22) - moved * (1 + 0x1p-22);
    if (!(clearance > 0x1p-40)) return false;
    hint.clearance = static_cast<float>(clearance);

    const Floats f;
    const float factor = cosine ? unit_factor(norm(row)) : 1;
    const float* centroid = centring.centroids().row(hint.cluster).data();
    const float centroid_factor = cosine ? static_cast<float>(centring.factors()[hint.cluster]) : 1;
    auto squares = hn::Zero(f);
    std::size_t i = 0;
    for (; i + kLanes <= row.size(); i += kLanes) {
        const auto away = hn::NegMulAdd(hn::LoadU(f, centroid + i), hn::Set(f, centroid_factor),
                                        hn::Mul(hn::LoadU(f, &row[i]), hn::Set(f, factor)));
        squares = hn::MulAdd(away, away, squares);
    }
    float square = hn::GetLane(hn::SumOfLanes(f, squares));
    for (; i < row.size(); ++i) {
        const float away = row[i] * factor - centroid[i] * centroid_factor;
        square += away * away;
    }
    const float room =
        hint.clearance * (1 - nearest.bound().error) - (cosine ? 0x1p-17F : 0x1p-50F);
    return room > 0 && square < room * room;
}

HWY_INLINE void search_block(const Nearest& nearest, const Matrix& rows, const Matrix& placed,
                             std::span<Search> searches, Hint* hints) {
    const CentringTransform& centring = nearest.centring();
    const std::size_t k = centring.centroids().rows();
    const std::size_t padded = round_up(k, kLanes);
    alignas(64) std::array<float, kRows * kChunk> scores;
    for (std::size_t first = 0; first < padded; first += kChunk) {
        const std::size_t width = std::min(kChunk, padded - first);
        for (std::size_t at = 0; at < width; at += kVectors * kLanes) {
            score_rows(nearest, first + at, (width - at) / kLanes, placed, searches.size(),
                       &scores[at]);
        }
        for (std::size_t i = 0; i < searches.size(); ++i) {
            if (!nearest.bound().tame(searches[i].square)) continue;
            select(nearest, rows.row(searches[i].row), first, {&scores[i * kChunk], width},
                   searches[i]);
        }
    }
    for (Search& search : searches) {
        const Vector row = rows.row(search.row);
        const bool tame = nearest.bound().tame(search.square);
        if (!tame && (centring.metric() != Metric::cosine || norm(row) > 0)) {
            for (std::size_t j = 0; j < k; ++j) consider(nearest, row, j, search);
        }
        hints[search.row] = {search.cluster, tame ? clearance_of(nearest, search) : 0};
    }
}

// The rows that their hints do not settle are gathered into blocks, without a branch on each.
void label(const Nearest& nearest, const Matrix& rows, std::span<Hint> hints,
           const CentroidShift& shift, Nearest::Scratch& scratch) {
    scratch.resize(std::min(kRows, hints.size()) * rows.dimensions);
    std::array<Search, kRows> searches;
    for (std::size_t next = 0; next < hints.size();) {
        std::size_t count = 0;
        for (; next < hints.size() && count < kRows; ++next) {
            searches[count].row = next;
            count += still_nearest(nearest, rows.row(next), shift, hints[next]) ? 0 : 1;
        }
        for (std::size_t i = 0; i < count; ++i) {
            const std::size_t row = searches[i].row;
            const float square =
                place_row(nearest.centring(), rows.row(row), &scratch[i * rows.dimensions]);
            searches[i] = {row, square, kInfinity, kInfinity, kNoCluster, -1};
        }
        search_block(nearest, rows, {scratch, rows.dimensions}, {searches.data(), count},
                     hints.data());
    }
}

double add_to_sum(Vector row, double factor, const float* centroid, double centroid_factor,
                  double* sum) {
    const hn::CappedTag<double, 8> wide;
    const hn::Rebind<float, decltype(wide)> narrow;
    auto squares = hn::Zero(wide);
    std::size_t i = 0;
    for (; i + hn::Lanes(wide) <= row.size(); i += hn::Lanes(wide)) {
        const auto value =
            hn::Mul(hn::PromoteTo(wide, hn::LoadU(narrow, &row[i])), hn::Set(wide, factor));
        hn::StoreU(hn::Add(hn::LoadU(wide, sum + i), value), wide, sum + i);
        const auto away = hn::NegMulAdd(hn::PromoteTo(wide, hn::LoadU(narrow, centroid + i)),
                                        hn::Set(wide, centroid_factor), value);
        squares = hn::MulAdd(away, away, squares);
    }
    double square = hn::GetLane(hn::SumOfLanes(wide, squares));
    for (; i < row.size(); ++i) {
        const double value = row[i] * factor;
        sum[i] += value;
        square += (value - centroid[i] * centroid_factor) * (value - centroid[i] * centroid_factor);
    }
    return square;
}

}  // namespace quarry::kmeans::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::kmeans {

HWY_EXPORT(label);
HWY_EXPORT(add_to_sum);

Panels::Panels(const CentringTransform& centring, Executor& executor)
    : dimensions_(centring.centroids().dimensions),
      lines_(ceil_div(centring.centroids().rows(), kGroupWidth) * dimensions_) {
    std::fill_n(lines_.rbegin(), dimensions_, Line{});
    for_row_ranges(executor, centring.centroids().rows(), 4 * dimensions_,
                   [&](std::size_t begin, std::size_t end) {
                       for (std::size_t i = begin; i < end; ++i)
                           centring.place(i, const_cast<float*>(at(i)), kGroupWidth);
                   });
}

Nearest::Nearest(const CentringTransform& centring, Executor& executor)
    : centring_(centring),
      bound_(centring.float32_bound()),
      panels_(centring, executor),
      biases_(panels_.padded_size(), std::numeric_limits<float>::infinity()) {
    for (std::size_t i = 0; i < centring.centroids().rows(); ++i)
        biases_[i] = bound_.bias(centring.squares()[i]);
}

void Nearest::label(Matrix rows, std::span<Hint> hints, const CentroidShift& shift,
                    Scratch& scratch) const {
    HWY_DYNAMIC_DISPATCH(label)(*this, rows, hints, shift, scratch);
}

Assignment Nearest::assign(Vector row, Scratch& scratch) const {
    Hint hint{};
    label({row, centring_.centroids().dimensions}, {&hint, 1}, {}, scratch);
    return measure(row, hint.cluster);
}

Assignment Nearest::measure(Vector row, std::uint32_t cluster) const {
    if (cluster == kNoCluster) return {std::numeric_limits<double>::quiet_NaN(), cluster};
    return {distance(centring_.metric(), row, centring_.centroids().row(cluster)), cluster};
}

double add_to_sum(Vector row, double factor, const float* centroid, double centroid_factor,
                  double* sum) {
    return HWY_DYNAMIC_DISPATCH(add_to_sum)(row, factor, centroid, centroid_factor, sum);
}

}  // namespace quarry::kmeans
#endif
