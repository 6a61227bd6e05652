// The rows that are to be segmented. The source is read once, and its rows are kept as cells, past
// work_mem in a temporary file, since their scaling is known only after the last.
#pragma once

#include "extension/pg/spill.h"
#include "extension/segments/model.h"
#include "extension/source/column_profile.h"
#include "extension/source/exact_sum.h"
#include "extension/source/source.h"

namespace quarry::segments {

class Table {
public:
    Table(Oid relation, const source::ColumnNames& names, client::Activity& activity);

    // With its columns, and without segments.
    const Model& model() const { return model_; }
    const source::LeftOut& left_out() const { return left_out_; }

    // A row has a cell for each of the model's columns.
    void read(const std::function<void(std::span<const Cell>)>& receive) const;

private:
    struct Kept {
        std::size_t place;        // in a stored row
        std::vector<Cell> cells;  // for each code of a category
    };

    void keep_ordered(const source::ColumnProfile& profile, std::size_t place,
                      const source::NumberSummary& numbers);
    void keep_categories(const source::ColumnProfile& profile, std::size_t place);
    void measure_deviations(std::span<const source::NumberSummary> numbers);

    Model model_;
    source::LeftOut left_out_;
    std::vector<Kept> kept_;  // by column of the model
    std::size_t stored_columns_ = 0;
    pg::Spill::Stream rows_;
};

}  // namespace quarry::segments
