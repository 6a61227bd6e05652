// What a backend says to open the jobs of this feature, and what it gets back.
#pragma once

#include "engine/protocol/messages.h"
#include "engine/protocol/wire.h"
#include "kernels/core/layout.h"
#include "kernels/kmeans/model.h"

namespace quarry::kmeans {

// A many-pass job over plain float32 rows.
// Arguments: Options, the dimensions, and the initial centroids, if any. Result: a Model.
inline constexpr const char* kFitJob = "kmeans";

// The model must stay as it is until it has been sent.
inline void put_model(protocol::Writer& out, const Model& model) {
    out.put<Summary>(model).put_array<std::int64_t>(model.sizes).lend_array<float>(model.centroids);
}

inline Model get_model(protocol::Message& message) {
    Model model{message.get<Summary>()};
    const auto sizes = message.get_array<std::int64_t>();
    model.sizes.assign(sizes.begin(), sizes.end());
    append(model.centroids, message.get_array<float>());
    return model;
}

// Answers piped rows with their Assignments.
// Arguments: the Metric, the dimensions and the centroids. No result.
inline constexpr const char* kAssignJob = "kmeans_assign";

}  // namespace quarry::kmeans
