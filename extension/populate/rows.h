// A table's new rows, block by block: generated, given their parents, and filtered.
#pragma once

#include "extension/populate/row_parents.h"

namespace quarry::populate {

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

    const RowParents& parents() const { return parents_; }

private:
    struct Buffer {
        std::vector<Datum> values;
        std::unique_ptr<bool[]> nulls;  // NOLINT(modernize-avoid-c-arrays)
    };

    void find_needed(Columns wanted);
    bool needs(const Source& source) const;
    void watch(std::size_t rows);
    void read_parents();
    void find_room();
    std::vector<generate::Supply> supplies();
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
    RowParents parents_;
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
    std::int64_t lost_ = 0;  // likewise, but to other sessions: no fault of the generators
    const Refusal* last_refusal_ = nullptr;
    std::string limit_;

    std::vector<NullableDatum> row_;
    std::vector<std::pair<std::size_t, std::size_t>> inputs_;  // place among supplied, position
    std::vector<std::size_t> kept_;
    std::vector<Buffer> buffers_;
    std::vector<generate::Datums> columns_;
};

}  // namespace quarry::populate
