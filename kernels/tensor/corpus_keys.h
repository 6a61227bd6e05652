// What the first pass over a corpus reads, on any processor: a tile's terms and a group of queries.
//
// A term's key is the top 28 bits of its hash. A tile's terms are gathered by key, whatever their
// rows, so a query reads only those that it may share. Each has a magnitude, which is |coefficient|
// in 255ths of its row's largest, rounded up. A query has a whole weight for each of its keys: the
// sum of |coefficient| over its terms with that key, in a unit of its own, rounded up. The sum of
// magnitude times weight over the keys that both have, in those two units, is then never below the
// score. Terms that are taken for each other raise that bound, and nothing else.
#pragma once

#include <cstdint>

#include "kernels/search/coarse_scan.h"

namespace quarry::tensor {

QUARRY_PORTABLE std::uint32_t key_of(std::uint64_t hash) {
    return static_cast<std::uint32_t>(hash >> 32) & ~15U;
}

// A term in its bucket, as one word: a tag that stands for its key, its row, and its magnitude.
namespace posting {

inline constexpr std::uint32_t kMaxMagnitude = 255;
inline constexpr std::uint32_t kTagMask = ~0U << 22;
static_assert(kMaxTileRows << 8 == ~kTagMask + 1);

QUARRY_PORTABLE std::uint32_t row(std::uint32_t word) { return (word & ~kTagMask) >> 8; }
QUARRY_PORTABLE std::uint32_t magnitude(std::uint32_t word) { return word & kMaxMagnitude; }

}  // namespace posting

// One word of the tile's Bloom filter lies beside the start of the postings that it stands for, so
// a key that the tile lacks costs one cache line.
struct alignas(8) Bucket {
    static constexpr std::uint32_t kProbes = 3;

    std::uint32_t filter;
    std::uint32_t first;  // the next bucket's is its end

    // Probe i is h1 + i * h2, modulo the word's bits.
    static QUARRY_PORTABLE std::uint32_t bits_of(std::uint32_t key) {
        const std::uint32_t mixed = (key >> 4) * 0x9e3779b1U;
        const std::uint32_t h1 = mixed >> 27;
        const std::uint32_t h2 = mixed >> 22 | 1;
        std::uint32_t bits = 0;
        for (std::uint32_t i = 0; i < kProbes; ++i) bits |= 1U << (h1 + i * h2) % 32;
        return bits;
    }

    QUARRY_PORTABLE bool may_hold(std::uint32_t key) const { return (bits_of(key) & ~filter) == 0; }
};

// A tile's copy: this, the buckets and one more for the end, each row's unit under the dot product
// and under the cosine, and the postings.
struct KeyTile {
    std::uint32_t rows;
    std::uint32_t bucket_count;
    float largest_unit[2];  // NOLINT(modernize-avoid-c-arrays): device code reads it

    // Both rise with the key, so a row's terms that share them are adjacent.
    QUARRY_PORTABLE std::uint32_t bucket_of(std::uint32_t key) const {
        return static_cast<std::uint32_t>(std::uint64_t{key} * bucket_count >> 32);
    }
    QUARRY_PORTABLE std::uint32_t tag_of(std::uint32_t key) const {
        return key * bucket_count & posting::kTagMask;
    }

    static constexpr std::size_t kBucketsAt = 16;
    QUARRY_PORTABLE std::size_t units_at(bool cosine) const {
        return kBucketsAt + (bucket_count + 1) * sizeof(Bucket) +
               (cosine ? rows : 0) * sizeof(float);
    }
    QUARRY_PORTABLE std::size_t postings_at() const {
        return units_at(true) + rows * sizeof(float);
    }
};
static_assert(sizeof(KeyTile) == KeyTile::kBucketsAt);

struct KeyTileView : KeyTile {
    std::uint32_t number;
    float most_unit;
    const Bucket* buckets;
    const float* units;
    const std::uint32_t* postings;

    QUARRY_PORTABLE KeyTileView(const search::Run& run, bool cosine)
        : KeyTile(*reinterpret_cast<const KeyTile*>(run.codes)),
          number(run.tile),
          most_unit(cosine ? largest_unit[1] : largest_unit[0]),
          buckets(reinterpret_cast<const Bucket*>(run.codes + kBucketsAt)),
          units(reinterpret_cast<const float*>(run.codes + units_at(cosine))),
          postings(reinterpret_cast<const std::uint32_t*>(run.codes + postings_at())) {}
};

inline constexpr std::uint32_t kGroupQueries = 128;

struct alignas(8) QueryKey {
    std::uint32_t key;
    std::uint32_t weight;
};

// One step of a pass: a range of the pairs of a tile and a query, numbered tile by tile. A row is a
// candidate for a query if it shares a key with it and its bound, in the query's unit, reaches the
// threshold. Candidate::lower is that bound, negated.
//
// A query's keys from first_light_keys on add no more to any bound than its slack. So they matter
// only in a tile where the others bring some row that close to the threshold. There a scan either
// looks them up, or adds the slack to the bounds.
struct ScanStep {
    std::uint32_t first_pair;
    std::uint32_t pairs;
    std::uint32_t queries;
    bool cosine;
    // NOLINTBEGIN(modernize-avoid-c-arrays): device code reads them
    std::uint32_t first_keys[kGroupQueries + 1];
    std::uint32_t first_light_keys[kGroupQueries];
    float thresholds[kGroupQueries];
    float slacks[kGroupQueries];
    std::uint32_t mask_offsets[kGroupQueries];
    // NOLINTEND(modernize-avoid-c-arrays)
    search::MaskView masks;

    // `slack` is the query's, or 0 once the sum has its light keys too. Most rows fail by the
    // tile's largest unit, and their own need not be read.
    QUARRY_PORTABLE bool passes(const KeyTileView& tile, std::uint32_t row, std::uint32_t query,
                                std::uint32_t sum, float slack) const {
        const float least = thresholds[query] - slack;
        return sum != 0 && !(static_cast<float>(sum) * tile.most_unit < least) &&
               masks.has(mask_offsets[query], tile.number, row) &&
               static_cast<float>(sum) * tile.units[row] >= least;
    }
    static QUARRY_PORTABLE search::Candidate candidate(const KeyTileView& tile, std::uint32_t row,
                                                       std::uint32_t query, std::uint32_t sum,
                                                       float slack) {
        return {query, tile.number, row, -(static_cast<float>(sum) * tile.units[row] + slack)};
    }
};

}  // namespace quarry::tensor
