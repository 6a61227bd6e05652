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

// Each tile meets its own few queries, so the pass waits on memory and no block of queries is worth
// sharing. A warp takes 64 rows, and loads its fragments straight into registers. The order of the
// dimensions does not matter as long as both sides agree, so a thread takes a whole octet of every
// four, which serves two steps.
class GatheredProduct {
public:
    static constexpr unsigned kRows = 64;

    __device__ GatheredProduct(const GpuPass& pass, const Run& run, std::uint32_t first_row)
        : run_(run), first_row_(first_row), steps_(fp16::steps(pass.dimensions)) {}

    // `Parts` times 16 members of the probing queries.
    template <unsigned Parts>
    __device__ __forceinline__ void scan(const GpuPass& pass, std::uint32_t first_member,
                                         bool& keeping) const {
        const unsigned line = threadIdx.x % 32 / 4;
        std::uint32_t numbers[2 * Parts];
        const std::byte* queries[2 * Parts];
#pragma unroll
        for (unsigned i = 0; i < 2 * Parts; ++i) {
            const std::uint32_t member = first_member + 8 * i + line;
            numbers[i] = member < run_.probing.count ? pass.members[run_.probing.first + member]
                                                     : pass.queries;
            queries[i] = start_of(pass.query_codes, min(numbers[i], pass.queries - 1));
        }
        const std::byte* rows = start_of(run_.codes, first_row_ + line);

        float sums[Parts][kRows / 2] = {};
        for (std::uint32_t first = 0; first < 2 * steps_; first += 4) {
            const std::uint32_t octet = first + threadIdx.x % 4;
            const auto load = [&](const std::byte* start) {
                const auto* at = reinterpret_cast<const uint4*>(start + octet * fp16::kOctetBytes);
                return octet < 2 * steps_ ? __ldg(at) : uint4{};
            };
            uint4 a[2 * Parts];
            uint4 b[kRows / 8];
#pragma unroll
            for (unsigned j = 0; j < kRows / 8; ++j) b[j] = load(rows + j * 8 * 16);
#pragma unroll
            for (unsigned i = 0; i < 2 * Parts; ++i) a[i] = load(queries[i]);
#pragma unroll
            for (unsigned i = 0; i < Parts; ++i) {
                const uint4 top = a[2 * i];
                const uint4 bottom = a[2 * i + 1];
                const std::uint32_t early[4] = {top.x, bottom.x, top.y, bottom.y};
                const std::uint32_t late[4] = {top.z, bottom.z, top.w, bottom.w};
#pragma unroll
                for (unsigned j = 0; j < kRows / 8; ++j) {
                    product::multiply(&sums[i][4 * j], early, b[j].x, b[j].y);
                    product::multiply(&sums[i][4 * j], late, b[j].z, b[j].w);
                }
            }
        }
        const std::byte* block = run_.codes + first_row_ / kBlockRows * fp16::block_bytes(steps_);
        const float* norms = reinterpret_cast<const float*>(block + fp16::norms_at(steps_)) +
                             first_row_ % kBlockRows;
#pragma unroll
        for (unsigned i = 0; i < Parts; ++i) {
            Fragment(pass, {numbers[2 * i], numbers[2 * i + 1]})
                .scan(pass, sums[i], norms, run_.tile, first_row_, keeping);
        }
    }

private:
    // A row's first octet.
    __device__ const std::byte* start_of(const std::byte* codes, std::uint32_t row) const {
        return codes + row / kBlockRows * fp16::block_bytes(steps_) + row % kBlockRows * 16;
    }

    Run run_;
    std::uint32_t first_row_;
    std::uint32_t steps_;
};

__global__ __launch_bounds__(2 * 32) void scan_grouped(const GpuPass pass) {
    const std::uint32_t block = pass.blocks.first + blockIdx.x;
    const Run run = run_of(pass.runs, pass.run_count, block);
    const std::uint32_t first_row = (block - run.first_block + run.skipped_blocks) * kBlockRows +
                                    threadIdx.x / 32 * GatheredProduct::kRows;
    if (first_row >= run.rows) return;
    const GatheredProduct rows(pass, run, first_row);
    bool keeping = pass.collect;
    std::uint32_t member = 0;
    for (; member + 16 < run.probing.count; member += 32) {
        rows.scan<2>(pass, member, keeping);
        __syncwarp();
    }
    if (member < run.probing.count) rows.scan<1>(pass, member, keeping);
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

void launch_grouped(const GpuPass& pass, cudaStream_t stream) {
    scan_grouped<<<pass.blocks.count, 2 * 32, 0, stream>>>(pass);
}

bool has_hopper_product() { return hopper::available<CandidateFilter>(); }

void launch_hopper_product(const GpuPass& pass, const cudaDeviceProp& device, cudaStream_t stream) {
    const std::uint32_t query_sets = ceil_div(pass.queries, hopper::kQueries);
    hopper::launch<CandidateFilter>(
        pass, best_ranges(pass.blocks.count, query_sets, device.multiProcessorCount), device,
        stream);
}

}  // namespace quarry::search
