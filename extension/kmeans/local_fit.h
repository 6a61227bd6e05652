// A fit in the backend: of few rows, or when there is no engine.
#pragma once

#include "engine/protocol/messages.h"
#include "extension/kmeans/group_rows.h"

namespace quarry::kmeans {

// `initial` is k centroids, or empty.
Model fit_here(const Options& options, const Matrix& initial, const GroupRows& rows,
               protocol::JobStats& stats);

// Takes the place of an EngineFit. Past work_mem its rows go to a temporary file.
class LocalFit {
public:
    LocalFit(const Options& options, const Matrix& initial)
        : options_(options), initial_(initial) {}

    void add(Vector row);
    std::uint64_t rows() const { return rows_ ? rows_->rows() : 0; }
    Model run(protocol::JobStats& stats) const {
        return rows_ ? fit_here(options_, initial_, *rows_, stats) : Model();
    }

private:
    Options options_;
    Matrix initial_;
    std::optional<GroupRows> rows_;
};

}  // namespace quarry::kmeans
