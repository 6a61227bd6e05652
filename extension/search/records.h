// The rows of two relations as tensors of their words and trigrams, weighted by rarity.
#pragma once

#include <array>

#include "extension/pg/spill.h"
#include "extension/source/source.h"
#include "kernels/tensor/sum.h"

namespace quarry::search {

// In how many records each term is.
class TermCounts {
public:
    enum Side : std::uint8_t { queries, source };
    struct Counts {
        std::array<std::uint32_t, 2> records;  // by side
        // The numbers of the first and the last record of the source that have it.
        std::array<std::uint32_t, 2> holders;
    };

    Counts& operator[](tensor::Hash hash);
    void prefetch(tensor::Hash hash) const {
        __builtin_prefetch(&slots_[hash & (slots_.size() - 1)]);
    }

private:
    struct Slot {
        tensor::Hash hash = 0;  // 0 if it is free
        Counts counts{};
    };

    Slot& slot_of(tensor::Hash hash);

    std::vector<Slot> slots_ = std::vector<Slot>(1024);
    std::size_t used_ = 0;
};

// The records of the source that share the most rare terms with a query, and so may be its best
// matches. A number that no record has stands for none.
using Guesses = std::array<std::uint32_t, 2>;

// One side of a match. It reads its relation once, and past work_mem it spills.
class Records {
public:
    Records(Oid relation, const pg::ColumnArgument& key);

    Relation relation() const { return source_.relation(); }
    const pg::Column& key() const { return key_; }

    // Checks that the columns exist, and that the caller may read them.
    void select(std::span<const std::string> columns);

    void read(TermCounts& counts, TermCounts::Side side, client::Activity& activity);
    std::uint32_t size() const { return size_; }  // of those that have any word

    // Gives each record's tensor, with its key as the payload. A tensor is scaled to length 1, and
    // then loses the terms that cannot add to a score. If none is left, the row has no values.
    struct Weighing {
        TermCounts& counts;
        std::uint64_t records;  // of both sides
        bool one_side;          // whether the queries are the source
        bool excludes_self;
    };
    void for_each(const Weighing& weighing,
                  const std::function<void(const Row&, const Guesses&)>& receive) const;

private:
    source::Source source_;
    pg::Column key_;
    std::vector<pg::Column> columns_;
    pg::Spill::Stream words_{std::make_shared<pg::Spill>(work_mem * kKiB)};
    std::uint32_t size_ = 0;
};

}  // namespace quarry::search
