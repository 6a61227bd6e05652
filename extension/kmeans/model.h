// Models and options as SQL values.
#pragma once

#include <string>

#include "extension/pg/function.h"
#include "kernels/kmeans/nearest.h"

namespace quarry::kmeans {

// These check the next argument of a call.
std::uint32_t next_k(pg::Call& call);
Metric next_metric(pg::Call& call);
double next_tolerance(pg::Call& call);

// Throws if k centroids of this length would not fit an array.
void check_model_size(std::size_t k, std::size_t dimensions);

// A real[] of k by dimensions, which may be detoasted into the current memory context. `name` is
// for errors.
Matrix read_centroids(Datum array, Metric metric, const char* name);

// Only the centroids, the metric and the format must be there, so that users can make a model of
// their own centroids. `sizes` is then empty.
Model read_model(Datum value);

// The result of a function that returns quarry.kmeans_model: NULL for a model without clusters.
Datum return_model(const pg::Call& call, const Model& model);

// A model that is ready to assign rows in this process.
class LocalModel {
public:
    explicit LocalModel(Datum value);

    // The one for a function's argument. It is read again only when the argument's bytes change.
    static LocalModel& cached(const pg::Call& call, Datum value);

    const Model& model() const { return model_; }
    const CentringTransform& centring() const { return centring_; }
    std::uint64_t fingerprint() const { return fingerprint_; }

    // Throws for a row of another length.
    Assignment assign(Vector row);

private:
    SerialExecutor executor_{pg::check_interrupts};
    Model model_;
    std::uint64_t fingerprint_;
    CentringTransform centring_;
    Nearest nearest_;
    Nearest::Scratch scratch_;
};

// Equal for equal centroids under one metric.
std::uint64_t fingerprint_of(Metric metric, const Matrix& centroids);

}  // namespace quarry::kmeans
