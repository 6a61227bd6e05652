#include "extension/search/queries.h"

#include "extension/client/settings.h"
#include "extension/pg/vectors.h"

namespace quarry::search {

Queries::Queries(const Readable& from, const std::function<void(std::uint32_t)>& on_first,
                 status::Activity& activity)
    : most_bytes_(client::cluster_settings().job_bytes()) {
    // Address space only: growing by steps would copy, and touch twice the pages.
    held_.values.reserve(most_bytes_ / sizeof(float));
    pg::read_vectors({from.relation.get(), from.columns}, [&](const Row& row) {
        if (size_ == 0) on_first(dimensions_ = static_cast<std::uint32_t>(row.values.size()));
        if (row.values.size() != dimensions_) {
            throw pg::length_mismatch("query", row.values.size(), "the first query", dimensions_);
        }
        add(row);
        if (++size_ % 1024 == 0) activity.reach(size_);
    });
}

void Queries::add(const Row& row) {
    held_bytes_ += row.values.size_bytes() + sizeof(std::string) + row.extra.size();
    if (held_bytes_ <= most_bytes_) return held_.add(row);
    spill();
    spool_.add(row);
}

void Queries::spill() {
    const QueryBatch batch = std::exchange(held_, {});
    for (std::size_t i = 0; i < batch.keys.size(); ++i) {
        spool_.add(
            {0, 0, std::span(batch.values).subspan(i * dimensions_, dimensions_), batch.keys[i]});
    }
}

QueryBatch Queries::next(std::size_t most) {
    if (!std::exchange(started_, true)) {
        if (spool_.rows() == 0 && size_ <= most) return std::exchange(held_, {});
        spill();
        spool_.rewind();
    }
    QueryBatch batch;
    batch.values.reserve(std::min<std::uint64_t>(most, size_) * dimensions_);
    for (std::size_t bytes = 0; batch.keys.size() < most && bytes < most_bytes_;) {
        const std::optional<Row> row = spool_.next();
        if (!row) break;
        batch.add(*row);
        bytes += row->extra.size();
    }
    return batch;
}

}  // namespace quarry::search
