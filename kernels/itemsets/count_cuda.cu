#include <vector>

#include "kernels/core/reduction_cuda.cuh"
#include "kernels/itemsets/counting.h"

namespace quarry::itemsets {
namespace {

using cuda::check;
using Counts = reduction::DeviceObject<std::uint32_t>;

constexpr unsigned kThreads = 1024;
constexpr unsigned kWholeWarp = 0xffffffff;

// The threads that share a basket. One alone would leave its warp waiting for the longest of 32.
constexpr unsigned kBasketLanes = 4;

// The threads that share a group of bitmaps. With 16 bytes each, they read every bank once.
constexpr unsigned kTeam = 8;
constexpr unsigned kStripBytes = kTeam * sizeof(uint4);

// It travels among a kernel's arguments, where it need not queue behind streamed tiles.
struct Tiles {
    static constexpr unsigned kMax = 400;

    unsigned count;
    const std::byte* addresses[kMax];
};

// The blocks take runs of `length` baskets in rotation. Calls visit(tile, first) for this block's.
template <typename Visit>
__device__ __forceinline__ void for_each_run(const Tiles& tiles, unsigned length,
                                             const Visit& visit) {
    unsigned run = blockIdx.x;
    for (unsigned i = 0; i < tiles.count; ++i) {
        const Baskets<Rank> tile(tiles.addresses[i]);
        const unsigned runs = ceil_div(tile.size(), length);
        for (; run < runs; run += gridDim.x) visit(tile, run * length);
        run -= runs;
    }
}

template <Method How>
__global__ __launch_bounds__(kThreads) void count_lists(const __grid_constant__ Tiles tiles,
                                                        const SliceView slice,
                                                        const Counts counts) {
    extern __shared__ uint4 shared[];
    counts.with_cells(reinterpret_cast<std::uint32_t*>(shared), [&](auto cells) {
        const auto found = [&](std::uint32_t cell) { cells.fold(cell, 1); };
        for_each_run(tiles, kThreads / kBasketLanes,
                     [&](const Baskets<Rank>& tile, unsigned first) {
                         const unsigned basket = first + threadIdx.x / kBasketLanes;
                         if (basket >= tile.size()) return;
                         const Share share{tile.begin(basket) + threadIdx.x % kBasketLanes,
                                           tile.end(basket), kBasketLanes};
                         if constexpr (How == Method::pairs) {
                             find_pairs(slice, share, found);
                         } else {
                             walk_trie(slice, share, found);
                         }
                     });
    });
}

// Neighbouring baskets get bits in neighbouring words, so the threads of a warp never share a bank.
template <unsigned Words>
__device__ __forceinline__ void set_bits(const SliceView& slice, const Baskets<Rank>& tile,
                                         unsigned first, unsigned* bits) {
    const unsigned baskets = min(32 * Words, tile.size() - first);
    for (unsigned i = threadIdx.x; i < baskets; i += kThreads) {
        const Rank* end = tile.end(first + i);
        for (const Rank* item = tile.begin(first + i); item < end; ++item) {
            const unsigned row = slice.by_rank[*item];
            if (row < slice.rows) atomicOr(&bits[row * Words + i % Words], 1U << i / Words);
        }
    }
}

__device__ __forceinline__ uint4 operator&(uint4 a, uint4 b) {
    return {a.x & b.x, a.y & b.y, a.z & b.z, a.w & b.w};
}

// Counting bits has a quarter of the rate of logic, so a full adder first turns three words to two.
__device__ __forceinline__ unsigned count_bits(uint4 a) {
    return __popc(a.x ^ a.y ^ a.z) + 2 * __popc((a.x & a.y) | (a.z & (a.x | a.y))) + __popc(a.w);
}

// Each lane has eight counts of 16 bits, and lane i gets the team's sum of the i-th. At each step a
// lane hands on the half that it does not need.
__device__ __forceinline__ unsigned sum_across_team(const unsigned (&packed)[4], unsigned lane) {
    const auto halve = [&](unsigned low, unsigned high, unsigned bit) {
        const bool upper = (lane & bit) != 0;
        return (upper ? high : low) + __shfl_xor_sync(kWholeWarp, upper ? low : high, bit);
    };
    const unsigned two = halve(halve(packed[0], packed[2], 4), halve(packed[1], packed[3], 4), 2);
    return halve(two & 0xffff, two >> 16, 1);
}

// Returns the count of the group's candidate that has this lane's number, or 0 if there is none.
template <unsigned Strips>
__device__ __forceinline__ unsigned count_group(const SliceView& slice, unsigned group,
                                                unsigned first, unsigned cells, const uint4* bits) {
    const unsigned lane = threadIdx.x % kTeam;
    const auto strip = [&](unsigned row, unsigned s) {
        return bits[(row * Strips + s) * kTeam + lane];
    };
    const unsigned own_row = lane < cells ? slice.items[first + lane] : 0;

    const Rank* items = slice.prefixes + group * (slice.size - 1);
    uint4 prefix[Strips];
#pragma unroll
    for (unsigned s = 0; s < Strips; ++s) prefix[s] = strip(items[0], s);
    for (unsigned depth = 1; depth + 1 < slice.size; ++depth) {
#pragma unroll
        for (unsigned s = 0; s < Strips; ++s) prefix[s] = prefix[s] & strip(items[depth], s);
    }

    unsigned packed[4] = {};
#pragma unroll
    for (unsigned i = 0; i < kTeam; ++i) {
        if (!__any_sync(kWholeWarp, i < cells)) break;
        const unsigned row = __shfl_sync(kWholeWarp, own_row, i, kTeam);
        if (i >= cells) continue;
        unsigned count = 0;
#pragma unroll
        for (unsigned s = 0; s < Strips; ++s) count += count_bits(prefix[s] & strip(row, s));
        packed[i / 2] += count << i % 2 * 16;
    }
    return sum_across_team(packed, lane);
}

// A block turns 1,024 baskets for each strip into rows of bits in shared memory, and then counts
// all of the slice's candidates on them.
template <unsigned Strips>
__global__ __launch_bounds__(kThreads) void count_bitmaps(const __grid_constant__ Tiles tiles,
                                                          const SliceView slice,
                                                          const Counts counts) {
    constexpr unsigned kWords = Strips * kStripBytes / sizeof(unsigned);
    extern __shared__ uint4 shared[];
    auto* words = reinterpret_cast<unsigned*>(shared);
    counts.with_cells(words + slice.rows * kWords, [&](auto cells) {
        for_each_run(tiles, 32 * kWords, [&](const Baskets<Rank>& tile, unsigned first_basket) {
            for (unsigned i = threadIdx.x; i < slice.rows * Strips * kTeam; i += kThreads) {
                shared[i] = {};
            }
            __syncthreads();
            set_bits<kWords>(slice, tile, first_basket, words);
            __syncthreads();
            // A team past the end takes the last group with no cells, since its warp shuffles as
            // one.
            for (unsigned base = threadIdx.x / 32 * (32 / kTeam); base < slice.groups;
                 base += kThreads / kTeam) {
                const unsigned wanted = base + threadIdx.x % 32 / kTeam;
                const unsigned group = min(wanted, slice.groups - 1);
                const unsigned first = slice.starts[group];
                const unsigned size = group == wanted ? slice.starts[group + 1] - first : 0;
                const unsigned count = count_group<Strips>(slice, group, first, size, shared);
                if (count != 0) cells.fold(first + threadIdx.x % kTeam, count);
            }
            __syncthreads();
        });
    });
}

class CudaCounter final : public GpuCounter {
public:
    CudaCounter(cuda::CudaDevice& device, std::size_t workspace_bytes)
        : device_(device),
          scratch_bytes_(cuda::CudaDevice::scratch_bytes(workspace_bytes)),
          shared_bytes_(device.properties().sharedMemPerBlockOptin) {}

