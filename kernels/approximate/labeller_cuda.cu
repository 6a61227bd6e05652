// Rows' nearest centroids as Labeller finds them, and their keys for the trial queries.
#include "kernels/approximate/codes.cuh"
#include "kernels/approximate/device_labeller.h"
#include "kernels/core/device_cuda.cuh"

namespace quarry::approximate {
namespace {

constexpr unsigned kWarps = 4;
constexpr unsigned kWarpTeams = 32 / kTeamLanes;
constexpr unsigned kNear = std::tuple_size_v<NearLists>;

__device__ std::uint64_t warp_min(std::uint64_t value) {
    for (unsigned lanes = 16; lanes > 0; lanes /= 2)
        value = std::min(value, __shfl_xor_sync(~0U, value, lanes));
    return value;
}

// A warp takes a row, and lane i holds its i-th nearest list so far. Shared memory has each warp's
// keys of the groups.
__global__ __launch_bounds__(kWarps *
                             32) void find_lists(const __grid_constant__ LabelBatch batch) {
    extern __shared__ float all_keys[];
    const ModelView& model = batch.model;
    const unsigned lane = threadIdx.x % 32;
    const unsigned team = lane / kTeamLanes;
    const std::uint32_t row = blockIdx.x * kWarps + threadIdx.x / 32;
    if (row >= batch.rows.size) return;
    const std::byte* code = code_at(batch.rows, row);
    const DevicePoint<int> point{words_of(code), ceil_div(batch.rows.dimensions, 4U),
                                 unit_of(code)};
    if (!std::isfinite(point.unit)) return;

    float* const keys = all_keys + threadIdx.x / 32 * model.groups.size;
    for (std::uint32_t first = 0; first < model.groups.size; first += kWarpTeams) {
        const float key = point.key(model.groups, first + team, model.groups.size, 0.5F);
        if (first + team < model.groups.size && lane % kTeamLanes == 0) keys[first + team] = key;
    }
    __syncwarp();

    NearList own;
    std::uint64_t opened = 0;
    for (std::uint32_t count = 0; count < model.open_groups; ++count) {
        std::uint64_t next = UINT64_MAX;
        for (std::uint32_t group = lane; group < model.groups.size; group += 32) {
            if (const std::uint64_t rank = numbered(keys[group], group); rank > opened)
                next = std::min(next, rank);
        }
        opened = warp_min(next);
        const auto group = static_cast<std::uint32_t>(opened);
        const std::uint32_t end = model.group_ends[group];
        for (std::uint32_t first = group == 0 ? 0 : model.group_ends[group - 1]; first < end;
             first += kWarpTeams) {
            const float key = point.key(model.centroids, first + team, end, 0.5F);
            if (!__any_sync(~0U, key < __shfl_sync(~0U, own.key, kNear - 1))) continue;
            for (unsigned i = 0; i < kWarpTeams; ++i) {
                const NearList added{__shfl_sync(~0U, key, i * kTeamLanes), first + i + 1};
                const NearList before{__shfl_up_sync(~0U, own.key, 1),
                                      __shfl_up_sync(~0U, own.list, 1)};
                if (added.key < own.key) own = lane > 0 && added.key < before.key ? before : added;
            }
        }
    }
    if (lane < kNear) batch.near[row][lane] = own;
}

// A thread takes one point and eight rows, and writes their byte of marks.
__global__ __launch_bounds__(kWarps * 32) void screen(const __grid_constant__ LabelBatch batch) {
    const std::uint32_t point = blockIdx.y * blockDim.x + threadIdx.x;
    if (point >= batch.screen_count) return;
    const std::size_t first = blockIdx.x * 8;
    const std::byte* codes[8];
#pragma unroll
    for (unsigned i = 0; i < 8; ++i)
        codes[i] = code_at(batch.rows, std::min(first + i, batch.rows.size - 1));
    int products[8] = {};
    int squares[8] = {};
    const int2* words = reinterpret_cast<const int2*>(batch.points) + point;
    for (std::uint32_t at = 0; 4 * at < batch.rows.dimensions; ++at, words += batch.screen_count) {
        const int2 own = __ldg(words);
#pragma unroll
        for (unsigned i = 0; i < 8; ++i) {
            const int word = __ldg(words_of(codes[i]) + at);
            products[i] = add_product(own, word, products[i]);
            squares[i] = add_product(word, word, squares[i]);
        }
    }
    const LabelBatch::Screen own = batch.screens[point];
    unsigned marks = 0;
#pragma unroll
    for (unsigned i = 0; i < 8; ++i) {
        const CodeProduct row = scale_product(products[i], squares[i], own.unit, unit_of(codes[i]));
        if (first + i < batch.rows.size && batch.curvature * row.square - row.product < own.limit)
            marks |= 1U << i;
    }
    batch.marks[point * gridDim.x + blockIdx.x] = static_cast<std::uint8_t>(marks);
}

}  // namespace

QUARRY_GPU_EXPORT void quarry_gpu_label(Device& any, const LabelBatch& batch) {
    auto& device = static_cast<cuda::CudaDevice&>(any);
    device.select();
    const auto rows = static_cast<unsigned>(batch.rows.size);
    const std::size_t bytes = kWarps * batch.model.groups.size * sizeof(float);
    find_lists<<<ceil_div(rows, kWarps), kWarps * 32, bytes, device.stream()>>>(batch);
    if (batch.screen_count > 0) {
        const dim3 grid(round_up(rows, 64U) / 8, ceil_div(batch.screen_count, kWarps * 32));
        screen<<<grid, kWarps * 32, 0, device.stream()>>>(batch);
    }
    device.wait();
}

}  // namespace quarry::approximate
