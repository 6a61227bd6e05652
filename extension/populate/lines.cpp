#include "extension/populate/lines.h"

extern "C" {
#include <catalog/pg_type_d.h>
}

namespace quarry::populate {

ChildLines::ChildLines(const Per& per, std::int64_t parents, std::uint64_t seed) {
    const generate::TableRequest request{
        .columns = {{"count", generate::ColumnType(INT4OID, -1), per.count}},
        .range = {parents, 1},
        .seed = generate::derive_seed(seed, "per"),
        .job = "populate_schema",
        .local = true};
    counts_ = std::make_unique<generate::Table>(request);
    for (generate::Table all(request); const std::size_t rows = all.next();) {
        const generate::Datums& counts = all.columns()[0];
        for (std::size_t row = 0; row < rows; ++row) {
            if (counts.is_null(row) || DatumGetInt32(counts.values[row]) < 0)
                throw generate::invalid(
                    "the count of rows per parent must not be negative or NULL");
            total_ += DatumGetInt32(counts.values[row]);
        }
    }
}

ChildLines::Line ChildLines::next() {
    while (last_.number == count_) {
        if (taken_ == counted_) {
            counted_ = counts_->next();
            taken_ = 0;
            if (counted_ == 0)
                throw std::logic_error("more rows are made than their parents have lines");
        }
        count_ = DatumGetInt32(counts_->columns()[0].values[taken_++]);
        last_ = {last_.parent + 1, 0};
    }
    ++last_.number;
    return last_;
}

void ChildLines::start_block(std::int64_t first_row, std::size_t rows) {
    if (std::exchange(first_row_, first_row) == first_row) return;
    block_.clear();
    for (; block_.size() < rows && !waiting_.empty(); waiting_.pop_front())
        block_.push_back(waiting_.front());
    while (block_.size() < rows) block_.push_back(next());
}

}  // namespace quarry::populate
