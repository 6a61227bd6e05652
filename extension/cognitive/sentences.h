// Reads the sources, and turns them into what the engine learns from and what the model will hold.
//
// Only a token that is in several rows is trained. Any other, as most keys are, stands for its row
// and gets the mean of that row's trained tokens. Numbers of tokens and the order of rows go by
// hashes, so neither the order of a scan nor the size of memory changes the model.
//
// In training, a row that refers to another also has that row's foreign keys: a track has its
// album's artist. Without that, little of what tracks are like would get through to artists.
#pragma once

#include <unordered_map>

#include "extension/cognitive/inverter.h"
#include "extension/cognitive/samples.h"
#include "extension/cognitive/sources.h"
#include "kernels/cognitive/word2vec.h"

namespace quarry::cognitive {

// A row that some tokens stand for.
struct OwnRow {
    RowNumber number;
    std::uint32_t table;
    std::vector<RowValue> values;
};

// Tokens of one column that share a vector: one trained token, or all that are in just one row.
struct TokenGroup {
    std::uint64_t count;
    std::span<const std::uint32_t> list;  // a record for Trainer::average
    std::optional<OwnRow> row;
    std::string_view spellings;  // each ends in a zero byte

    static TokenGroup read(std::string_view record) {
        const auto count = take<std::uint64_t>(record);
        const std::span<const std::uint32_t> list = take_words(record, take<std::uint32_t>(record));
        if (count > 1) return {count, list, std::nullopt, record};
        OwnRow row{take<RowNumber>(record), take<std::uint32_t>(record),
                   values_in(bytes_of(pg::take_array<char>(record, take<std::size_t>(record))))};
        return {count, list, std::move(row), record};
    }
};

struct Sentences {
    std::uint64_t source_rows = 0;
    std::uint64_t occurrences = 0;
    std::vector<std::uint32_t> counts;  // by trained token
    std::vector<Adjacent> bins;

    // Records for Trainer::learn. Equal rows lie together, so a tile must mix chunks.
    Partitions rows;

    // A stream for each column. Its trained tokens come first, by their ordinals.
    Partitions groups;
    Inverter postings;

    // The rows whose keys are trained, since others refer to them. Nothing for a key that repeats.
    std::unordered_map<TokenId, std::optional<OwnRow>> referred = {};

    std::vector<RowSample> samples = {};  // by table
};

// Also counts each column's tokens.
Sentences read_sentences(Sources& sources, std::uint64_t min_count, std::uint64_t seed,
                         client::Activity& activity);

}  // namespace quarry::cognitive
