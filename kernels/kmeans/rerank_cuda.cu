// The second pass: exact distances to a row's candidates. Sixteen threads share a row, one for each
// partial sum of kernels/vector/distance.h, so that a distance has the operator's bits.
#include <cooperative_groups.h>

#include "kernels/kmeans/pass.cuh"

namespace quarry::kmeans {
namespace {

constexpr unsigned kTeam = 16;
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

struct Reranked {
    const float* row;  // null for padding
    double square;     // under cosine, the row's squared length
    Assignment nearest;
};

__device__ __forceinline__ double distance_to(const Team& team, const GpuPass& pass,
                                              const Reranked& reranked, std::uint32_t cluster) {
    const float* centroid = pass.centroids + std::size_t{cluster} * pass.dimensions;
    if (!pass.cosine) {
        return sqrt(sum_over(team, reranked.row, centroid, pass.dimensions,
                             [](double x, double y) { return __dmul_rn(x - y, x - y); }));
    }
    const double cosine = dot(team, reranked.row, centroid, pass.dimensions) /
                          sqrt(reranked.square * dot(team, centroid, centroid, pass.dimensions));
    return 1 - fmin(fmax(cosine, -1.0), 1.0);
}

// The teams of a warp take their candidates in step, whichever quarters those came from.
__device__ __forceinline__ Reranked rerank(const Team& team, const GpuPass& pass,
                                           std::uint32_t query) {
    const RowRange block = pass.row_blocks[query / kBlockRows];
    const unsigned own = team.thread_rank();
    std::uint64_t list = own < Shortlists::kPerRow
                             ? pass.shortlists.words[query * Shortlists::kPerRow + own]
                             : Shortlists::kEmpty;
    Reranked reranked{nullptr, 0, {NAN, kNoCluster}};
    if (query % kBlockRows >= block.rows) return reranked;
    reranked.row = block.values + std::size_t{query % kBlockRows} * pass.dimensions;
    if (pass.cosine) {
        reranked.square = dot(team, reranked.row, reranked.row, pass.dimensions);
        if (reranked.square == 0) return reranked;
    }

    const unsigned bits = pass.shortlists.bits;
    for (std::uint32_t scanned = 0;;) {
        const bool whole = list == Shortlists::kOverflowed;
        const std::uint32_t next =
            Shortlists::cluster(own, whole ? scanned : list & ((1U << bits) - 1));
        const unsigned offering =
            team.ballot(whole ? next < pass.clusters : list != Shortlists::kEmpty);
        if (offering == 0) return reranked;
        const unsigned from = __ffs(offering) - 1;
        if (own == from) {
            ++scanned;
            list >>= bits;
        }
        const std::uint32_t cluster = team.shfl(next, from);
        const double distance = distance_to(team, pass, reranked, cluster);
        Assignment& nearest = reranked.nearest;
        if (!(distance > nearest.distance) &&
            (distance != nearest.distance || cluster < nearest.cluster)) {
            nearest = {distance, cluster};
        }
    }
}

// A thread for each row. Most rows have one candidate; the team then sees to the others together.
__global__ __launch_bounds__(kBlockRows) void give_tickets(const GpuPass pass) {
    const Team team = this_team();
    const std::uint32_t query = blockIdx.x * kBlockRows + threadIdx.x;
    std::uint32_t cluster = kNoCluster;
    unsigned candidates = 0;
#pragma unroll
    for (unsigned quarter = 0; quarter < Shortlists::kPerRow; ++quarter) {
        const std::uint64_t list = pass.shortlists.words[query * Shortlists::kPerRow + quarter];
        if (list == Shortlists::kEmpty) continue;
        candidates += list >> pass.shortlists.bits == Shortlists::kEmpty ? 1 : 2;
        cluster = Shortlists::cluster(quarter, list & ((1U << pass.shortlists.bits) - 1));
    }
    const bool real = threadIdx.x < pass.row_blocks[blockIdx.x].rows;
    for (unsigned open = team.ballot(real && candidates > 1); open != 0; open &= open - 1) {
        const unsigned from = __ffs(open) - 1;
        const Reranked reranked = rerank(team, pass, query - team.thread_rank() + from);
        if (team.thread_rank() == from) cluster = reranked.nearest.cluster;
    }
    Sorting::Ticket ticket{kNoCluster, 0};
    if (real && cluster != kNoCluster) {
        ticket.bucket =
            blockIdx.x % (Sorting::buckets(pass.clusters) / pass.clusters) * pass.clusters +
            cluster;
        ticket.rank = atomicAdd(&pass.sorting.counts[ticket.bucket], 1U);
    }
    pass.sorting.tickets[query] = ticket;
}

__global__ __launch_bounds__(kListThreads) void list(const GpuPass pass, Assignment* out) {
    const std::uint32_t query = (blockIdx.x * kListThreads + threadIdx.x) / kTeam;
    const Reranked reranked = rerank(this_team(), pass, query);
    if (reranked.row != nullptr && threadIdx.x % kTeam == 0) out[query] = reranked.nearest;
}

}  // namespace

void launch_rerank(const GpuPass& pass, cudaStream_t stream) {
    give_tickets<<<pass.queries / kBlockRows, kBlockRows, 0, stream>>>(pass);
}

void launch_list(const GpuPass& pass, Assignment* out, cudaStream_t stream) {
    list<<<pass.queries / (kListThreads / kTeam), kListThreads, 0, stream>>>(pass, out);
}

}  // namespace quarry::kmeans
