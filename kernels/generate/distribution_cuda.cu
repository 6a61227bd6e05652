// Many rows of a distribution on a GPU.
#include "kernels/core/device_cuda.cuh"
#include "kernels/generate/distribution.h"

namespace quarry::generate {
namespace {

constexpr unsigned kThreads = 256;
// Several waves of blocks even out the threads that met more rejections.
constexpr unsigned kBlocksPerProcessor = 32;

template <typename Variant>
__global__ void __launch_bounds__(kThreads)
    draw_rows(const __grid_constant__ Variant given, const random::Source first,
              const std::uint64_t count, std::uint64_t* __restrict__ values) {
    // The lanes of a warp read different entries of a distribution's table, which constant memory
    // would serve one after another.
    __shared__ Variant table;
    constexpr bool tabled = sizeof(Variant) > sizeof(Steps);
    if constexpr (tabled) {
        for (unsigned i = threadIdx.x; i < sizeof(Variant) / 8; i += kThreads) {
            reinterpret_cast<std::uint64_t*>(&table)[i] =
                reinterpret_cast<const std::uint64_t*>(&given)[i];
        }
        __syncthreads();
    }
    const Variant& dist = tabled ? table : given;
    const std::uint64_t stride = std::uint64_t{gridDim.x} * kThreads;
    std::uint64_t i = std::uint64_t{blockIdx.x} * kThreads + threadIdx.x;

    if constexpr (Direct<Variant>) {
        // A thread makes both rows of a Philox block. The first and last may lie outside the range.
        const std::uint64_t skipped = first.row % 2;
        for (; 2 * i < count + skipped; i += stride) {
            const random::Words words =
                random::words({first.seed, first.stream, (first.row + 2 * i) / 2}, 0);
            const std::uint64_t at = 2 * i - skipped;
            const auto even = bits_as<std::uint64_t>(dist.of(words.first));
            const auto odd = bits_as<std::uint64_t>(dist.of(words.second));
            if (at < count) values[at] = even;
            if (at + 1 < count) values[at + 1] = odd;
        }
    } else if constexpr (Rejecting<Variant>) {
        // A lane goes on to its next row while its neighbours try theirs again.
        for (std::uint32_t position = 0; i < count;) {
            const auto attempt =
                dist.attempt(random::words({first.seed, first.stream, first.row + i}, position));
            if (attempt.accepted) values[i] = bits_as<std::uint64_t>(attempt.value);
            i += attempt.accepted ? stride : 0;
            position = attempt.accepted ? 0 : position + 1;
        }
    } else {
        for (; i < count; i += stride) {
            values[i] = draw_row(dist, {first.seed, first.stream, first.row + i});
        }
    }
}

void launch(cuda::CudaDevice& device, const Sampler& sampler, std::uint64_t first_row,
            std::span<std::uint64_t> values) {
    if (values.empty()) return;
    const auto blocks = static_cast<unsigned>(
        std::min<std::size_t>(ceil_div<std::size_t>(values.size(), kThreads),
                              kBlocksPerProcessor * device.properties().multiProcessorCount));
    std::visit(
        [&](const auto& dist) {
            draw_rows<<<blocks, kThreads, 0, device.stream()>>>(dist, sampler.source(first_row),
                                                                values.size(), values.data());
        },
        sampler.variant());
    cuda::check(cudaGetLastError(), "start drawing values");
}

}  // namespace

QUARRY_GPU_EXPORT void quarry_gpu_draw_on_device(Device& given, const Sampler& sampler,
                                                 std::uint64_t first_row,
                                                 std::span<std::uint64_t> values) {
    auto& device = static_cast<cuda::CudaDevice&>(given);
    device.select();
    launch(device, sampler, first_row, values);
    device.wait();
}

QUARRY_GPU_EXPORT void quarry_gpu_peek(Device& device, const std::uint64_t* address,
                                       std::uint64_t& value) {
    static_cast<cuda::CudaDevice&>(device).select();
    cuda::check(cudaMemcpy(&value, address, sizeof value, cudaMemcpyDeviceToHost), "read a value");
}

QUARRY_GPU_EXPORT void quarry_gpu_draw_to_host(Device& given, const Sampler& sampler,
                                               std::uint64_t first_row,
                                               std::span<std::uint64_t> values) {
    auto& device = static_cast<cuda::CudaDevice&>(given);
    device.select();
    cuda::Carver scratch(device.scratch());
    const std::size_t room = scratch.room<std::uint64_t>();
    std::uint64_t* staging = scratch.take<std::uint64_t>(room);
    for (std::size_t at = 0; at < values.size(); at += room) {
        const std::size_t count = std::min(room, values.size() - at);
        launch(device, sampler, first_row + at, {staging, count});
        cuda::check(cudaMemcpyAsync(&values[at], staging, count * sizeof *staging,
                                    cudaMemcpyDeviceToHost, device.stream()),
                    "copy values from the GPU");
    }
    device.wait();
}

}  // namespace quarry::generate
