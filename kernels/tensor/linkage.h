// The records of two tables as tensors of their words and trigrams, weighted by rarity.
#pragma once

#include <array>

#include "kernels/core/big_vector.h"
#include "kernels/tensor/sum.h"

namespace quarry::tensor {

// A record is the words of each column with this after them. So no pair of words spans two columns.
inline constexpr char kColumnEnd = '\n';

// In how many records each term is.
class TermCounts {
public:
    enum Side : std::uint8_t { queries, source };
    struct Counts {
        std::array<std::uint32_t, 2> records;  // by side
        // The numbers of the first and the last record that have it: of the source, if any does.
        std::array<std::uint32_t, 2> holders;
    };

    // All the queries come before the source. Returns false, and gives the record no number, if it
    // has no word.
    bool add(std::string_view record, Side side, Progress& progress);
    std::uint32_t records(Side side) const { return records_[side]; }

    const Counts& operator[](Hash hash) const { return slots_[place_of(hash)].counts; }
    void prefetch(Hash hash) const {
        const Slot& slot = slots_[hash & (slots_.size() - 1)];
        __builtin_prefetch(&slot);
        __builtin_prefetch(&slot.counts.holders[1]);
    }

private:
    struct Slot {
        Hash hash = 0;  // 0 if it is free
        Counts counts{};
    };

    std::size_t place_of(Hash hash) const;
    Counts& insert(Hash hash, Progress& progress);

    BigVector<Slot> slots_ = BigVector<Slot>(1024);
    std::size_t used_ = 0;
    std::array<std::uint32_t, 2> records_{};
    Sum terms_;
};

// The records of the source that share the most rare terms with a query, and so may be its best
// matches. A number that no record has stands for none.
using Guesses = std::array<std::uint32_t, 2>;

class RecordWeigher {
public:
    // The terms that can add to a score.
    enum class Shared : std::uint8_t {
        by_both_sides,
        by_two_records,  // of the source, which is matched with itself less each record
        all              // likewise, but a record may match itself
    };

    // The counts must be complete, and outlive this.
    RecordWeigher(const TermCounts& counts, Shared shared);

    // The record's tensor is scaled to length 1, and then loses the terms that are not shared. It
    // may be empty, and lasts until the next call.
    View weigh(std::string_view record, Progress& progress);
    Guesses guesses() const;  // for that record

private:
    double weight_of(std::uint64_t having) const;
    bool is_shared(const TermCounts::Counts& counts) const;

    const TermCounts& counts_;
    Shared shared_;
    std::vector<double> weights_;  // of terms in few records, as most are
    Sum squares_;
    std::vector<Term> kept_;
    std::vector<double> stored_;  // for its alignment
};

}  // namespace quarry::tensor
