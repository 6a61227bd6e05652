// A table's new rows, block by block: generated, given their parents, and scanned.
#pragma once

#include "extension/populate/rejection_filter.h"
#include "extension/populate/sequence_keys.h"

namespace quarry::populate {

// A load that is written in parts, which are to add up to what it would give in one.
struct Whole {
    generate::RowRange range;
    std::vector<std::optional<std::int64_t>> serial_bounds;  // for each column
};

// Its columns have their generators.
struct Job {
    const Target& target;
    const Rules& rules;
    std::int64_t rows = 0;
    bool or_fewer = false;      // if its keys have no room for so many
    std::int64_t existing = 0;  // rows that the table has
    std::optional<std::int64_t> first_row =
        std::nullopt;  // of a range that does not depend on those
    std::uint64_t seed = 0;
    const char* name = "populate";                            // a literal, for quarry.activity
    ParentRows parent_rows = {};                              // with those that are to come
    std::function<const Job*(Oid table)> job_of = {};         // if it is yet to be written
    const Whole* whole = nullptr;                             // if its range is a part of one
    std::string table = {};                                   // its key in a schema's `tables`
    std::shared_ptr<const ParentKeys> old_parents = nullptr;  // that get no rows per parent
    std::shared_ptr<SequenceKeys> sequences = std::make_shared<SequenceKeys>();
    std::shared_ptr<KeyStores> stores = std::make_shared<KeyStores>();
    bool frozen = false;  // as by COPY FREEZE

    // Whether every row is kept, so that any of them can be generated again from its number.
    bool remakeable = false;
    // Of rows per parent, if those are all that job's, and are taken by their numbers.
    const Job* numbered_parent = nullptr;
    bool parent_intact = false;  // whether nothing can have changed them since they were written

    generate::RowRange range() const { return {rows, first_row.value_or(existing + 1)}; }
};

// `most` is the number of further rows that the table can take, or else a bound on it.
Error no_room(const Job& job, const std::string& constraint, std::int64_t most, bool exact);

// A constraint that the generators do not keep.
class Unmet : public Error {
public:
    Unmet(const char* sqlstate, std::string message, std::string constraint)
        : Error(sqlstate, {std::move(message)}), constraint(std::move(constraint)) {}

    std::string constraint;  // empty for partition bounds
};

class Rows {
public:
    // Precomputed keys are those of the rows that will be written, after the same rejections.
    // Rows that are only counted take no numbers from a sequence.
    // Remade rows are those of a remakeable job, and may be made in any order.
    enum class Purpose : std::uint8_t { writing, precomputed, remade, counting };
    // Unless it writes, it makes only the wanted columns and those that decide on rejection. What
    // it prepares lives in the current memory context.
    Rows(const Job& job, Purpose purpose, const Columns& wanted = {},
         std::vector<generate::ColumnRequest> extra = {});

    // Goes to the next block, and returns how many rows it has: 0 at the end, when it also lets go
    // of the parents' keys and of the table's indexes.
    std::size_t next();

    // Of the current block, for each supplied column and then each extra one.
    std::span<const generate::Datums> columns() const { return columns_; }

    std::size_t block_rows() const { return table_->block_rows(); }
    std::int64_t made() const { return made_; }
    std::int64_t wanted() const { return wanted_; }
    // Null unless each parent has its own number of rows.
    ChildLines* lines() const { return lines_; }

    // Whether the first wanted() candidates are each made and judged by their number alone.
    bool is_seekable() const;
    // How many candidates come before the next block.
    std::int64_t position() const { return position_; }
    // Makes these candidates alone, and counts from 0. None that is rejected is replaced.
    void seek(std::int64_t begin, std::int64_t end);
    // Goes on to the end, as if it had made so many rows from the candidates before `position`.
    void resume(std::int64_t position, std::int64_t made);

    // Tells whether all values of some columns of integers lie in their spans.
    struct Watch {
        std::size_t column;  // among the supplied ones
        Span span;
    };
    std::vector<Watch> watches;
    bool has_strayed() const { return strayed_; }

    // What left no room for more rows, if anything did.
    const std::string& limit() const { return limit_; }

    // Whether every row has a key that the parent had when this was made.
    bool copies_keys(const ForeignKey& key) const;

private:
    struct Buffer {
        std::vector<Datum> values;
        std::unique_ptr<bool[]> nulls;  // NOLINT(modernize-avoid-c-arrays)
    };

    // A source that generators read is filled as soon as they need it, for a whole block.
    struct Early {
        bool wanted = false;  // by any column, needed or not
        std::optional<std::int64_t> first_row = std::nullopt;
        std::vector<generate::Datums> filled = {};
        const bool* found = nullptr;
    };

    void find_needed(Columns wanted);
    bool needs(const Source& source) const;
    bool is_filled_by_rows(std::size_t source) const {
        return references_[source] && !references_[source]->fills_blocks();
    }
    void fill_blocks(std::size_t rows);
    void watch(std::size_t rows);
    bool reads(std::span<const generate::Name> names, const Source& source) const;
    Columns inputs_of(const Source& source) const;
    std::vector<generate::Supply> supplies();
    std::vector<generate::Datums> fill_early(std::size_t source,
                                             const generate::Supply::Block& block);
    bool fill(std::size_t source, std::size_t number, std::uint64_t attempt);
    std::unique_ptr<Reference> reference_for(const Source& source) const;
    void read_parents();
    void find_room();
    void start_table();
    void prepare_row();
    void prepare_buffers();
    bool extend();
    bool is_stuck() const;
    void give_up();
    const Refusal* complete_row(std::size_t number);
    void close_row(std::size_t number);
    std::size_t reject(std::size_t rows);

    const Job& job_;
    Purpose purpose_;
    std::vector<const TargetColumn*> supplied_;
    std::vector<generate::ColumnRequest> extra_;
    Keys keys_;
    bool only_wanted_;  // no row is rejected, so that no other column matters
    std::vector<std::unique_ptr<Reference>> references_;  // for each source; null if it is left out
    std::vector<Refusal> no_parent_;                      // likewise
    std::vector<Early> early_;                            // likewise
    ChildLines* lines_ = nullptr;
    Columns needed_;
    std::vector<generate::Name> read_;  // by those
    Refusal lost_key_{sqlstate::unique_violation, ""};
    std::unique_ptr<RejectionFilter> filter_;
    std::unique_ptr<generate::Table> table_;
    Columns fresh_;

    std::int64_t wanted_;
    std::int64_t most_candidates_ = INT64_MAX;
    std::int64_t candidates_ = 0;
    std::int64_t position_ = 0;
    bool paused_ = false;  // at the end of its blocks
    bool strayed_ = false;
    std::int64_t made_ = 0;
    std::int64_t rejected_in_a_row_ = 0;
    std::int64_t lost_ =
        0;  // likewise, but to other sessions, which shows no fault in the generators
    const Refusal* last_refusal_ = nullptr;
    std::string limit_;

    std::vector<NullableDatum> row_;
    std::vector<std::pair<std::size_t, std::size_t>>
        inputs_;  // a supplied column, and its position
    std::vector<std::size_t> kept_;
    std::vector<Buffer> buffers_;
    std::vector<generate::Datums> columns_;
};

}  // namespace quarry::populate
