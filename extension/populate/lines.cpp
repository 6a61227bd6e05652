#include "extension/populate/lines.h"

extern "C" {
#include <catalog/pg_type_d.h>
}

namespace quarry::populate {

ChildLines::ChildLines(const Per& per, std::int64_t parents, std::uint64_t seed)
    : counts_(std::make_unique<generate::Table>(generate::TableRequest{
          .columns = {{"count", generate::ColumnType(INT4OID, -1), per.count}},
          .range = {parents, 1},
          .seed = generate::derive_seed(seed, "per"),
          .job = nullptr})),
      parents_(parents) {
    for (std::size_t run = 0; run * counts_->block_rows() < parents_; ++run) {
        count(run);
        run_starts_.push_back(starts_.back());
    }
    seek(0);
}

void ChildLines::count(std::size_t run) {
    if (std::exchange(run_, run) == run) return;
    counts_->seek(run * counts_->block_rows(), parents_);
    starts_.assign(1 + counts_->next(), run_starts_[run]);
    const generate::Datums& counts = counts_->columns()[0];
    for (std::size_t i = 0; i + 1 < starts_.size(); ++i) {
        if (counts.is_null(i) || DatumGetInt32(counts.values[i]) < 0)
            throw generate::invalid("the count of rows per parent must not be negative or NULL");
        starts_[i + 1] = starts_[i] + DatumGetInt32(counts.values[i]);
    }
}

std::int64_t ChildLines::lines_before(std::uint64_t parent) {
    if (parent == parents_) return total();
    count(parent / counts_->block_rows());
    return starts_[parent % counts_->block_rows()];
}

void ChildLines::seek(std::int64_t lines) {
    const auto last_at_most = [&](const std::vector<std::int64_t>& starts) {
        return std::ranges::upper_bound(starts, lines) - starts.begin() - 1;
    };
    first_row_.reset();
    line_ = lines;
    if (lines == total()) return;
    count(last_at_most(run_starts_));
    at_ = last_at_most(starts_);
}

ChildLines::Line ChildLines::next() {
    if (line_ == total())
        throw std::logic_error("more rows are made than their parents have lines");
    while (at_ + 1 == starts_.size() || line_ >= starts_[at_ + 1]) {
        if (++at_ < starts_.size()) continue;
        count(run_ + 1);
        at_ = 0;
    }
    return {run_ * counts_->block_rows() + at_, static_cast<std::int32_t>(++line_ - starts_[at_])};
}

void ChildLines::start_block(std::int64_t first_row, std::size_t rows) {
    if (std::exchange(first_row_, first_row) == first_row) return;
    block_.clear();
    for (; block_.size() < rows && !waiting_.empty(); waiting_.pop_front())
        block_.push_back(waiting_.front());
    while (block_.size() < rows) block_.push_back(next());
}

}  // namespace quarry::populate
