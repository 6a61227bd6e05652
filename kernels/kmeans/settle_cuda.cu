// The second pass: exact distances to a row's candidates. Sixteen threads share a row, one for each
// partial sum of kernels/vector/distance.h, so that a distance has the operator's bits.
#include <cooperative_groups.h>

#include "kernels/kmeans/pass.cuh"

namespace quarry::kmeans {
namespace {

constexpr unsigned kTeam = 16;
constexpr unsigned kFoldThreads = 512;
constexpr unsigned kListThreads = 256;

using Team = cooperative_groups::thread_block_tile<kTeam>;

__device__ __forceinline__ Team this_team() {
    return cooperative_groups::tiled_partition<kTeam>(cooperative_groups::this_thread_block());
}

// term(x, y) over two vectors. Every thread gets the sum.
template <typename Term>
__device__ __forceinline__ double sum_over(const Team& team, const float* a, const float* b,
                                           std::uint32_t dimensions, const Term& term) {
    double sum = 0;
#pragma unroll 8
    for (std::uint32_t i = team.thread_rank(); i < dimensions; i += kTeam) {
        sum = __dadd_rn(sum, term(double{__ldg(a + i)}, double{__ldg(b + i)}));
    }
    for (unsigned half = kTeam / 2; half > 0; half /= 2) sum += team.shfl_xor(sum, half);
    return sum;
}

__device__ __forceinline__ double dot(const Team& team, const float* a, const float* b,
                                      std::uint32_t dimensions) {
    return sum_over(team, a, b, dimensions, [](double x, double y) { return x * y; });
}

struct Settled {
    const float* row;  // null for padding
    double square;     // under cosine, the row's squared length
    Assignment nearest;
};

__device__ __forceinline__ double distance_to(const Team& team, const GpuPass& pass,
                                              const Settled& settled, std::uint32_t cluster) {
    const float* centroid = pass.centroids + std::size_t{cluster} * pass.dimensions;
    if (!pass.cosine) {
        return sqrt(sum_over(team, settled.row, centroid, pass.dimensions,
                             [](double x, double y) { return __dmul_rn(x - y, x - y); }));
    }
    const double cosine = dot(team, settled.row, centroid, pass.dimensions) /
                          sqrt(settled.square * dot(team, centroid, centroid, pass.dimensions));
    return 1 - fmin(fmax(cosine, -1.0), 1.0);
}

// The teams of a warp take their candidates in step, whichever quarters those came from.
__device__ __forceinline__ Settled settle(const Team& team, const GpuPass& pass,
                                          std::uint32_t query) {
    const RowRange block = pass.row_blocks[query / kBlockRows];
    const unsigned own = team.thread_rank();
    std::uint64_t list = own < Shortlists::kPerRow
                             ? pass.shortlists.words[query * Shortlists::kPerRow + own]
                             : Shortlists::kEmpty;
    Settled settled{nullptr, 0, {NAN, kNoCluster}};
    if (query % kBlockRows >= block.rows) return settled;
    settled.row = block.values + std::size_t{query % kBlockRows} * pass.dimensions;
    if (pass.cosine) {
        settled.square = dot(team, settled.row, settled.row, pass.dimensions);
        if (settled.square == 0) return settled;
    }

    const unsigned bits = pass.shortlists.bits;
    for (std::uint32_t scanned = 0;;) {
        const bool whole = list == Shortlists::kOverflowed;
        const std::uint32_t next =
            Shortlists::cluster(own, whole ? scanned : list & ((1U << bits) - 1));
        const unsigned offering =
            team.ballot(whole ? next < pass.clusters : list != Shortlists::kEmpty);
        if (offering == 0) return settled;
        const unsigned from = __ffs(offering) - 1;
        if (own == from) {
            ++scanned;
            list >>= bits;
        }
        const std::uint32_t cluster = team.shfl(next, from);
        const double distance = distance_to(team, pass, settled, cluster);
        Assignment& nearest = settled.nearest;
        if (!(distance > nearest.distance) &&
            (distance != nearest.distance || cluster < nearest.cluster)) {
            nearest = {distance, cluster};
        }
    }
}

__global__ __launch_bounds__(kFoldThreads,
                             3) void fold(const GpuPass pass,
                                          const reduction::DeviceObject<double> sums) {
    extern __shared__ double copy[];
    const Team team = this_team();
    const Cells at{pass.clusters, pass.dimensions};
    sums.with_cells(copy, [&](auto cells) {
        double inertia = 0;
        for (std::uint32_t query = (blockIdx.x * kFoldThreads + threadIdx.x) / kTeam;
             query < pass.queries; query += gridDim.x * (kFoldThreads / kTeam)) {
            const Settled settled = settle(team, pass, query);
            const auto [distance, cluster] = settled.nearest;
            if (cluster == kNoCluster) continue;
            const double factor = pass.cosine ? rsqrt(settled.square) : 1;
#pragma unroll 8
            for (std::uint32_t i = team.thread_rank(); i < pass.dimensions; i += kTeam) {
                cells.fold(at.sum(cluster) + i, __ldg(settled.row + i) * factor);
            }
            if (team.thread_rank() == 0) cells.fold(at.size(cluster), 1);
            inertia += pass.cosine ? distance : distance * distance;
        }

        // All teams have the one cell of the inertia to add to, so a block adds up first.
        __shared__ double parts[kFoldThreads / kTeam];
        parts[threadIdx.x / kTeam] = inertia;
        __syncthreads();
        if (threadIdx.x > 0) return;
        for (unsigned i = 1; i < kFoldThreads / kTeam; ++i) inertia += parts[i];
        cells.fold(at.inertia(), inertia);
    });
}

__global__ __launch_bounds__(kListThreads) void list(const GpuPass pass, Assignment* out) {
    const std::uint32_t query = (blockIdx.x * kListThreads + threadIdx.x) / kTeam;
    const Settled settled = settle(this_team(), pass, query);
    if (settled.row != nullptr && threadIdx.x % kTeam == 0) out[query] = settled.nearest;
}

unsigned fold_blocks(const cuda::CudaDevice& device) {
    return 3 * device.properties().multiProcessorCount;
}

}  // namespace

// A copy may take what leaves room for the other blocks of its multiprocessor.
reduction::DeviceObject<double> make_sums(double* cells, const Cells& at,
                                          reduction::Strategy strategy, std::uint64_t rows,
                                          const cuda::CudaDevice& device) {
    const std::size_t shared = reduction::allow_all_shared_memory(fold);
    return {cells,
            {at.count(), strategy, fold_blocks(device),
             strategy == reduction::Strategy::automatic ? shared / 3 : shared, rows * at.dimensions,
             at.dimensions}};
}

void launch_fold(const GpuPass& pass, const reduction::DeviceObject<double>& sums,
                 const cuda::CudaDevice& device) {
    const unsigned blocks = std::min(fold_blocks(device), pass.queries / (kFoldThreads / kTeam));
    fold<<<blocks, kFoldThreads, sums.shared_bytes(fold), device.stream()>>>(pass, sums);
}

void launch_list(const GpuPass& pass, Assignment* out, cudaStream_t stream) {
    list<<<pass.queries / (kListThreads / kTeam), kListThreads, 0, stream>>>(pass, out);
}

}  // namespace quarry::kmeans