    // Even the least scratch memory holds two such slices.
    Profile profile() const override {
        return {.nanoseconds = {.pair = 0.012, .probe = 0.02, .item = 0.003, .bit = 1.1e-5},
                .most_rows = static_cast<std::uint32_t>(shared_bytes_ / kStripBytes),
                .most_group_cells = kTeam,
                .slice_bytes = 4 * kMiB,
                .bitmap_slice_bytes = 4 * kMiB};
    }

    std::size_t load(std::span<const Slice> slices, reduction::Strategy strategy) override {
        std::size_t taken = 0;
        cells_ = 0;
        for (std::size_t bytes = 0; taken < slices.size(); ++taken) {
            bytes += bytes_of(slices[taken]) + slices[taken].cells * sizeof(std::uint32_t) +
                     5 * cuda::Carver::kAlignment;
            if (taken > 0 && bytes > scratch_bytes_) break;
            cells_ += slices[taken].cells;
        }

        device_.select();
        strategy_ = strategy;
        cuda::Carver scratch(device_.scratch());
        counts_ = scratch.take<std::uint32_t>(cells_);
        Counts(counts_, {.cells = cells_}).clear(device_.stream());
        slices_.clear();
        for (const Slice& slice : slices.first(taken)) {
            slices_.push_back(view_of(
                slice, [&](const auto& array) { return device_.carve_copy(scratch, array); }));
        }
        return taken;
    }

