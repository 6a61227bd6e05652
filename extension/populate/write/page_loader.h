// Turns blocks of generated rows into heap pages, and does for them all else that COPY would:
// defaults, routing, generated columns, constraints and indexes.
#pragma once

#include "extension/populate/write/index_inserts.h"
#include "extension/populate/write/partitions.h"
#include "extension/populate/write/tuples.h"

namespace quarry::populate {

class Statement;

class PageLoader {
public:
    struct Setup {
        const Target& target;
        Partitions& partitions;
        std::size_t most_rows;  // of a block
        Stamp stamp;
        Statement* statement = nullptr;  // a parallel worker has none
        bool indexes = false;            // whether rows are inserted into them
        std::uint64_t existing = 0;      // rows
    };
    explicit PageLoader(const Setup& setup);

    const Setup& setup() const { return setup_; }
    bool has_indexes() const;

    // Takes the supplied columns. Rows that are `tentative` leave no trace until they are written,
    // and it returns false if one would have to: the pages must then be discarded.
    bool add(std::span<const generate::Datums> block, std::size_t rows, bool tentative);

    // Of the pages that wait.
    struct Filling {
        std::size_t leaves = 0;
        double rows_per_page = 0;
    };
    Filling filling() const;

    // Writes the full pages of each leaf that has many.
    void write_some();
    // All of them, as HeapWriter does these. `count` gets each leaf's place and its new rows.
    using Count = std::function<void(std::size_t leaf, std::uint64_t rows)>;
    void extend();
    void write(const Count& count);
    void discard();
    // Extends, writes and counts, for a leader that is alone.
    void flush();

    // Counts rows that have been written, for statistics and for serializable conflicts. Only the
    // leader may.
    void count(std::size_t leaf, std::uint64_t rows) const;

    void finish();

private:
    // An attribute that is not generated here. One that is dropped or virtual stays NULL.
    struct Other {
        Datum* values = nullptr;
        bool* nulls = nullptr;
        ExprState* default_value = nullptr;
    };
    // Of the leaves whose tuples have one form.
    struct Layout {
        std::vector<int> attributes;
        TupleBuilder tuples;
        TupleTableSlot* row;
        std::vector<generate::Datums> columns;
    };
    struct Leaf {
        ResultRelInfo* result;
        Layout* layout;
        HeapWriter heap;
        std::optional<IndexInserts> indexes = std::nullopt;
    };

    void prepare_columns();
    Layout* layout_of(Relation leaf);
    void add_leaf(Relation table);
    void fill_row(TupleTableSlot* slot, std::span<const int> attributes, std::size_t row) const;
    bool route(std::size_t begin, std::size_t end, bool tentative);
    void check(std::size_t row, std::size_t& bytes);
    void keep(std::size_t attribute, std::size_t row, NullableDatum value, std::size_t& bytes);
    std::size_t complete_rows(std::size_t rows, bool tentative);
    bool form(Layout& layout, std::size_t rows, bool tentative);

    Setup setup_;
    std::vector<const TargetColumn*> supplied_;
    Relation table_;
    EState* state_;
    ResultRelInfo* result_;
    PagePool pool_;
    std::deque<Layout> layouts_;
    std::deque<Leaf> leaves_;
    Layout* root_ = nullptr;

    // These have an entry for each attribute of the root.
    std::vector<generate::Datums> columns_;
    std::vector<Other> others_;
    std::vector<bool> not_null_;

    generate::Datums all_null_;
    bool by_rows_ = false;  // whether anything is computed or checked for each row
    MemoryContext run_memory_ = nullptr;
    std::vector<int> places_;  // of the rows' leaves
    std::vector<HeapWriter*> heaps_;
};

}  // namespace quarry::populate
