#include <optional>

#include "kernels/core/reduction.h"
#include "kernels/kmeans/assigner.h"
#include "kernels/kmeans/nearest.h"

namespace quarry::kmeans {
namespace {

// What the threads' own copies of the sums may take. Past it, one row's share of a copy is so small
// that locks cost little beside the search for its centroid.
constexpr std::size_t kReplicaBytes = 32 * kMiB;

// A task's rows stay in the L2 cache between their search and their fold.
constexpr std::size_t kTaskBytes = 256 * kKiB;
constexpr std::size_t kTaskWork = std::size_t{1} << 23;  // multiply-adds; about 0.1 ms
constexpr std::size_t kTaskRowUnit = 24;
constexpr std::size_t kTasksPerThread = 128;  // between checkpoints

constexpr std::size_t kListedRows = 64 * kKiB;

reduction::Plan plan_for(const Cells& at, reduction::Strategy strategy, unsigned threads,
                         std::uint64_t rows) {
    return {at.count(), strategy, threads, kReplicaBytes, rows * at.dimensions, at.dimensions};
}

struct Part {
    Matrix rows;
    std::span<Hint> hints;  // empty if they are not kept
};

class CpuAssigner final : public Assigner {
public:
    explicit CpuAssigner(const AssignerTask& task)
        : task_(task),
          at_(cells_for(task.centring.centroids())),
          nearest_(task.centring, task.executor) {}

    void sum(const Tiles& tiles, Totals& /*totals*/) override {
        if (!sums_) {
            sums_.emplace(plan_for(at_, task_.strategy, task_.executor.width(), task_.rows),
                          task_.executor);
        }
        std::vector<Part> all;
        all.reserve(tiles.rows.size());
        for (std::size_t i = 0; i < tiles.rows.size(); ++i) {
            all.push_back({rows_of(tiles.rows[i]),
                           i < tiles.hints.size() ? tiles.hints[i] : std::span<Hint>()});
        }
        for_parts(all, [&](const Matrix& rows, std::span<const Hint> hints) {
            sums_->with_cells([&](auto& cells) {
                double inertia = 0;
                for (std::size_t i = 0; i < hints.size(); ++i) {
                    inertia += fold_row(task_.centring, at_, rows.row(i), hints[i].cluster, cells);
                }
                cells.fold(at_.inertia(), inertia);
            });
        });
    }

    void flush(Totals& totals) override {
        if (!sums_) return;
        for_row_ranges(task_.executor, at_.count(), 8, [&](std::size_t begin, std::size_t end) {
            BigVector<double> part(end - begin);
            sums_->read(begin, part);
            totals.add(begin, part);
        });
        sums_.reset();
    }

    void list(std::span<const EncodedRef> tiles, const Listener& listener) override {
        std::vector<Assignment> found;
        for (const EncodedRef& tile : tiles) {
            const Matrix all = rows_of(tile);
            for (std::size_t first = 0; first < all.rows(); first += kListedRows) {
                const Matrix some = all.slice(first, std::min(kListedRows, all.rows() - first));
                found.resize(some.rows());
                for_parts(std::array{Part{some, {}}}, [&](const Matrix& rows,
                                                          std::span<const Hint> hints) {
                    Assignment* out =
                        &found[(rows.values.data() - some.values.data()) / some.dimensions];
                    for (std::size_t i = 0; i < hints.size(); ++i) {
                        out[i] = nearest_.measure(rows.row(i), hints[i].cluster);
                    }
                });
                listener(found, [&] { return some; });
            }
        }
    }

private:
    Matrix rows_of(const EncodedRef& tile) const {
        return {{reinterpret_cast<const float*>(tile.data), tile.bytes / sizeof(float)},
                task_.centring.centroids().dimensions};
    }

    // Cuts the rows into tasks, and hands each task's labels to `take` on the task's thread.
    template <typename Take>
    void for_parts(std::span<const Part> all, const Take& take) {
        Executor& executor = task_.executor;
        const std::size_t row_work = (at_.clusters + 32) * (at_.dimensions + 8);
        const std::size_t fit =
            std::min(kTaskBytes / sizeof(float) / at_.dimensions, kTaskWork / row_work);
        const std::size_t grain = std::max(fit / kTaskRowUnit, std::size_t{1}) * kTaskRowUnit;
        const std::size_t batch =
            executor.width() *
            std::clamp<std::size_t>(kTasksPerThread * kTaskWork / (grain * row_work), 1,
                                    kTasksPerThread);

        std::vector<Part> parts;
        const auto run = [&] {
            executor.checkpoint();
            executor.run(parts.size(), [&](std::size_t i) {
                Nearest::Scratch scratch;
                auto [rows, hints] = parts[i];
                std::vector<Hint> fresh(hints.empty() ? rows.rows() : 0);
                if (hints.empty()) hints = fresh;
                nearest_.label(rows, hints, task_.shift, scratch);
                take(rows, hints);
                executor.credit(hints.size());
            });
            parts.clear();
        };
        for (const auto& [rows, hints] : all) {
            for (std::size_t first = 0; first < rows.rows(); first += grain) {
                const std::size_t count = std::min(grain, rows.rows() - first);
                parts.push_back({rows.slice(first, count),
                                 hints.empty() ? hints : hints.subspan(first, count)});
                if (parts.size() == batch) run();
            }
        }
        run();
    }

    AssignerTask task_;
    Cells at_;
    Nearest nearest_;
    std::optional<reduction::Object<double>> sums_;
};

}  // namespace

std::unique_ptr<Assigner> make_cpu_assigner(const AssignerTask& task) {
    return std::make_unique<CpuAssigner>(task);
}

// With few rows `auto` may share one object, which is smaller than two copies.
std::size_t cpu_assigner_bytes(std::size_t clusters, std::size_t dimensions,
                               reduction::Strategy strategy, unsigned threads) {
    const reduction::Plan plan = plan_for({clusters, dimensions}, strategy, threads, UINT32_MAX);
    return reduction::Object<double>::bytes(plan) +
           (round_up(clusters, Panels::kGroupWidth) + threads * kTaskRowUnit) * (dimensions + 1) *
               sizeof(float) +
           kListedRows * sizeof(Assignment);
}

}  // namespace quarry::kmeans
