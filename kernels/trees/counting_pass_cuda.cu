// A warp takes a run of rows. Each thread keeps one word of 32 of them in registers while it tries
// every test of that feature, and so has each test's bits for its rows in one word.
#include "kernels/core/reduction_cuda.cuh"
#include "kernels/trees/questions.h"

namespace quarry::trees {
namespace {

using cuda::check;
using Counts = reduction::DeviceObject<std::uint32_t>;

// Their slots fit the shared memory of every GPU.
constexpr unsigned kThreads = 128;
constexpr unsigned kWarps = kThreads / 32;
constexpr unsigned kWholeWarp = 0xffffffff;
constexpr std::size_t kMaxSharedCountBytes = 8 * kKiB;

// It travels among a kernel's arguments, where it need not queue behind streamed tiles.
struct Tiles {
    static constexpr unsigned kMax = 400;

    const std::byte* addresses[kMax];
};

template <typename T>
using Pointer = const T*;

struct Task {
    BasicQuestions<Pointer> questions;
    unsigned slices;
    Counts counts;
    std::uint64_t* limbs;
    std::uint64_t* pick_hashes;
    Word* pick_rows;
    unsigned* pick_locks;  // all ones when free, as a pick's hashes are at first
};

// Bit i is for the thread's row in the i-th 32 rows of the run.
class Keys {
public:
    __device__ __forceinline__ void load(Planes planes, unsigned plane) {
        if (plane == plane_) return;
        plane_ = plane;
        const Word* keys = planes[plane] + threadIdx.x % 32;
#pragma unroll
        for (unsigned i = 0; i < 32; ++i) keys_[i] = __ldg(keys + 32 * i);
    }

    __device__ __forceinline__ unsigned at_most(Word limit) const {
        return where([&](Word key) { return key <= limit; });
    }

    // Keys past the end of a plane are another feature's, so an index is held within the set.
    __device__ __forceinline__ unsigned among(const Word* set, unsigned size) const {
        const Word first = __ldg(set);
        if (size == 1) return where([&](Word key) { return (first >> key % 32 & 1) != 0; });
        return where(
            [&](Word key) { return (__ldg(set + min(key / 32, size - 1)) >> key % 32 & 1) != 0; });
    }

private:
    // Comparisons fill the integer units, so the bits are summed as floats. Above 2^23, a float's
    // low bits count in ones.
    template <typename Holds>
    __device__ __forceinline__ unsigned where(const Holds& holds) const {
        float halves[2] = {0x1p23F, 0x1p23F};
#pragma unroll
        for (unsigned i = 0; i < 16; ++i) {
            if (holds(keys_[i])) halves[0] += static_cast<float>(1U << i);
            if (holds(keys_[16 + i])) halves[1] += static_cast<float>(1U << i);
        }
        return __byte_perm(__float_as_uint(halves[0]), __float_as_uint(halves[1]), 0x5410);
    }

