// The inner pass of k-means: the part that differs between processors. An assigner serves one set
// of centroids, and reads tiles of plain float32 rows.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "kernels/core/device.h"
#include "kernels/core/time_slice.h"
#include "kernels/kmeans/centring.h"
#include "kernels/kmeans/step.h"

namespace quarry::kmeans {

// The cells of an iteration (step.h), which assigners on several threads add to.
struct Totals {
    BigVector<double> cells;
    std::mutex mutex;

    void add(std::size_t first, std::span<const double> more) {
        const std::lock_guard lock(mutex);
        for (std::size_t i = 0; i < more.size(); ++i) cells[first + i] += more[i];
    }
};

// Takes the assignments of some adjacent rows, in the order of the tiles. The rows themselves may
// have to be fetched from a device, and last until it returns.
using Listener =
    std::function<void(std::span<const Assignment>, const std::function<Matrix()>& rows)>;

struct Tiles {
    std::span<const EncodedRef> rows;
    // For the first tiles, if for any: none, or one for each row. They must be those of the pass
    // before.
    std::span<const std::span<Hint>> hints = {};
};

class Assigner {
public:
    Assigner() = default;
    Assigner(const Assigner&) = delete;
    Assigner& operator=(const Assigner&) = delete;
    virtual ~Assigner() = default;

    // Folds the rows into a reduction object. Some or all of it reaches the totals only at flush().
    virtual void sum(const Tiles& tiles, Totals& totals) = 0;
    virtual void flush(Totals& /*totals*/) {}

    virtual void list(std::span<const EncodedRef> tiles, const Listener& listener) = 0;
};

// The transform and the executor must outlive an assigner. It credits the executor with each row.
struct AssignerTask {
    const CentringTransform& centring;
    Executor& executor;
    reduction::Strategy strategy = reduction::Strategy::automatic;
    std::uint64_t rows = UINT32_MAX;  // about how many it will see
    CentroidShift shift = {};
};

std::unique_ptr<Assigner> make_cpu_assigner(const AssignerTask& task);

// What that allocates, at most.
std::size_t cpu_assigner_bytes(std::size_t clusters, std::size_t dimensions,
                               reduction::Strategy strategy, unsigned threads);

// For list() alone: the centroids as they came and side by side, and a few numbers for each.
inline std::size_t listing_bytes(const Matrix& centroids) {
    return (2 * centroids.rows() + 16) * (centroids.dimensions + 3) * sizeof(float) + kMiB;
}

struct GpuAccess {
    Device& device;
    TimeSlice& time_slice;
    std::size_t workspace_bytes;
    // For centroids that outgrow the workspace. The memory must last as long as the assigner.
    std::function<std::span<std::byte>(std::size_t bytes)> more_memory;
};

// Exported by the CUDA module.
using GpuAssignerFactory = Assigner*(const AssignerTask&, const GpuAccess&);
inline constexpr const char* kGpuAssignerFactory = "quarry_gpu_assigner";

}  // namespace quarry::kmeans
