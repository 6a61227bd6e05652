#include "extension/search/queries.h"

#include "extension/client/settings.h"
#include "extension/pg/vectors.h"

namespace quarry::search {

Queries::Queries(const Readable& from, const std::function<void(std::uint32_t)>& on_first,
                 client::Activity& activity)
    : Queries(
          [&](const auto& receive) { source::read_vectors(from.source, from.columns, receive); },
          from.columns.kind == source::VectorColumns::Kind::tensors, on_first, activity) {}

Queries::Queries(const Supply& supply, bool ragged,
                 const std::function<void(std::uint32_t)>& on_first, client::Activity& activity)
    : most_bytes_(client::cluster_settings().job_bytes()) {
    // Address space only: growing by steps would copy, and touch twice the pages.
    held_.values.reserve(most_bytes_ / sizeof(float));
    supply([&](const Row& row) {
        const auto dimensions = ragged ? kRagged : static_cast<std::uint32_t>(row.values.size());
        if (size_ == 0) on_first(dimensions_ = dimensions);
        if (dimensions != dimensions_) {
            throw pg::length_mismatch("query", row.values.size(), "the first query", dimensions_);
        }
        add(row);
        ++size_;
        activity.step();
    });
}

void Queries::add(const Row& row) {
    values_ += row.values.size();
    held_bytes_ += row.values.size_bytes() + sizeof(std::string) + row.payload.size();
    if (held_bytes_ <= most_bytes_) return held_.add(row);
    spill();
    spool_.add(row);
}

void Queries::spill() {
    const QueryBatch batch = std::exchange(held_, {});
    for (std::size_t i = 0; i < batch.keys.size(); ++i) {
        spool_.add({0, 0, batch.list().at(i, dimensions_), batch.keys[i]});
    }
}

QueryBatch Queries::next(const Spec& spec) {
    const std::size_t most = largest_batch(spec, mean_length());
    if (!std::exchange(started_, true)) {
        if (spool_.rows() == 0 && size_ <= most) return std::exchange(held_, {});
        spill();
        spool_.rewind();
    }
    QueryBatch batch;
    batch.values.reserve(std::min<std::uint64_t>(most, size_) * mean_length());
    // A run of tensors may be far longer than the mean.
    for (std::size_t payloads = 0, state = 0;
         batch.keys.size() < most && std::max(payloads, state) < most_bytes_;) {
        const std::optional<Row> row = spool_.next();
        if (!row) break;
        batch.add(*row);
        payloads += row->payload.size();
        state += query_bytes(spec, row->values.size());
    }
    return batch;
}

}  // namespace quarry::search
