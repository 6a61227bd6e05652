// The sums of an iteration, from rows that have their tickets.
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "kernels/kmeans/pass.cuh"

namespace quarry::kmeans {
namespace {

constexpr unsigned kScanThreads = 1024;
constexpr unsigned kThreads = 256;
constexpr unsigned kBlocksPerProcessor = 3;

// A warp sums 32 sorted rows in registers, kColumns values a thread at a time, and has the loads of
// kRowsAhead rows under way.
constexpr unsigned kColumns = 4;
constexpr unsigned kRowsAhead = 8;

__global__ __launch_bounds__(kScanThreads) void find_starts(const Sorting sorting,
                                                            std::uint32_t buckets) {
    using Scan = cub::BlockScan<std::uint32_t, kScanThreads>;
    __shared__ typename Scan::TempStorage scan;
    std::uint32_t before = 0;
    for (std::uint32_t first = 0; first < buckets; first += kScanThreads) {
        const std::uint32_t bucket = first + threadIdx.x;
        std::uint32_t start = 0;
        std::uint32_t total = 0;
        Scan(scan).ExclusiveSum(bucket < buckets ? sorting.counts[bucket] : 0, start, total);
        if (bucket < buckets) {
            sorting.counts[bucket] = 0;
            sorting.starts[bucket] = before + start;
        }
        before += total;
        __syncthreads();
    }
    if (threadIdx.x == 0) sorting.starts[buckets] = before;
}

__global__ __launch_bounds__(kBlockRows) void place_rows(const GpuPass pass) {
    const std::uint32_t row = blockIdx.x * kBlockRows + threadIdx.x;
    const Sorting::Ticket ticket = pass.sorting.tickets[row];
    if (ticket.bucket == kNoCluster) return;
    pass.sorting.entries[pass.sorting.starts[ticket.bucket] + ticket.rank] = {
        pass.row_blocks[blockIdx.x].values + std::size_t{threadIdx.x} * pass.dimensions,
        ticket.bucket % pass.clusters, row};
}

// Folds the rows of lanes [begin, end), which are of one cluster. Returns this thread's part of
// their squared distances.
template <typename Target>
__device__ __forceinline__ double fold_run(const GpuPass& pass, const Sorting::Entry& own,
                                           double own_factor, unsigned begin, unsigned end,
                                           const Target& cells) {
    const Cells at{pass.clusters, pass.dimensions};
    const unsigned lane = threadIdx.x % 32;
    const std::uint32_t cluster = __shfl_sync(~0U, own.cluster, begin);
    if (lane == 0) cells.fold(at.size(cluster), end - begin);
    double squares = 0;
    for (std::uint32_t first = 0; first < pass.dimensions; first += 32 * kColumns) {
        const auto load = [&](const float* vector, unsigned column) {
            const std::uint32_t i = first + 32 * column + lane;
            return i < pass.dimensions ? __ldg(vector + i) : 0.0F;
        };
        double centroid[kColumns];
        double sums[kColumns] = {};
#pragma unroll
        for (unsigned c = 0; c < kColumns; ++c) {
            centroid[c] = load(pass.centroids + at.sum(cluster), c) * pass.factors[cluster];
        }
        for (unsigned row = begin; row < end; row += kRowsAhead) {
            float values[kRowsAhead][kColumns];
#pragma unroll
            for (unsigned r = 0; r < kRowsAhead; ++r) {
                const auto address = __shfl_sync(~0U, reinterpret_cast<std::uint64_t>(own.values),
                                                 min(row + r, end - 1));
#pragma unroll
                for (unsigned c = 0; c < kColumns; ++c)
                    values[r][c] = load(reinterpret_cast<const float*>(address), c);
            }
#pragma unroll
            for (unsigned r = 0; r < kRowsAhead; ++r) {
                if (row + r >= end) break;
                const double factor = pass.cosine ? __shfl_sync(~0U, own_factor, row + r) : 1;
#pragma unroll
                for (unsigned c = 0; c < kColumns; ++c) {
                    const double value = values[r][c];
                    const double away = fma(value, factor, -centroid[c]);
                    sums[c] = fma(value, factor, sums[c]);
                    squares = fma(away, away, squares);
                }
            }
        }
#pragma unroll
        for (unsigned c = 0; c < kColumns; ++c) {
            const std::uint32_t i = first + 32 * c + lane;
            if (i < pass.dimensions) cells.fold(at.sum(cluster) + i, sums[c]);
        }
    }
    return squares;
}

__global__ __launch_bounds__(kThreads, kBlocksPerProcessor) void fold(
    const GpuPass pass, const reduction::DeviceObject<double> sums) {
    using Reduce = cub::BlockReduce<double, kThreads>;
    __shared__ typename Reduce::TempStorage reduce;
    extern __shared__ double copy[];
    const std::uint32_t rows = pass.sorting.starts[Sorting::buckets(pass.clusters)];
    const unsigned lane = threadIdx.x % 32;
    sums.with_cells(copy, [&](auto cells) {
        double squares = 0;
        for (std::uint32_t first = blockIdx.x * kThreads + threadIdx.x - lane; first < rows;
             first += gridDim.x * kThreads) {
            const unsigned count = min(32U, rows - first);
            const Sorting::Entry own = pass.sorting.entries[first + min(lane, count - 1)];
            const double factor = pass.cosine ? pass.row_factors[own.row] : 1;
            const std::uint32_t next = __shfl_down_sync(~0U, own.cluster, 1);
            unsigned lasts = __ballot_sync(~0U, lane + 1 == count || next != own.cluster);
            for (unsigned begin = 0; lasts != 0; lasts &= lasts - 1) {
                const unsigned end = __ffs(lasts);
                squares += fold_run(pass, own, factor, begin, end, cells);
                begin = end;
            }
        }
        squares = Reduce(reduce).Sum(squares);
        if (threadIdx.x == 0)
            cells.fold(Cells{pass.clusters, pass.dimensions}.inertia(),
                       pass.cosine ? squares / 2 : squares);
    });
}

unsigned fold_blocks(const cuda::CudaDevice& device) {
    return kBlocksPerProcessor * device.properties().multiProcessorCount;
}

}  // namespace

// Under `auto`, a copy may take what leaves room for the other blocks of its multiprocessor.
reduction::DeviceObject<double> make_sums(double* cells, const Cells& at,
                                          reduction::Strategy strategy, std::uint64_t rows,
                                          const cuda::CudaDevice& device) {
    const std::size_t shared =
        reduction::allow_all_shared_memory(fold) /
        (strategy == reduction::Strategy::automatic ? kBlocksPerProcessor + 1 : 1);
    return {cells,
            {at.count(), strategy, fold_blocks(device), shared, rows / 32 * at.dimensions,
             at.dimensions}};
}

void launch_fold(const GpuPass& pass, const reduction::DeviceObject<double>& sums,
                 const cuda::CudaDevice& device) {
    find_starts<<<1, kScanThreads, 0, device.stream()>>>(pass.sorting,
                                                         Sorting::buckets(pass.clusters));
    place_rows<<<pass.queries / kBlockRows, kBlockRows, 0, device.stream()>>>(pass);
    const unsigned blocks = std::min(fold_blocks(device), ceil_div(pass.queries, kThreads));
    fold<<<blocks, kThreads, sums.shared_bytes(fold), device.stream()>>>(pass, sums);
}

}  // namespace quarry::kmeans
