// Measures a Calibration.
#pragma once

#include <functional>

#include "kernels/approximate/calibration.h"
#include "kernels/approximate/signature.h"
#include "kernels/search/search.h"

namespace quarry::approximate {

// Finds the exact neighbours of some queries as a build's rows go by, with each one's tag: its
// list, or its signature.
class Calibrator {
public:
    // The queries must outlive this.
    Calibrator(Metric metric, Matrix queries, std::size_t tag_words);

    // All that it holds, with tiles of up to `rows`.
    std::size_t bytes(std::size_t rows) const;

    struct Pass {
        search::Precision precision;
        search::CoarseScan& coarse;
        TimeSlice& time_slice;
        Executor& executor;
        std::size_t host_bytes;
    };
    void add(Matrix rows, const Word* tags, const Pass& pass);

    Calibration for_lists(Matrix centroids, Executor& executor);
    Calibration for_signatures(const Planes& planes, Executor& executor);

private:
    // What it takes to find a neighbour of a query, when `last` is the last that is wanted.
    using Need = std::function<float(std::size_t query, const Hit& neighbour, const Hit& last)>;

    std::vector<Hit> neighbours(std::size_t query) const;
    Calibration finish(const Need& need, Executor& executor);

    Matrix queries_;
    std::size_t tag_words_;
    search::Search search_;
    std::shared_ptr<const search::Codes> codes_;
    BigVector<std::byte> head_;
    BigVector<std::byte> copy_;
    std::uint64_t rows_ = 0;
};

}  // namespace quarry::approximate
