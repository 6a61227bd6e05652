// A batch of queries against the fp16 copy. The product is tested against the limits while still in
// registers, and is never written.
#include "kernels/search/pass.cuh"
#include "kernels/search/product_hopper.cuh"

namespace quarry::search {
namespace {

// Each of a thread block's four warps takes 64 queries by 64 rows.
__global__ __launch_bounds__(product::kThreads, 2) void scan_product(const GpuPass pass) {
    constexpr unsigned kWarpSide = 64;

    // Neighbouring thread blocks read the same rows, so all but one find them in L2.
    const std::uint32_t query_blocks = ceil_div(pass.queries, kBlockRows);
    const std::uint32_t query_block = blockIdx.x % query_blocks;
    const RowBlock rows(pass, pass.blocks.first + blockIdx.x / query_blocks);
    const std::uint32_t steps = fp16::steps(pass.dimensions);
    const product::Corner corner{threadIdx.x / 64 * kWarpSide, threadIdx.x / 32 % 2 * kWarpSide};
    float sums[4][32] = {};
    const float* norms = product::multiply_blocks(
        sums, corner, pass.query_codes + query_block * fp16::block_bytes(steps), rows.codes, steps);

    bool keeping = pass.collect;
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
        Fragment(pass, query_block * kBlockRows + corner.query + 16 * i)
            .scan(pass, sums[i], norms, rows.tile, rows.first_row + corner.row, keeping);
    }
}

}  // namespace

struct CandidateFilter {
    using Pass = GpuPass;
    using Block = RowBlock;

    Fragment fragment;
    bool keeping;

    __device__ CandidateFilter(const Pass& pass, std::uint32_t first_query)
        : fragment(pass, first_query), keeping(pass.collect) {}

    __device__ __forceinline__ void scan(const Pass& pass, float (&sums)[64], const float* norms,
                                         const Block& rows) {
        fragment.scan(pass, sums, norms, rows.tile, rows.first_row, keeping);
    }
    __device__ void finish(const Pass& /*pass*/) const {}
};

namespace {

// Thread blocks run in waves of one per multiprocessor, and each spends about two row blocks' time
// on loading its queries. This picks the cut that ends soonest.
std::uint32_t best_ranges(std::uint32_t blocks, std::uint32_t query_sets,
                          std::uint32_t processors) {
    std::uint32_t best = 1;
    std::uint64_t least = UINT64_MAX;
    for (std::uint32_t ranges = 1; ranges <= std::min(blocks, processors); ++ranges) {
        const std::uint64_t time = std::uint64_t{ceil_div(ranges * query_sets, processors)} *
                                   (ceil_div(blocks, ranges) + 2);
        if (time < least) {
            least = time;
            best = ranges;
        }
    }
    return best;
}

}  // namespace

void launch_product(const GpuPass& pass, cudaStream_t stream) {
    scan_product<<<ceil_div(pass.queries, kBlockRows) * pass.blocks.count, product::kThreads, 0,
                   stream>>>(pass);
}

bool has_hopper_product() { return hopper::available<CandidateFilter>(); }

void launch_hopper_product(const GpuPass& pass, const cudaDeviceProp& device, cudaStream_t stream) {
    const std::uint32_t query_sets = ceil_div(pass.queries, hopper::kQueries);
    hopper::launch<CandidateFilter>(
        pass, best_ranges(pass.blocks.count, query_sets, device.multiProcessorCount), device,
        stream);
}

}  // namespace quarry::search
