// A tile times the planes. Tensor cores would sum in another order, and the link is the limit
// anyway.
#include "kernels/approximate/signature.h"
#include "kernels/core/device_cuda.cuh"

namespace quarry::approximate {
namespace {

using cuda::check;

constexpr unsigned kWarps = 8;
constexpr unsigned kWarpRows = 16;

struct Projection {
    const float* rows;
    std::uint32_t count;
    std::uint32_t dimensions;
    const float* panels;
    std::uint32_t first_panel;
    Word* signatures;
    std::uint32_t words;
};

// A warp takes 16 rows against one panel, and a lane two of its planes.
__global__ __launch_bounds__(kWarps * 32) void project(const Projection p) {
    // The padding keeps a line aligned for wide loads, and spreads the stores over the banks.
    __shared__ alignas(16) float chunks[kWarps][32][kWarpRows + 4];
    auto& chunk = chunks[threadIdx.x / 32];
    const unsigned lane = threadIdx.x % 32;
    const std::uint32_t first = (blockIdx.x * kWarps + threadIdx.x / 32) * kWarpRows;
    if (first >= p.count) return;
    const auto value = [&](unsigned row, std::uint32_t d) {
        const bool inside = first + row < p.count && d < p.dimensions;
        return inside ? p.rows[std::size_t{first + row} * p.dimensions + d] : 0.0F;
    };

    float scales[kWarpRows];
#pragma unroll
    for (unsigned row = 0; row < kWarpRows; ++row) {
        std::uint32_t largest = 0;
        for (std::uint32_t d = lane; d < p.dimensions; d += 32) {
            largest = max(largest, __float_as_uint(fabsf(value(row, d))));
        }
        for (unsigned step = 16; step > 0; step /= 2) {
            largest = max(largest, __shfl_xor_sync(~0U, largest, step));
        }
        scales[row] = scale_for(largest);
    }

    const float* panel = p.panels + std::size_t{blockIdx.y} * Planes::kPanelPlanes * p.dimensions;
    float sums[2][kWarpRows] = {};
    for (std::uint32_t start = 0; start < p.dimensions; start += 32) {
        __syncwarp();
#pragma unroll
        for (unsigned row = 0; row < kWarpRows; ++row) {
            chunk[lane][row] = value(row, start + lane) * scales[row];
        }
        __syncwarp();
        for (std::uint32_t d = 0; d < min(32U, p.dimensions - start); ++d) {
            const float* line = panel + (start + d) * Planes::kPanelPlanes + lane;
            const float low = line[0];
            const float high = line[32];
#pragma unroll
            for (unsigned row = 0; row < kWarpRows; ++row) {
                sums[0][row] = __fmaf_rn(low, chunk[d][row], sums[0][row]);
                sums[1][row] = __fmaf_rn(high, chunk[d][row], sums[1][row]);
            }
        }
    }

    Word own = 0;
#pragma unroll
    for (unsigned i = 0; i < 2 * kWarpRows; ++i) {
        const Word word = __ballot_sync(~0U, sums[i % 2][i / 2] > 0);
        if (lane == i) own = word;
    }
    const std::uint32_t at = 2 * (p.first_panel + blockIdx.y) + lane % 2;
    if (first + lane / 2 < p.count && at < p.words)
        p.signatures[(first + lane / 2) * p.words + at] = own;
}

}  // namespace

QUARRY_GPU_EXPORT void quarry_gpu_sign(Device& any, const Planes& planes, Matrix rows,
                                       Word* signatures) {
    auto& device = static_cast<cuda::CudaDevice&>(any);
    device.select();
    cuda::Carver scratch(device.scratch());
    const std::size_t words = rows.rows() * planes.words();
    Word* found = scratch.take<Word>(words);
    const auto room = static_cast<std::uint32_t>(
        std::clamp<std::size_t>(scratch.room<float>() / planes.panel_values(), 1, planes.panels()));
    float* panels = scratch.take<float>(room * planes.panel_values());

    const EncodedRef tile{reinterpret_cast<const std::byte*>(rows.values.data()),
                          rows.values.size_bytes()};
    const std::unique_ptr<Feed> feed = device.feed({&tile, 1}, tile.bytes);
    Projection projection{reinterpret_cast<const float*>(feed->next().front()),
                          static_cast<std::uint32_t>(rows.rows()),
                          rows.dimensions,
                          panels,
                          0,
                          found,
                          planes.words()};
    for (std::uint32_t first = 0; first < planes.panels(); first += room) {
        const std::uint32_t count = std::min(room, planes.panels() - first);
        device.copy_in(panels, std::span(planes.panel(first), count * planes.panel_values()));
        projection.first_panel = first;
        const dim3 grid(ceil_div(projection.count, kWarps * kWarpRows), count);
        project<<<grid, kWarps * 32, 0, device.stream()>>>(projection);
    }
    check(cudaMemcpyAsync(signatures, found, words * sizeof(Word), cudaMemcpyDeviceToHost,
                          device.stream()),
          "copy signatures from the GPU");
    device.wait();
}

}  // namespace quarry::approximate
