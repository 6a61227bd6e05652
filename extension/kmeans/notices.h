// What k-means tells the user beside its result.
#pragma once

#include "extension/pg/aggregate.h"
#include "kernels/kmeans/model.h"

namespace quarry::kmeans {

class Notices {
public:
    // Those of an aggregate, which are reported when its query ends: once, however many groups it
    // had. They take the calling function's fn_extra.
    static Notices& of_aggregate(const pg::Call& call);

    // A NULL vector, or one with a NULL in it.
    void skip_null(std::uint64_t rows = 1) { nulls_ += rows; }
    void skip_zero(std::uint64_t rows = 1) { zeros_ += rows; }

    // `rows` were given to the fit that returned the model.
    void review(const Model& model, std::uint32_t k, std::uint64_t rows);

    void report() const;

private:
    std::uint64_t nulls_ = 0;
    std::uint64_t zeros_ = 0;
    std::uint64_t short_models_ = 0;
    std::size_t first_clusters_ = 0;
    std::uint32_t first_k_ = 0;
};

}  // namespace quarry::kmeans
