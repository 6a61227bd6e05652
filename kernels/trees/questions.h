// What a pass asks of the rows, in the form that every processor reads.
#pragma once

#include <functional>

#include "kernels/core/device.h"
#include "kernels/core/reduction_strategy.h"
#include "kernels/trees/moments.h"

namespace quarry::trees {

// The tests whose bits are held at once: 12 kB for a warp or a thread. It is more than any leaf
// has conditions.
inline constexpr std::uint32_t kMaxSlots = 96;

inline constexpr std::uint32_t kNoPick = UINT32_MAX;
inline constexpr std::uint64_t kNoRow = UINT64_MAX;

// A split, for a kernel.
struct Probe {
    std::uint32_t plane = 0;
    std::uint32_t at = 0;  // of its threshold or its set, in `words`
    std::uint32_t size = 0;
    std::uint16_t slot = 0;  // for its bits
    bool ordered = false;
    bool missing_left = false;
};

// Leaves that have no more than kMaxSlots tests between them. It ends where the next begins.
struct Slice {
    std::uint32_t first_probe;
    std::uint32_t first_leaf;
};

// The count of class c in leaf l is cell l * classes + c. Each cell also has the limbs of its
// moments, if there are any.
template <template <typename> typename Array>
struct BasicQuestions {
    RowHash hash = {};
    MomentPlanes layout = {};
    std::uint32_t classes = 0;
    std::uint32_t picks = 0;
    std::uint32_t most_slots = 0;

    Array<Slice> slices = {};
    Array<Probe> probes = {};  // within a slice, by plane
    Array<Word> words = {};
    Array<std::uint32_t> starts = {};      // of each leaf's conditions
    Array<std::uint32_t> conditions = {};  // twice a slot, plus 1 for the right side
    Array<std::uint32_t> pick_of = {};     // by cell

    QUARRY_PORTABLE std::size_t cell_limbs() const { return layout.moments() * kLimbs; }
};

template <typename T>
using Owned = std::vector<T>;
using Questions = BasicQuestions<Owned>;

// Each pick is the two rows of its cell with the least distinct hashes, in no order. Returns which
// of the two a row should replace, or -1.
QUARRY_PORTABLE int place_in_pick(std::uint64_t hash, std::uint64_t first, std::uint64_t second) {
    if (hash == first || hash == second) return -1;
    const int worse = second > first ? 1 : 0;
    return hash < (worse == 1 ? second : first) ? worse : -1;
}

// The caller must hold the device's time slice from load() until unload(), and count fewer than
// 2^32 rows in between.
class GpuCounter {
public:
    struct Answers {
        std::vector<std::uint32_t> counts;
        std::vector<std::uint64_t> limbs;
        std::vector<std::uint64_t> pick_hashes;
        std::vector<Word> pick_rows;
    };

    GpuCounter() = default;
    GpuCounter(const GpuCounter&) = delete;
    GpuCounter& operator=(const GpuCounter&) = delete;
    virtual ~GpuCounter() = default;

    virtual void load(const Questions& questions, reduction::Strategy strategy) = 0;
    virtual std::unique_ptr<Feed> feed(std::span<const EncodedRef> tiles,
                                       std::size_t batch_bytes) = 0;
    virtual void count(std::span<const std::byte* const> tiles) = 0;
    virtual Answers unload() = 0;
};

inline constexpr const char* kGpuCounterFactory = "quarry_gpu_tree_counter";
using GpuCounterFactory = GpuCounter*(Device& device);

}  // namespace quarry::trees
