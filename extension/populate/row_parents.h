// Gives a load's rows their parents, through a Reference for each source of its keys.
#pragma once

#include "extension/populate/job.h"
#include "extension/populate/rejection_filter.h"

namespace quarry::populate {

// Whether any of the sorted names is a column that the source fills.
bool reads(const Target& target, std::span<const generate::Name> names, const Source& source);

class RowParents {
public:
    RowParents(const Job& job, const Keys& keys);

    // Reads the parents' keys for a source, which is otherwise left out.
    const Reference& open(std::size_t source);
    // Lets go of all the keys.
    void close();

    // How many parents each source has to choose among.
    std::vector<std::uint64_t> choices() const;
    // The columns of a row that fill() reads or writes.
    Columns row_columns() const;
    // Whether a row's parents depend on those of earlier rows.
    bool takes_turns() const;
    // Whether every row has a key that the parent had when it was opened.
    bool copies_keys(const ForeignKey& key) const;

    // For generators that read a key: they fill it as soon as it is needed, for a whole block.
    // `row` must last as long as they do.
    std::vector<generate::Supply> supplies(std::vector<NullableDatum>& row);

    // Replaces the columns of the table's block that are filled whole.
    void fill_block(const generate::Table& table, std::size_t rows,
                    std::span<generate::Datums> columns);

    // These fill the others a row at a time, and raise PostgreSQL's errors.

    void start_block(std::int64_t first_row, std::size_t rows);
    // Returns null if the row has all its parents, but for those that close a cycle.
    const Refusal* fill(Row row, std::size_t number);
    // A further attempt takes other parents.
    void close_cycles(Row row, std::size_t number, std::uint64_t attempt);

private:
    struct Parent {
        const Source& source;
        Refusal missing;
        bool is_read;                                    // by any generator, needed or not
        std::unique_ptr<Reference> reference = nullptr;  // null if it is left out

        // Of the block that a generator has read last.
        std::optional<std::int64_t> first_row = std::nullopt;
        std::vector<generate::Datums> filled = {};
        const bool* found = nullptr;

        bool fills_rows() const { return reference && !reference->fills_blocks(); }
    };

    std::unique_ptr<Reference> reference_for(const Source& source) const;
    Columns inputs_of(const Source& source) const;
    std::vector<generate::Datums> fill_early(Parent& parent, const generate::Supply::Block& block,
                                             Row row) const;
    bool fill(Parent& parent, Row row, std::size_t number, std::uint64_t attempt) const;

    const Job& job_;
    std::vector<Parent> parents_;
    std::int64_t first_row_ = 0;  // of the block
};

}  // namespace quarry::populate
