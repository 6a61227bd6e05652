// One server's rows in a fit that has shards. Its engine keeps them from one order to the next.
#pragma once

#include "engine/protocol/kmeans.h"
#include "extension/kmeans/source.h"
#include "extension/shards/packet.h"
#include "kernels/kmeans/sample.h"

namespace quarry::shards {

struct PartOptions {
    kmeans::Options options;
    bool has_initial;

    void put(Packer& out) const;
    static PartOptions get(Unpacker& in);
};

// What a part says of its rows once it has read them.
struct PartTotals {
    std::uint64_t rows = 0;
    std::uint64_t skipped = 0;
    std::uint32_t dimensions = 0;  // 0 without rows
    std::vector<kmeans::Sample::HashCount> hash_counts = {};

    void put(Packer& out) const;
    static PartTotals get(Unpacker& in);
};

struct PartialResult {
    BigVector<double> numbers;
    BigVector<float> rows;
};

// Whether values that came from another server are whole rows that can serve as centroids.
bool are_centroids(const kmeans::Matrix& rows, Metric metric);

class Part final : private kmeans::EngineRows {
public:
    Part(const PartOptions& options, client::Activity& activity)
        : EngineRows(kmeans::kPartJob, options.options, activity),
          has_initial_(options.has_initial) {}

    PartTotals read(const kmeans::Source& source);

    // These are for a part that has rows, and throw protocol::Disconnected if the engine has lost
    // them.
    PartialResult carry_out(const kmeans::Order& order, std::span<const float> centroids);
    protocol::JobStats finish();

    using EngineRows::dimensions;
    using EngineRows::options;

private:
    void put_arguments(protocol::Writer& out) const override;
    protocol::Message step(const kmeans::Order& order, std::span<const float> centroids);

    bool has_initial_;

    // Each part judges its own rounding at the end, by the last centroids that it has summed for.
    double rounding_ = 0;
    pg::Column column_{};
    kmeans::Model last_;
};

// A shard's part lives as long as a cursor on quarry.shard_kmeans_open, whose first row is a number
// for the part and its PartTotals. quarry.shard_kmeans_step takes that number and one of these
// requests. It answers 0 if the engine has lost the rows, or else 1 and the PartialResult or the
// job's counts.
Parameter order_request(const kmeans::Order& order, std::span<const float> centroids);
Parameter finish_request();

}  // namespace quarry::shards
