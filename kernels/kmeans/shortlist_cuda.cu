// The first pass: rounding to fp16, and the product that leaves each row a few candidates.
#include "kernels/kmeans/encode.cuh"
#include "kernels/kmeans/shortlister.cuh"
#include "kernels/search/product_hopper.cuh"

namespace quarry::kmeans {
namespace {

namespace hopper = search::hopper;

// Each of a thread block's four warps takes 32 rows by all 128 centroids of a block.
__global__ __launch_bounds__(search::product::kThreads, 2) void shortlist(const GpuPass pass) {
    const std::uint32_t steps = fp16::steps(pass.dimensions);
    const search::product::Corner corner{threadIdx.x / 32 * 32, 0};
    const std::uint32_t first_row = blockIdx.x * kBlockRows + corner.query;
    Shortlister parts[2] = {{pass, first_row}, {pass, first_row + 16}};
    for (std::uint32_t number = 0; number < pass.blocks.count; ++number) {
        const Shortlister::Block block(pass, number);
        float sums[2][64] = {};
        const float* biases = search::product::multiply_blocks(
            sums, corner, pass.query_codes + blockIdx.x * fp16::block_bytes(steps), block.codes,
            steps);
        parts[0].scan(pass, sums[0], biases, block);
        parts[1].scan(pass, sums[1], biases, block);
        __syncthreads();
    }
    parts[0].finish(pass);
    parts[1].finish(pass);
}

__global__ __launch_bounds__(4 * kBlockRows) void encode(const GpuPass pass,
                                                         const __grid_constant__ RowRanges all) {
    const std::uint32_t steps = fp16::steps(pass.dimensions);
    const std::uint32_t row = threadIdx.x / 4;
    std::byte* codes = pass.query_codes + blockIdx.x * fp16::block_bytes(steps);
    float square[1];
    encode_rows(pass, block_of(pass, all, blockIdx.x), row, codes, square);
    if (threadIdx.x % 4 == 0)
        reinterpret_cast<float*>(codes + fp16::norms_at(steps))[row] = square[0];
}

// A thread for each octet of each centroid.
__global__ __launch_bounds__(kBlockRows) void encode_centroids(const GpuPass pass) {
    const std::uint32_t steps = fp16::steps(pass.dimensions);
    const std::uint32_t cluster = blockIdx.x * kBlockRows + threadIdx.x;
    const bool real = cluster < pass.clusters;
    std::byte* codes = pass.centroid_codes + blockIdx.x * fp16::block_bytes(steps);
    auto* octet =
        reinterpret_cast<__half*>(codes + blockIdx.y * fp16::kOctetBytes) + 8 * threadIdx.x;
    for (std::uint32_t i = 8 * blockIdx.y; i < 8 * blockIdx.y + 8; ++i) {
        double offset = 0;
        if (real && i < pass.dimensions) {
            offset =
                pass.centroids[std::size_t{cluster} * pass.dimensions + i] * pass.factors[cluster] -
                pass.origin[i];
        }
        octet[i % 8] = __double2half(offset * pass.scale);
    }
    if (blockIdx.y > 0) return;
    reinterpret_cast<float*>(codes + fp16::norms_at(steps))[threadIdx.x] =
        real ? pass.bound.bias(pass.squares[cluster]) : INFINITY;
}

}  // namespace

void launch_encode_centroids(const GpuPass& pass, cudaStream_t stream) {
    const dim3 grid(pass.blocks.count, 2 * fp16::steps(pass.dimensions));
    encode_centroids<<<grid, kBlockRows, 0, stream>>>(pass);
}

Product choose_product(std::uint32_t dimensions, const cuda::CudaDevice& device) {
    if (!hopper::available<Shortlister>()) return Product::portable;
    return fused_stages(dimensions, device.properties()) >= 2 ? Product::fused : Product::hopper;
}

void launch_shortlist(const GpuPass& pass, const RowRanges& ranges, Product product,
                      const cuda::CudaDevice& device) {
    const cudaDeviceProp& properties = device.properties();
    const std::uint32_t blocks = pass.queries / kBlockRows;
    if (product == Product::fused) return launch_fused(pass, ranges, device);
    encode<<<blocks, 4 * kBlockRows, 0, device.stream()>>>(pass, ranges);
    if (product == Product::hopper)
        return hopper::launch<Shortlister>(pass, 1, properties, device.stream());
    shortlist<<<blocks, search::product::kThreads, 0, device.stream()>>>(pass);
}

}  // namespace quarry::kmeans