    Word keys_[32];
    unsigned plane_ = ~0U;
};

// A later word matters only to the rows that tie in all those before it.
__device__ __forceinline__ unsigned goes_left(const Probe& probe, const Word* words, Planes planes,
                                              Keys& keys) {
    unsigned left = 0;
    unsigned tied = ~0U;
    for (unsigned i = 0;; ++i) {
        keys.load(planes, probe.plane + i);
        if (!probe.ordered) return keys.among(words, probe.size);
        if (i == 0 && probe.missing_left) left = ~keys.at_most(kMissing - 1);
        const Word limit = __ldg(words + i);
        const unsigned within = keys.at_most(limit);
        if (i + 1 == probe.size) return left | (tied & within);
        const unsigned below = limit == 0 ? 0 : keys.at_most(limit - 1);
        left |= tied & below;
        tied &= within & ~below;
        if (!__any_sync(kWholeWarp, tied != 0)) return left;
    }
}

__device__ __forceinline__ unsigned sum_across_warp(unsigned value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(kWholeWarp, value);
#else
    for (unsigned step = 16; step > 0; step /= 2) value += __shfl_xor_sync(kWholeWarp, value, step);
    return value;
#endif
}

// The whole warp comes here, each thread with the bits of its own rows in one cell.
__device__ __noinline__ void fold_moments(const Task& task, unsigned cell, Planes planes,
                                          unsigned bits) {
    const MomentPlanes layout = task.questions.layout;
    const unsigned lane = threadIdx.x % 32;
    auto* limbs =
        reinterpret_cast<unsigned long long*>(task.limbs + cell * task.questions.cell_limbs());
    for (unsigned a = 0; a <= layout.variables; ++a) {
        for (unsigned b = 0; b <= a; ++b) {
            ExactMoment sum = 0;
            for (unsigned rest = bits; rest != 0; rest &= rest - 1) {
                const unsigned row = 32 * (__ffs(rest) - 1) + lane;
                sum += moment_term(layout.weight(planes, row), layout.factor(planes, row, a),
                                   layout.factor(planes, row, b));
            }
            for (unsigned i = 0; i < kLimbs; ++i) {
                // The halves of a limb, whose sums fit 32 bits.
                const auto limb = static_cast<unsigned>(limb_of(sum, i));
                const unsigned long long high = sum_across_warp(limb >> 16);
                const unsigned long long total = (high << 16) + sum_across_warp(limb & 0xffff);
                if (lane == 0 && total != 0) atomicAdd(limbs + moment_of(a, b) * kLimbs + i, total);
            }
        }
    }
}

// Few rows come here, since only rare ones are picked, and of n about 2 ln n take the lock.
__device__ __noinline__ void offer(const Task& task, unsigned pick, Planes planes, unsigned label,
                                   unsigned bits) {
    const RowHash& hash_of = task.questions.hash;
    volatile std::uint64_t* held = task.pick_hashes + 2 * pick;
    for (; bits != 0; bits &= bits - 1) {
        const unsigned row = 32 * (__ffs(bits) - 1) + threadIdx.x % 32;
        const std::uint64_t hash = hash_of(planes, row, label);
        while (place_in_pick(hash, held[0], held[1]) >= 0) {
            if (atomicExch(task.pick_locks + pick, 0) == 0) continue;
            __threadfence();
            if (const int place = place_in_pick(hash, held[0], held[1]); place >= 0) {
                held[place] = hash;
                volatile Word* words = task.pick_rows + (2 * pick + place) * hash_of.words;
                for (unsigned i = 0; i < hash_of.words; ++i) words[i] = planes[i][row];
            }
            __threadfence();
            atomicExch(task.pick_locks + pick, ~0U);
        }
    }
}

// The blocks of one row of the grid share a tile. A thread reads only the slots that it wrote.
template <bool kMoments>
__global__ __launch_bounds__(kThreads) void count_leaves(const __grid_constant__ Tiles tiles,
                                                         const __grid_constant__ Task task) {
    extern __shared__ unsigned shared[];
    const BasicQuestions<Pointer>& asked = task.questions;
    const unsigned lane = threadIdx.x % 32;
    unsigned* slots = shared + threadIdx.x;
    const Tile tile(tiles.addresses[blockIdx.y]);
    task.counts.with_cells(shared + asked.most_slots * kThreads, [&](auto cells) {
        for (unsigned r = blockIdx.x * kWarps + threadIdx.x / 32; r < tile.runs();
             r += gridDim.x * kWarps) {
            const Run run = tile.run(r);
            const unsigned own_rows = (tile.run(r + 1).first - run.first + 31 - lane) / 32;
            const unsigned all = own_rows == 32 ? ~0U : (1U << own_rows) - 1;
            const Planes planes{tile.planes() + run.first, tile.rows()};
            Keys keys;
            for (unsigned s = 0; s < task.slices; ++s) {
                const Slice begin = asked.slices[s];
                const Slice end = asked.slices[s + 1];
                for (unsigned i = begin.first_probe; i < end.first_probe; ++i) {
                    const Probe probe = asked.probes[i];
                    slots[probe.slot * kThreads] =
                        goes_left(probe, asked.words + probe.at, planes, keys);
                }
                unsigned at = __ldg(asked.starts + begin.first_leaf);
                for (unsigned leaf = begin.first_leaf; leaf < end.first_leaf; ++leaf) {
                    unsigned bits = all;
                    for (const unsigned stop = __ldg(asked.starts + leaf + 1); at < stop; ++at) {
                        const unsigned condition = __ldg(asked.conditions + at);
                        bits &= slots[condition / 2 * kThreads] ^ (0 - condition % 2);
                    }
                    const unsigned cell = leaf * asked.classes + run.label;
                    const unsigned pick = __ldg(asked.pick_of + cell);
                    const unsigned sum = sum_across_warp(__popc(bits));
                    if (sum == 0) continue;
                    if (lane == 0) cells.fold(cell, sum);
                    if constexpr (kMoments) fold_moments(task, cell, planes, bits);
                    if (pick != kNoPick) offer(task, pick, planes, run.label, bits);
                    __syncwarp();
                }
            }
        }
    });
}

class CudaCounter final : public GpuCounter {
public:
    explicit CudaCounter(cuda::CudaDevice& device) : device_(device) {}

