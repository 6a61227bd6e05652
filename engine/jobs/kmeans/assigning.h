// Assigners for the engine's jobs.
#pragma once

#include <map>

#include "engine/jobs/job.h"
#include "kernels/kmeans/assigner.h"

namespace quarry::kmeans {

// Makes assigners for GPUs, and keeps the memory that they need beyond the workspace.
class GpuAssigners {
public:
    std::unique_ptr<Assigner> make(const AssignerTask& task, engine::GpuTimeSlice& time_slice,
                                   engine::Resources& resources) {
        engine::Gpu& gpu = time_slice.gpu();
        const GpuAccess access{gpu.device(), time_slice, time_slice.workspace_bytes(),
                               [&](std::size_t bytes) { return memory(gpu, bytes, resources); }};
        auto* factory = gpu.library().function<GpuAssignerFactory>(kGpuAssignerFactory);
        return std::unique_ptr<Assigner>(factory(task, access));
    }

private:
    std::span<std::byte> memory(engine::Gpu& gpu, std::size_t bytes, engine::Resources& resources) {
        const std::lock_guard lock(mutex_);
        std::shared_ptr<engine::DeviceBuffer>& buffer = buffers_[&gpu];
        if (!buffer || buffer->bytes().size() < bytes) buffer = resources.device_buffer(gpu, bytes);
        if (buffer) return buffer->bytes();
        throw Error(sqlstate::out_of_memory,
                    {"the GPU has no room for the centroids",
                     concat("They need ", ceil_div(bytes, kMiB), " MB beside the rows."),
                     "Raise quarry.device_memory, or set quarry.processor to cpu."});
    }

    std::mutex mutex_;
    std::map<engine::Gpu*, std::shared_ptr<engine::DeviceBuffer>> buffers_;
};

// Finds the nearest of fixed centroids, a tile of rows at a time.
class TileAssigner {
public:
    // The centroids must outlive this.
    TileAssigner(Metric metric, Matrix centroids) : metric_(metric), centroids_(centroids) {}

    std::size_t bytes() const { return listing_bytes(centroids_); }

    void assign(Matrix rows, const engine::FillInput& input, const Listener& listener) {
        if (!centring_) centring_.emplace(metric_, centroids_, input.executor);
        const AssignerTask task{*centring_, input.executor};
        const EncodedRef tile{std::as_bytes(rows.values).data(), rows.values.size_bytes()};
        if (input.gpu != nullptr) {
            return gpus_.make(task, *input.gpu, input.executor)->list({&tile, 1}, listener);
        }
        make_cpu_assigner(task)->list({&tile, 1}, listener);
    }

private:
    Metric metric_;
    Matrix centroids_;
    std::optional<CentringTransform> centring_;
    GpuAssigners gpus_;
};

}  // namespace quarry::kmeans
