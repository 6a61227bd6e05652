// The rows of a search that no index has.
#pragma once

#include "extension/pg/spill.h"
#include "extension/search/scorer.h"
#include "extension/source/vectors.h"

namespace quarry::search {

// Rows for a job that reads them more than once. Past work_mem they spill.
class RowSpool {
public:
    std::uint64_t rows() const { return rows_; }

    // All rows are added before the first is read.
    void add(const Row& row);
    void rewind() { reader_ = std::make_unique<pg::Spill::Stream::Reader>(stream_); }

    // The row lasts until the next call.
    std::optional<Row> next();

private:
    pg::Spill::Stream stream_{std::make_shared<pg::Spill>(work_mem * kKiB)};
    std::unique_ptr<pg::Spill::Stream::Reader> reader_;
    std::uint64_t rows_ = 0;
    std::vector<float> values_;
};

class UnindexedRows {
public:
    // All three must outlive this. Only rows whose payloads start with the label count.
    UnindexedRows(const source::Source& source, const source::VectorColumns& columns,
                  std::string_view label)
        : source_(source), columns_(columns), label_(label) {}

    void expect_dimensions(std::uint32_t dimensions) { dimensions_ = dimensions; }

    // Reads them now, so that any number of rounds reads the relation only once.
    void keep();
    std::optional<std::uint64_t> kept_rows() const {
        return kept_ ? std::optional(kept_->rows()) : std::nullopt;
    }

    void score(Scorer& scorer);

private:
    const source::Source& source_;
    const source::VectorColumns& columns_;
    std::string_view label_;
    std::uint32_t dimensions_ = 0;
    std::unique_ptr<RowSpool> kept_;
};

}  // namespace quarry::search