    void load(const Questions& questions, reduction::Strategy strategy) override {
        device_.select();
        cuda::Carver scratch(device_.scratch());
        const auto upload = [&](const auto& array) { return device_.carve_copy(scratch, array); };
        const auto fill = [&]<typename T>(T*& array, std::size_t count, int byte) {
            array = scratch.take<T>(count);
            check(cudaMemsetAsync(array, byte, count * sizeof(T), device_.stream()),
                  "clear GPU memory");
        };
        task_.questions = {questions.hash,           questions.layout,
                           questions.classes,        questions.picks,
                           questions.most_slots,     upload(questions.slices),
                           upload(questions.probes), upload(questions.words),
                           upload(questions.starts), upload(questions.conditions),
                           upload(questions.pick_of)};
        task_.slices = static_cast<unsigned>(questions.slices.size() - 1);
        cells_ = questions.pick_of.size();
        task_.counts =
            Counts(scratch.take<std::uint32_t>(cells_),
                   {.cells = cells_, .strategy = strategy, .memory_bytes = kMaxSharedCountBytes});
        task_.counts.clear(device_.stream());
        fill(task_.limbs, cells_ * questions.cell_limbs(), 0);
        fill(task_.pick_hashes, 2 * questions.picks, 0xff);
        fill(task_.pick_rows, 2 * questions.picks * questions.hash.words, 0xff);
        fill(task_.pick_locks, questions.picks, 0xff);
        kernel_ = questions.cell_limbs() > 0 ? count_leaves<true> : count_leaves<false>;
        shared_bytes_ =
            task_.counts.shared_bytes(kernel_, questions.most_slots * kThreads * sizeof(unsigned));
    }

    std::unique_ptr<Feed> feed(std::span<const EncodedRef> tiles,
                               std::size_t batch_bytes) override {
        return device_.feed(tiles, batch_bytes);
    }

    // Several blocks for each that can be resident, so that the last to end leave little idle.
    void count(std::span<const std::byte* const> addresses) override {
        constexpr unsigned kBlocksPerProcessor = 48;
        constexpr unsigned kMaxBlocksPerTile = 96;
        const unsigned blocks = kBlocksPerProcessor * device_.properties().multiProcessorCount;
        while (!addresses.empty()) {
            const auto count =
                static_cast<unsigned>(std::min<std::size_t>(addresses.size(), Tiles::kMax));
            Tiles tiles{};
            copy_to(addresses.first(count), tiles.addresses);
            addresses = addresses.subspan(count);
            const dim3 grid(std::min(ceil_div(blocks, count), kMaxBlocksPerTile), count);
            kernel_<<<grid, kThreads, shared_bytes_, device_.stream()>>>(tiles, task_);
        }
        device_.wait();
    }

    Answers unload() override {
        const auto download = [&]<typename T>(const T* array, std::size_t count) {
            std::vector<T> copy(count);
            check(cudaMemcpyAsync(copy.data(), array, count * sizeof(T), cudaMemcpyDeviceToHost,
                                  device_.stream()),
                  "copy counts from the GPU");
            device_.wait();
            return copy;
        };
        const std::size_t rows = 2 * task_.questions.picks;
        return {download(task_.counts.data(), cells_),
                download(task_.limbs, cells_ * task_.questions.cell_limbs()),
                download(task_.pick_hashes, rows),
                download(task_.pick_rows, rows * task_.questions.hash.words)};
    }

private:
    cuda::CudaDevice& device_;
    void (*kernel_)(Tiles, Task) = nullptr;
    Task task_{};
    std::size_t cells_ = 0;
    std::size_t shared_bytes_ = 0;
};

}  // namespace

QUARRY_GPU_EXPORT GpuCounter* quarry_gpu_tree_counter(Device& device) {
    return new CudaCounter(static_cast<cuda::CudaDevice&>(device));
}

}  // namespace quarry::trees
