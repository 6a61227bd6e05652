#include "extension/kmeans/local_fit.h"

#include "extension/kmeans/engine_fit.h"
#include "extension/kmeans/model.h"
#include "extension/pg/vectors.h"
#include "kernels/kmeans/fit.h"

namespace quarry::kmeans {

Model fit_here(const Options& options, const Matrix& initial, const GroupRows& rows,
               protocol::JobStats& stats) {
    // Few rows are read once and kept, with the hints that let later passes skip most of them.
    constexpr std::size_t kMaxKeptValues = kMiB;
    const bool few = rows.rows() * rows.dimensions() <= kMaxKeptValues;
    std::vector<float> values;
    if (few) {
        rows.read([&](const Matrix& some) {
            values.insert(values.end(), some.values.begin(), some.values.end());
        });
    }
    std::vector<Hint> hints(few ? rows.rows() : 0);
    const std::span<Hint> all_hints(hints);
    const auto for_tiles = [&](const std::function<void(const Matrix&)>& visit) {
        if (few) return visit({values, rows.dimensions()});
        rows.read([&](const Matrix& some) {
            if (!some.values.empty()) visit(some);
        });
    };

    SerialExecutor executor(pg::check_interrupts);
    Fit fit(options, rows.dimensions(), initial.values);
    for_tiles([&](const Matrix& some) { fit.admit(some, executor); });
    Accumulation& accumulation = fit.accumulation();
    while (fit.next_pass(executor)) {
        for_tiles([&](const Matrix& some) {
            const EncodedRef tile{std::as_bytes(some.values).data(), some.values.size_bytes()};
            accumulation.pass(accumulation.cpu_assigner(executor), {{&tile, 1}, {&all_hints, 1}});
        });
    }
    stats.rows = rows.rows();
    return fit.best();
}

void LocalFit::add(Vector row) {
    if (!rows_) {
        check_model_size(options_.k, row.size());
        check_initial(initial_, row.size());
        rows_.emplace(std::make_shared<pg::Spill>(work_mem * kKiB),
                      static_cast<std::uint32_t>(row.size()));
    }
    if (row.size() != rows_->dimensions())
        throw pg::length_mismatch("vector", row.size(), "an earlier one", rows_->dimensions());
    rows_->add(row);
}

}  // namespace quarry::kmeans
