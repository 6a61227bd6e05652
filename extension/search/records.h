// The rows of a relation as records to match.
#pragma once

#include "extension/pg/spill.h"
#include "extension/source/source.h"
#include "kernels/tensor/linkage.h"

namespace quarry::search {

class Cancellable final : public tensor::Progress {
    void report(const char* /*phase*/, std::uint64_t /*done*/, std::uint64_t /*total*/) override {
        pg::check_interrupts();
    }
};

// One side of a match. It reads its relation once, and past work_mem it spills.
class Records {
public:
    Records(Oid relation, const pg::ColumnArgument& key);

    Relation relation() const { return source_.relation(); }
    const pg::Column& key() const { return key_; }

    // Checks that the columns exist, and that the caller may read them.
    void select(std::span<const std::string> columns);

    // Keeps the records that have any word.
    void read(tensor::TermCounts& counts, tensor::TermCounts::Side side,
              client::Activity& activity);

    // Gives each record's tensor in turn, with its key as the payload.
    class Reader {
    public:
        Reader(const Records& records, tensor::RecordWeigher& weigher)
            : words_(records.words_), weigher_(weigher) {}

        // It lasts until the next call, and has no values if no term of it can add to a score.
        std::optional<Row> next();
        tensor::Guesses guesses() const { return weigher_.guesses(); }  // for that row

    private:
        pg::Spill::Stream::Reader words_;
        tensor::RecordWeigher& weigher_;
        Cancellable progress_;
    };

private:
    source::Source source_;
    pg::Column key_;
    std::vector<pg::Column> columns_;
    pg::Spill::Stream words_{std::make_shared<pg::Spill>(work_mem * kKiB)};
};

}  // namespace quarry::search
