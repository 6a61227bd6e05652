#include "kernels/approximate/trainer.h"

#include <algorithm>

#include "kernels/kmeans/model.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace quarry::approximate {

Trainer::Trainer(const Training& training, std::span<const std::byte> before)
    : training_(training) {
    if (!before.empty()) model_ = Model::read(before, training.dimensions);
}

std::size_t Trainer::bytes() const {
    const std::size_t each = code_bytes(training_.dimensions);
    return training_.lists * 4 * (each + 64) +
           std::max(training_.sample_rows * (each + 48),
                    Calibrator::bytes(training_.dimensions, training_.trials()));
}

DeviceLabeller::Limits Trainer::device_limits() const {
    return {training_.dimensions, std::max(training_.lists, model_ ? model_->lists() : 0),
            Calibrator::kMaxQueries};
}

void Trainer::add_sample(CodeArray codes) {
    const std::size_t each = code_bytes(training_.dimensions);
    sample_.reserve(training_.sample_rows * each + kCodePadding);
    for (std::size_t i = 0; i < codes.size && sample_.size() < training_.sample_rows * each; ++i) {
        if (search::RowCode::at(codes[i]).is_regular()) append(sample_, std::span(codes[i], each));
    }
}

// Between the residuals of some rows, and the offsets of others from the same centroids.
float Trainer::measure_spread(const Model& model, Sample rows) const {
    constexpr std::size_t kRows = 256;
    const std::uint32_t dimensions = training_.dimensions;
    rows = rows.first(std::min(rows.size(), kRows));
    std::vector<float> residuals(rows.size() * dimensions);
    std::vector<float> centroid(dimensions);
    Labeller labeller(model);
    const auto residual = [&](std::size_t i) {
        return std::span(residuals).subspan(i * dimensions, dimensions);
    };
    for (std::size_t i = 0; i < rows.size(); ++i) {
        decode(rows[i], residual(i));
        decode(model.centroids.codes()[labeller.nearest(rows[i]) - 1], centroid);
        std::ranges::transform(residual(i), centroid, residual(i).begin(), std::minus());
    }
    double squares = 1.0 / dimensions;
    double count = 1;
    for (std::size_t i = 0; i < rows.size(); ++i) {
        for (std::size_t j = i + 1; j < std::min(rows.size(), i + 16); ++j) {
            const double cosine = cosine_similarity(residual(i), residual(j));
            if (std::isnan(cosine)) continue;
            squares += cosine * cosine;
            ++count;
        }
    }
    return static_cast<float>(std::sqrt(squares / count));
}

// A hash of the codes puts the rows in order, so that of the table does not matter.
void Trainer::train(Executor& executor) {
    is_trained_ = true;
    const std::size_t each = code_bytes(training_.dimensions);
    const std::size_t count = sample_.size() / each;
    sample_.resize(sample_.size() + kCodePadding, std::byte{});
    std::vector<std::pair<std::uint64_t, const std::byte*>> hashed;
    hashed.reserve(count);
    for (std::size_t i = 0; i < count; ++i)
        hashed.emplace_back(XXH3_64bits_withSeed(&sample_[i * each], each, training_.seed),
                            &sample_[i * each]);
    std::ranges::sort(hashed);
    std::vector<const std::byte*> rows;
    for (std::size_t i = 0; i < count; ++i) {
        if (i == 0 || hashed[i].first != hashed[i - 1].first) rows.push_back(hashed[i].second);
    }
    if (rows.empty()) return model_.reset();

    std::size_t held_out =
        std::min<std::size_t>({Calibration::kQueries, rows.size() / 4,
                               rows.size() - std::min<std::size_t>(rows.size(), training_.lists)});
    if (held_out < Calibration::kMinQueries) held_out = 0;
    const Sample queries = Sample(rows).first(held_out);
    model_ = cluster({Sample(rows).subspan(held_out), queries, training_.dimensions,
                      training_.lists, gpu_ ? &*gpu_ : nullptr},
                     std::move(model_), executor);
    model_->spread = measure_spread(*model_, rows);
    scatters_.resize(model_->lists());
    calibrator_ = std::make_unique<Calibrator>(*model_, queries, training_.trials());
    sample_ = {};
    if (!gpu_) return;
    gpu_->set_model(*model_);
    gpu_->set_points(calibrator_->points(), training_.curvature);
}

void Trainer::label(CodeArray codes, Labels* out, Executor& executor) {
    if (!is_trained_) train(executor);
    std::fill_n(out, codes.size, Labels());
    if (!model_) return;
    std::vector<float> distances(codes.size);
    const DeviceLabeller::Found* found = gpu_ ? &gpu_->run(codes, calibrator_->limits()) : nullptr;
    const std::size_t row_work = gpu_ ? std::size_t{4} * training_.dimensions : model_->row_work();
    kmeans::for_row_ranges(executor, codes.size, row_work, [&](std::size_t begin, std::size_t end) {
        Labeller labeller(*model_);
        for (std::size_t i = begin; i < end; ++i) {
            if (!search::RowCode::at(codes[i]).is_regular()) continue;
            out[i] = found != nullptr ? labeller.labels(codes[i], found->near[i])
                                      : labeller.labels(codes[i]);
            distances[i] = labeller.squared_distance();
        }
    });
    for (std::size_t i = 0; i < codes.size; ++i) {
        if (out[i].first == kNoList) continue;
        ++scatters_[out[i].first - 1].rows;
        scatters_[out[i].first - 1].squares += distances[i];
    }
    calibrator_->add_rows({codes, out, found != nullptr ? found->marks.data() : nullptr}, executor);
}

std::vector<std::byte> Trainer::finish(Executor& executor) {
    if (!is_trained_) train(executor);
    if (!model_) return {};
    for (const auto [rows, squares] : scatters_)
        model_->radii.push_back(static_cast<float>(std::sqrt(squares / std::max(rows, 1.0))));
    model_->calibration = calibrator_->finish(executor);
    return model_->bytes();
}

}  // namespace quarry::approximate
