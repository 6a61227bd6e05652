// What the GPU's kernels of k-means share. Rows go through three of them:
//
//     encode     rounds rows to fp16, in the frame and in the layout of a search's queries
//     shortlist  the search's tensor-core product; keeps the centroids that the bound lets pass
//     settle     scores those in float64, and folds the row into the nearest one's cells
#pragma once

#include "kernels/core/reduction_cuda.cuh"
#include "kernels/kmeans/bounds.h"
#include "kernels/kmeans/step.h"
#include "kernels/search/sieve.h"

namespace quarry::kmeans {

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
    static constexpr std::uint32_t kMost = 96;

    RowRange ranges[kMost];
    std::uint32_t count;
};

struct GpuPass {
    // As the search's product names them: the rows are its queries, and the centroids its blocks.
    std::byte* query_codes;
    std::uint32_t queries;
    std::uint32_t dimensions;
    search::Blocks blocks;

    RowRange* row_blocks;
    Shortlists shortlists;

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
void launch_encode(const GpuPass& pass, const RowRanges& ranges, cudaStream_t stream);

// Whether the current device runs the code that was compiled for sm_90a.
bool has_hopper_shortlist();
void launch_shortlist(const GpuPass& pass, bool hopper, const cuda::CudaDevice& device);

// The reduction object for launch_fold, which is to see about this many rows in one launch.
reduction::DeviceObject<double> make_sums(double* cells, const Cells& at,
                                          reduction::Strategy strategy, std::uint64_t rows,
                                          const cuda::CudaDevice& device);
void launch_fold(const GpuPass& pass, const reduction::DeviceObject<double>& sums,
                 const cuda::CudaDevice& device);
// For one range of rows.
void launch_list(const GpuPass& pass, Assignment* out, cudaStream_t stream);

}  // namespace quarry::kmeans
