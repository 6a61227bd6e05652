// One pass over the rows, for the leaves of a whole generation at once.
//
// A leaf is a list of conditions. For each run of rows, every distinct test becomes a bit for each
// row, once however many trees have it, and a leaf's count is the number of bits that all of its
// conditions leave. A regression, or weights, also sum the moments of the rows of those bits.
#pragma once

#include <map>
#include <mutex>

#include "kernels/core/device.h"
#include "kernels/core/reduction.h"
#include "kernels/core/time_slice.h"
#include "kernels/trees/questions.h"
#include "kernels/trees/tree.h"

namespace quarry::trees {

struct Leaf {
    std::vector<Condition> conditions;
    std::vector<std::uint32_t> pick;  // the classes to pick two rows of
};

class CountingPass {
public:
    // Of the questions and their answers on a device. Even the least scratch memory holds it, and
    // one leaf more.
    static constexpr std::size_t kMaxBytes = 4 * kMiB;

    CountingPass(const Problem& problem, reduction::Strategy strategy);

    bool full() const;
    void add(const Leaf& leaf);

    // After the last leaf.
    void begin(Executor& executor);
    std::size_t bytes() const { return bytes_; }

    // Each takes some of the tiles. Threads may call the second at once, one for each GPU.
    void count(std::span<const EncodedRef> tiles, Executor& executor);
    void count(std::span<const EncodedRef> tiles, GpuCounter& gpu, TimeSlice& time_slice,
               Executor& executor);

    // After the last tile. Its loss is not set.
    Summary summary(std::size_t leaf);

private:
    using Counts = reduction::Object<std::uint64_t>;

    std::size_t device_bytes() const;
    void close_slice();
    void fold_moments(std::size_t first_cell, std::span<const ExactMoment> sums);
    void offer(std::uint32_t pick, std::uint64_t hash, Planes planes, std::uint32_t row);

    const Problem& problem_;
    reduction::Strategy strategy_;
    Questions questions_;
    std::map<std::uint64_t, std::uint32_t> slots_;  // of the open slice's tests, by hash
    std::unique_ptr<Counts> counts_;
    std::unique_ptr<Counts> limbs_;  // null without moments
    std::size_t bytes_ = 0;
    std::mutex picking_;
    std::vector<std::uint64_t> pick_hashes_;
    std::vector<Word> pick_rows_;
};

// Vector code, which the sample uses too. Row i is bit i % 64 of word i / 64.

// Sets the bits of the rows that go left. It reads 64 rows for each word of `left`.
void mark_left(const Probe& probe, const Word* words, Planes planes, std::span<std::uint64_t> left);
std::uint32_t count_bits(std::span<const std::uint64_t> bits);

// Adds some rows to each of layout.moments() sums.
void add_moments(const MomentPlanes& layout, Planes planes, std::span<const std::uint16_t> rows,
                 ExactMoment* sums);

inline Probe probe_of(const Split& split, const Feature& feature) {
    return {.plane = feature.first,
            .size = static_cast<std::uint32_t>(split.words.size()),
            .ordered = feature.ordered(),
            .missing_left = split.missing_left};
}

}  // namespace quarry::trees
