// What a backend says to open the jobs of this feature, and what it gets back.
#pragma once

#include "engine/protocol/messages.h"
#include "engine/protocol/wire.h"
#include "kernels/core/layout.h"
#include "kernels/kmeans/step.h"

namespace quarry::kmeans {

// An iterative job over plain float32 rows.
// Arguments: Options, the dimensions, and the initial centroids, if any. Result: a Model.
inline constexpr const char* kFitJob = "kmeans";

// The model must stay as it is until it has been sent.
inline void put_model(protocol::Writer& out, const Model& model) {
    out.put<Summary>(model).put_array<std::int64_t>(model.sizes).lend_array<float>(model.centroids);
}

inline Model get_model(protocol::Message& message) {
    Model model{message.get<Summary>()};
    model.sizes = message.get_vector<std::int64_t>();
    append(model.centroids, message.get_array<float>());
    return model;
}

// A job like that over one part of the rows, which its backend leads.
// Arguments: Options, the dimensions, and the sample's capacity. No result.
// A step takes an Order and the centroids, if it has any. Its partial results are three arrays: of
// Sample::HashCount, of float64 numbers, and of the values of rows.
inline constexpr const char* kPartJob = "kmeans part";

struct Order {
    enum class Kind : std::uint32_t {
        hash_counts,  // of the sample
        sample,       // its first `count` rows, once
        sums,         // the cells for the centroids
        farthest,     // `count` rows and their distances, from the centroids of the last sums
    };
    Kind kind = Kind::hash_counts;
    std::uint32_t count = 0;
    CentroidShift shift = {};
};

// Runs choose_seeds() for a backend that leads a fit. It is an iterative job without tiles.
// Arguments: Options, the run, and the sample's weights and values. Result: the centroids.
inline constexpr const char* kSeedJob = "kmeans seeds";

// Answers piped rows with their Assignments.
// Arguments: the Metric, the dimensions and the centroids. No result.
inline constexpr const char* kAssignJob = "kmeans_assign";

}  // namespace quarry::kmeans
