#include "extension/kmeans/state.h"

#include "kernels/core/tile.h"

namespace quarry::kmeans {
namespace {

constexpr std::uint32_t kStateFormat = 1;

// One step reseeds at most this many clusters.
constexpr std::uint32_t kMaxFarthest = 16;

// Counts above this are not exact, and no real sum or inertia comes near the second.
constexpr double kMaxRows = 0x1p53;
constexpr double kLargestSum = 0x1p400;

std::size_t far_count(const State::Header& header) {
    return std::min(header.clusters - 1, kMaxFarthest);
}

// The cells of a state, for fold_row().
struct PlainCells {
    std::span<double> cells;

    void fold(std::size_t cell, double value) const { cells[cell] += value; }

    template <typename Edit>
    void edit_run(std::size_t first, std::size_t count, const Edit& edit) const {
        edit(cells.subspan(first, count), 0);
    }
};

}  // namespace

Error not_a_state() {
    return {sqlstate::invalid_binary_representation,
            {.message = "value is not a k-means state",
             .hint = "Pass what quarry.kmeans_step or quarry.kmeans_merge returned."}};
}

std::size_t State::bytes(const Header& header) {
    const Cells at{header.clusters, header.dimensions};
    return sizeof header + (at.count() + far_count(header)) * sizeof(double) +
           (at.clusters + far_count(header)) * at.dimensions * sizeof(float);
}

void State::lay_out() {
    const Cells at{header_->clusters, header_->dimensions};
    cells_ = {reinterpret_cast<double*>(header_ + 1), at.count()};
    distances_ = {cells_.data() + cells_.size(), far_count(*header_)};
    centroids_ = {reinterpret_cast<float*>(distances_.data() + distances_.size()),
                  at.clusters * at.dimensions};
    far_rows_ = {centroids_.data() + centroids_.size(), distances_.size() * at.dimensions};
}

State::State(const LocalModel& model) {
    const Matrix centroids = model.model().matrix();
    const Header header{0,
                        kStateFormat,
                        model.model().metric == Metric::cosine,
                        static_cast<std::uint32_t>(centroids.rows()),
                        centroids.dimensions,
                        model.model().iterations,
                        model.fingerprint(),
                        0,
                        0};
    if (!AllocSizeIsValid(bytes(header))) {
        throw Error(sqlstate::program_limit_exceeded,
                    {.message = concat("the state of ", header.clusters, " centroids of ",
                                       header.dimensions, " dimensions would exceed 1 GB"),
                     .hint = "Use quarry.kmeans_fit, which needs no such state."});
    }
    header_ = new (pg::call(palloc0, bytes(header))) Header(header);
    SET_VARSIZE(header_, bytes(header));
    lay_out();
    copy_to(centroids.values, centroids_.data());
}

State::State(Datum value) {
    auto* stored = reinterpret_cast<varlena*>(DatumGetPointer(value));
    if (VARATT_IS_EXTENDED(stored) || value % alignof(Header) != 0)
        stored = pg::call(pg_detoast_datum_copy, stored);
    header_ = reinterpret_cast<Header*>(stored);
    if (VARSIZE(stored) < sizeof(Header)) throw not_a_state();
    if (header_->format != kStateFormat) {
        throw Error(
            sqlstate::feature_not_supported,
            {.message = concat("the k-means state has format ", header_->format,
                               ", but this quarry reads format ", kStateFormat),
             .hint =
                 "Every server must have the same version of quarry, and the same byte order."});
    }
    if (header_->clusters - 1 >= kMaxClusters || header_->dimensions - 1 >= kMaxDimensions ||
        header_->iterations > INT32_MAX || VARSIZE(stored) != bytes(*header_)) {
        throw not_a_state();
    }
    lay_out();
}

State State::checked(Datum value) {
    const State state(value);
    const Step step = state.step();
    const Cells at = cells_for(step.centroids);
    const auto within = [](double least, double most) {
        return [=](double x) { return x >= least && x <= most; };
    };
    const auto is_count = [](double x) { return x >= 0 && x <= kMaxRows && x == std::floor(x); };
    if (state.header_->fingerprint != fingerprint_of(step.metric, step.centroids) ||
        !all_finite(state.centroids_) || !all_finite(state.far_rows_) ||
        !std::ranges::all_of(state.cells_, within(-kLargestSum, kLargestSum)) ||
        !std::ranges::all_of(state.cells_.subspan(at.size(0), at.clusters), is_count) ||
        !std::ranges::all_of(state.distances_, within(0, kLargestSum))) {
        throw not_a_state();
    }
    return state;
}

void State::require_model(const Header& other) const {
    if (other.fingerprint == header_->fingerprint && other.clusters == header_->clusters &&
        other.dimensions == header_->dimensions)
        return;
    throw Error(
        sqlstate::invalid_parameter_value,
        {.message = "the rows of one k-means step have different models",
         .hint = "Group by the model, or pass the same one for all rows and on all servers."});
}

void State::add(LocalModel& model, Vector row) {
    const Cells at = cells_for(model.model().matrix());
    require_model({.clusters = static_cast<std::uint32_t>(at.clusters),
                   .dimensions = model.model().dimensions,
                   .fingerprint = model.fingerprint()});
    const auto [distance, cluster] = model.assign(row);
    if (cluster == kNoCluster) {
        ++header_->zeros;
        return;
    }
    const PlainCells cells{cells_};
    cells.fold(at.inertia(), fold_row(model.centring(), at, row, cluster, cells));
    farthest().offer(distance, row);
}

void State::merge(const State& other) {
    require_model(*other.header_);
    for (std::size_t i = 0; i < cells_.size(); ++i) cells_[i] += other.cells_[i];
    farthest().merge(other.farthest());
    header_->iterations = std::max(header_->iterations, other.header_->iterations);
    header_->nulls += other.header_->nulls;
    header_->zeros += other.header_->zeros;
}

}  // namespace quarry::kmeans
