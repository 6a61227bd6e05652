// A slice: some consecutive candidates, in the form that one way of counting reads. The two ways
// that go basket by basket are here too, since every processor runs the same code for them.
#pragma once

#include "kernels/itemsets/baskets.h"
#include "kernels/itemsets/lattice.h"

namespace quarry::itemsets {

enum class Method : std::uint8_t {
    pairs,   // each pair of a basket's items has a cell in a triangle
    trie,    // each basket walks down a prefix tree of the candidates
    bitmaps  // a block of baskets becomes a row of bits for each item, and rows are intersected
};

inline constexpr std::uint32_t kNoNode = UINT32_MAX;

// Array is a vector where a slice is built, and a pointer where it is read.
template <template <typename> typename Array>
struct SliceOf {
    Method method;
    std::uint32_t size;  // items in each candidate
    std::uint32_t first_cell;
    std::uint32_t cells;

    // Of each rank. pairs: with item y, it has cell by_rank[x] + y. trie: its node under the root,
    // or kNoNode. bitmaps: its row, which is `rows` if no candidate has it.
    Array<std::uint32_t> by_rank;

    // trie: nodes are numbered level by level, and the leaves are the cells. The children of node n
    // are from starts[n] to starts[n + 1], and `items` has each node's rank.
    // bitmaps: the cells of group g are from starts[g] to starts[g + 1], `items` has the row of
    // each cell's last item, and `prefixes` has the size - 1 rows that each group shares.
    Array<std::uint32_t> starts;
    Array<Rank> items;
    Array<Rank> prefixes;

    std::uint32_t first_rank = 0;  // pairs: the range of their first items
    std::uint32_t end_rank = 0;
    std::uint32_t first_leaf = 0;  // trie
    std::uint32_t groups = 0;      // bitmaps
    std::uint32_t rows = 0;
};

template <typename T>
using Owned = std::vector<T>;
template <typename T>
using Borrowed = const T*;

using Slice = SliceOf<Owned>;
using SliceView = SliceOf<Borrowed>;

// `place` says where each of the vectors is to be read.
template <typename Place>
SliceView view_of(const Slice& slice, const Place& place) {
    return {slice.method,
            slice.size,
            slice.first_cell,
            slice.cells,
            place(slice.by_rank),
            place(slice.starts),
            place(slice.items),
            place(slice.prefixes),
            slice.first_rank,
            slice.end_rank,
            slice.first_leaf,
            slice.groups,
            slice.rows};
}

inline std::size_t bytes_of(const Slice& slice) {
    return (slice.by_rank.size() + slice.starts.size()) * sizeof(std::uint32_t) +
           (slice.items.size() + slice.prefixes.size()) * sizeof(Rank);
}

// A thread's share of a basket: the itemsets that begin at `first`, and at each `step` after it.
struct Share {
    const Rank* first;
    const Rank* end;
    std::uint32_t step;
};

// These call found(cell) for each of the slice's candidates in the share. Its first cell is 0.

template <typename Found>
QUARRY_PORTABLE void find_pairs(const SliceView& slice, Share share, const Found& found) {
    for (const Rank* x = share.first; share.end - x >= 2 && *x < slice.end_rank; x += share.step) {
        if (*x < slice.first_rank) continue;
        const std::uint32_t row = slice.by_rank[*x];
        for (const Rank* y = x + 1; y < share.end; ++y) found(row + *y);
    }
}

// One loop for all depths, so that the threads of a warp stay together.
template <typename Found>
QUARRY_PORTABLE void walk_trie(const SliceView& slice, Share share, const Found& found) {
    struct Frame {
        std::uint32_t place;  // of the basket's next item
        std::uint32_t child;  // the first that it can match
        std::uint32_t end;
    };
    Frame above[kMaxSize];  // NOLINT(modernize-avoid-c-arrays): device code too
    const std::ptrdiff_t length = share.end - share.first;
    for (std::uint32_t first = 0; first + slice.size <= length; first += share.step) {
        const std::uint32_t top = slice.by_rank[share.first[first]];
        if (top == kNoNode) continue;
        Frame frame{first + 1, slice.starts[top], slice.starts[top + 1]};
        for (std::uint32_t depth = 1;;) {
            if (frame.child == frame.end || frame.place + slice.size - depth > length) {
                if (--depth == 0) break;
                frame = above[depth];
                continue;
            }
            // Finds the last child that is not greater, or else the first.
            const Rank item = share.first[frame.place++];
            for (std::uint32_t left = frame.end - frame.child; left > 1; left -= left / 2) {
                frame.child += slice.items[frame.child + left / 2] <= item ? left / 2 : 0;
            }
            const std::uint32_t node = frame.child;
            frame.child += slice.items[node] <= item ? 1 : 0;
            if (slice.items[node] != item) continue;
            if (depth + 1 == slice.size) {
                found(node - slice.first_leaf);
            } else {
                above[depth++] = frame;
                frame = {frame.place, slice.starts[node], slice.starts[node + 1]};
            }
        }
    }
}

}  // namespace quarry::itemsets