    std::unique_ptr<Feed> feed(std::span<const EncodedRef> tiles,
                               std::size_t batch_bytes) override {
        return device_.feed(tiles, batch_bytes);
    }

    void count(std::span<const std::byte* const> addresses, double folds_per_cell) override {
        while (!addresses.empty()) {
            Tiles tiles{static_cast<unsigned>(std::min<std::size_t>(addresses.size(), Tiles::kMax)),
                        {}};
            copy_to(addresses.first(tiles.count), tiles.addresses);
            addresses = addresses.subspan(tiles.count);
            for (const SliceView& slice : slices_) launch(tiles, slice, folds_per_cell);
        }
        device_.wait();
    }

    void unload(const Receive& receive) override {
        auto* mail = reinterpret_cast<std::uint32_t*>(device_.mailbox().data());
        const std::size_t room = device_.mailbox().size() / sizeof *mail;
        for (std::size_t first = 0; first < cells_; first += room) {
            const std::span part(mail, std::min(room, cells_ - first));
            check(cudaMemcpyAsync(mail, counts_ + first, part.size_bytes(), cudaMemcpyDeviceToHost,
                                  device_.stream()),
                  "copy counts from the GPU");
            device_.wait();
            receive(slices_.front().first_cell + first, part);
        }
    }

private:
    using Kernel = void(Tiles, SliceView, Counts);

    // The longest rows that fit, with the shared memory that they take.
    std::pair<Kernel*, std::size_t> kernel_for(const SliceView& slice) const {
        if (slice.method == Method::pairs) return {count_lists<Method::pairs>, 0};
        if (slice.method == Method::trie) return {count_lists<Method::trie>, 0};
        const std::size_t bytes = std::size_t{slice.rows} * kStripBytes;
        if (4 * bytes <= shared_bytes_) return {count_bitmaps<4>, 4 * bytes};
        if (2 * bytes <= shared_bytes_) return {count_bitmaps<2>, 2 * bytes};
        return {count_bitmaps<1>, bytes};
    }

    void launch(const Tiles& tiles, const SliceView& slice, double folds_per_cell) const {
        const auto [kernel, own_bytes] = kernel_for(slice);
        const auto processors = static_cast<unsigned>(device_.properties().multiProcessorCount);
        const Counts counts(counts_ + (slice.first_cell - slices_.front().first_cell),
                            {slice.cells, strategy_, processors, shared_bytes_ - own_bytes,
                             static_cast<std::uint64_t>(folds_per_cell * slice.cells)});
        const std::size_t bytes = counts.shared_bytes(kernel, own_bytes);
        int resident = 0;
        check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, kThreads, bytes),
              "query a kernel");
        kernel<<<resident * processors, kThreads, bytes, device_.stream()>>>(tiles, slice, counts);
    }

    cuda::CudaDevice& device_;
    std::size_t scratch_bytes_;
    std::size_t shared_bytes_;
    reduction::Strategy strategy_{};
    std::vector<SliceView> slices_;
    std::uint32_t* counts_ = nullptr;
    std::size_t cells_ = 0;
};

}  // namespace

QUARRY_GPU_EXPORT GpuCounter* quarry_gpu_itemset_counter(Device& device,
                                                         std::size_t workspace_bytes) {
    return new CudaCounter(static_cast<cuda::CudaDevice&>(device), workspace_bytes);
}

}  // namespace quarry::itemsets
