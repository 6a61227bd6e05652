// What the GPU's kernels of k-means share. Rows go through four steps:
//
//     encode     rounds rows to fp16, in the centred space and in the layout of a search's queries
//     shortlist  the search's tensor-core product; keeps the centroids that the bound lets pass
//     rerank     scores those in float64, if they are several
//     fold       sorts the rows by cluster, and folds each run's sum into the reduction object
#pragma once

#include "kernels/core/reduction_cuda.cuh"
#include "kernels/kmeans/bounds.h"
#include "kernels/kmeans/step.h"
#include "kernels/search/coarse_scan.h"

namespace quarry::kmeans {

namespace fp16 = search::fp16;

// Four threads see a row's scores, each a quarter of the centroids, and each lists its candidates
// in one word: a leading 1, and then a number of `bits` bits for each. 0 means that they did not
// fit, so that the whole quarter must be scored.
struct Shortlists {
    static constexpr unsigned kPerRow = 4;
    static constexpr std::uint64_t kEmpty = 1;
    static constexpr std::uint64_t kOverflowed = 0;

    std::uint64_t* words;  // [row][quarter]
    unsigned bits;

    // The centroid with this number in this quarter, which has two adjacent ones of every eight.
    static QUARRY_PORTABLE std::uint32_t cluster(unsigned quarter, std::uint32_t number) {
        return number / 2 * 8 + 2 * quarter + number % 2;
    }
};

// Adjacent rows on the device: some of a tile, or one block of them.
struct alignas(16) RowRange {
    const float* values;
    std::uint32_t rows;
    std::uint32_t first_block;
};

// The rows of one launch. Each range begins a new block.
struct RowRanges {
    static constexpr std::uint32_t kMax = 96;

    RowRange ranges[kMax];
    std::uint32_t count;
};

// A counting sort by cluster. An atomic for each value of each row would take longer than the
// product.
struct Sorting {
    // Few clusters get several buckets each, so that rows do not queue at their counters.
    static QUARRY_PORTABLE std::uint32_t buckets(std::uint32_t clusters) {
        return round_up(2048U, clusters);
    }

    struct alignas(8) Ticket {
        std::uint32_t bucket;  // its cluster, plus a multiple of k; or kNoCluster
        std::uint32_t rank;
    };
    struct alignas(16) Entry {
        const float* values;
        std::uint32_t cluster;
        std::uint32_t row;
    };

    std::uint32_t* counts;  // [bucket]; zero between two launches
    std::uint32_t* starts;  // [bucket], and then the total
    Ticket* tickets;        // [row]
    Entry* entries;
};

struct GpuPass {
    // As the search's product names them: the rows are its queries, and the centroids its blocks.
    std::byte* query_codes;
    std::uint32_t queries;
    std::uint32_t dimensions;
    search::Blocks blocks;

    RowRange* row_blocks;
    double* row_factors;  // under cosine, 1 over each row's length
    Shortlists shortlists;
    Sorting sorting;

    bool cosine;
    std::uint32_t clusters;
    const float* centroids;
    std::byte* centroid_codes;  // with the biases in place of the norms
    const double* factors;
    const double* squares;
    const float* origin;
    float scale;
    Bound bound;
};

void launch_encode_centroids(const GpuPass& pass, cudaStream_t stream);

enum class Product : std::uint8_t {
    portable,
    hopper,
    fused  // also on Hopper, and needs no query_codes
};
Product choose_product(std::uint32_t dimensions, const cuda::CudaDevice& device);
void launch_shortlist(const GpuPass& pass, const RowRanges& ranges, Product product,
                      const cuda::CudaDevice& device);

// How many blocks of centroids the fused kernel has room for beside its rows. It needs two.
unsigned fused_stages(std::uint32_t dimensions, const cudaDeviceProp& device);
void launch_fused(const GpuPass& pass, const RowRanges& ranges, const cuda::CudaDevice& device);

// Gives each row its ticket.
void launch_rerank(const GpuPass& pass, cudaStream_t stream);

// The reduction object for launch_fold, which is to see about this many rows in one launch.
reduction::DeviceObject<double> make_sums(double* cells, const Cells& at,
                                          reduction::Strategy strategy, std::uint64_t rows,
                                          const cuda::CudaDevice& device);
void launch_fold(const GpuPass& pass, const reduction::DeviceObject<double>& sums,
                 const cuda::CudaDevice& device);
// For one range of rows.
void launch_list(const GpuPass& pass, Assignment* out, cudaStream_t stream);

}  // namespace quarry::kmeans
