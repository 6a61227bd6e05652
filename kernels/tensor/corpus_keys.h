// What the first pass over a corpus reads, on any processor: a tile's terms and a group of queries.
//
// A term is one word: its key, which is the top 24 bits of its hash, and its magnitude, which is
// |coefficient| in 255ths of its row's largest, rounded up. A query has a whole weight for each of
// its keys: the sum of |coefficient| over its terms with that key, in a unit of its own, rounded
// up. The sum of magnitude times weight over the keys that both have, in those two units, is then
// never below the score. Hashes that share only their key raise that bound, and nothing else.
#pragma once

#include <cstdint>

#include "kernels/search/sieve.h"

namespace quarry::tensor {

inline constexpr std::uint32_t kLowByte = 255;
QUARRY_PORTABLE std::uint32_t key_of(std::uint32_t word) { return word & ~kLowByte; }

// A chunk is what one thread, or one block of a GPU, takes: whole rows, up to the first limit, and
// up to the second unless it is a single row.
inline constexpr std::uint32_t kChunkRows = 128;
inline constexpr std::uint32_t kChunkTerms = 16384;

// A tile's copy: these counts, the first row of each chunk, the first term of each row, each row's
// unit under the cosine and under the dot product, and the terms. Both lists of firsts have one
// more entry, for the end.
struct KeyTileCounts {
    // So many words past the last term may be loaded.
    static constexpr std::uint32_t kPadding = 64;

    std::uint32_t rows;
    std::uint32_t chunks;

    static constexpr std::uint32_t kChunksAt = 2;
    QUARRY_PORTABLE std::uint32_t starts_at() const { return kChunksAt + chunks + 1; }
    QUARRY_PORTABLE std::uint32_t units_at(bool cosine) const {
        return starts_at() + rows + 1 + (cosine ? 0 : rows);
    }
    QUARRY_PORTABLE std::uint32_t terms_at() const { return round_up(units_at(false) + rows, 16U); }
};

struct Chunk {
    std::uint32_t tile;
    std::uint32_t first_row;
    std::uint32_t rows;
    const std::uint32_t* starts;  // of its own rows
    const float* units;           // likewise
    const std::uint32_t* terms;   // of the whole tile

    // A Run's blocks are chunks.
    QUARRY_PORTABLE Chunk(const search::Run& run, std::uint32_t number, bool cosine) {
        const auto* words = reinterpret_cast<const std::uint32_t*>(run.codes);
        const KeyTileCounts counts{words[0], words[1]};
        const std::uint32_t* firsts = words + KeyTileCounts::kChunksAt + (number - run.first_block);
        tile = run.tile;
        first_row = firsts[0];
        rows = firsts[1] - first_row;
        starts = words + counts.starts_at() + first_row;
        units = reinterpret_cast<const float*>(words + counts.units_at(cosine) + first_row);
        terms = words + counts.terms_at();
    }
};

inline constexpr std::uint32_t kGroupQueries = 32;

// The keys of a group of queries, as one array of words: a Bloom filter, the first entry of each
// bucket, and the entries in the order of their keys. An entry is two words: a key with its query's
// number in the low byte, and its weight.
struct KeyTable {
    // The first probe is made for every term, and the second only for those that pass it.
    static constexpr std::uint32_t kProbes = 2;

    const std::uint32_t* words;
    std::uint32_t size;         // in words
    std::uint32_t filter_bits;  // log2 of the filter's bits: 6 to 24
    std::uint32_t bucket_bits;
    std::uint32_t queries;

    QUARRY_PORTABLE std::uint32_t filter_words() const { return 1U << (filter_bits - 5); }
    QUARRY_PORTABLE std::uint32_t entries_at() const {
        return filter_words() + (1U << bucket_bits) + 1;
    }

    // h1 + i * h2, where h1 is the key.
    QUARRY_PORTABLE std::uint32_t bit(std::uint32_t word, std::uint32_t probe) const {
        return (key_of(word) + probe * ((word >> 8) * 0x9e3779b1U)) >> (32 - filter_bits);
    }

    // `filter` is `words`, or a nearer copy of the filter.
    QUARRY_PORTABLE bool passes(const std::uint32_t* filter, std::uint32_t term,
                                std::uint32_t probe) const {
        const std::uint32_t at = bit(term, probe);
        return (filter[at / 32] >> at % 32 & 1U) != 0;
    }

    // Calls add(query, magnitude * weight) for each query that has the term's key.
    template <typename Add>
    QUARRY_PORTABLE void look_up(std::uint32_t term, const Add& add) const {
        const std::uint32_t* bucket = words + filter_words() + (term >> (32 - bucket_bits));
        for (std::uint32_t i = bucket[0], end = bucket[1]; i < end; ++i) {
            const std::uint32_t* entry = words + entries_at() + std::size_t{2} * i;
            if (key_of(entry[0]) == key_of(term)) {
                add(entry[0] & kLowByte, (term & kLowByte) * entry[1]);
            }
        }
    }
};

// One step of a pass. A row is a candidate for a query if it shares a key with it and its bound, in
// the query's unit, reaches the threshold. Candidate::lower is that bound, negated.
struct SiftStep {
    search::Blocks chunks;
    bool cosine;
    float thresholds[kGroupQueries];  // NOLINT(modernize-avoid-c-arrays): device code reads it

    template <typename Keep>
    QUARRY_PORTABLE void judge(const Chunk& chunk, std::uint32_t row, std::uint32_t query,
                               std::uint32_t sum, const Keep& keep) const {
        if (sum == 0) return;
        const float bound = static_cast<float>(sum) * chunk.units[row];
        if (bound >= thresholds[query]) {
            keep(search::Candidate{query, chunk.tile, chunk.first_row + row, -bound});
        }
    }
};

}  // namespace quarry::tensor
