// The rows of a relation that the caller can see, from quarry indexes where there are any.
#pragma once

#include "extension/kmeans/engine_fit.h"
#include "extension/shards/shard.h"

namespace quarry::kmeans {

struct Outcome {
    Model model;
    std::uint64_t rows = 0;     // that were given to the fit
    std::uint64_t skipped = 0;  // for a NULL
};

class Source {
public:
    struct Arguments {
        Oid oid;
        pg::ColumnArgument vector;
        // For a shard. It reads every row itself, and its errors name rows only by this column.
        bool is_shard = false;
        std::optional<std::string> key = std::nullopt;
    };
    explicit Source(const Arguments& arguments);

    const pg::Column& vector() const { return vector_; }
    const std::optional<pg::Column>& key() const { return key_; }

    // Their rows are left out of what follows.
    std::span<const shards::Shard> shards() const { return shards_; }

    std::uint64_t estimated_rows() const;

    // Returns how many rows it skipped.
    std::uint64_t read(EngineRows& fit) const;

    // Likewise, but by a query that reads every row, those of the shards too.
    using Receive = std::function<void(Vector)>;
    std::uint64_t scan(const Receive& receive) const {
        return scan(relation_.get(), false, receive);
    }

private:
    struct Part {
        pg::OpenRelation table;
        std::optional<pg::OpenRelation> index = std::nullopt;
    };

    void find_index(Part& part) const;
    std::uint64_t scan(Relation table, bool as_partition, const Receive& receive) const;

    pg::OpenRelation relation_;
    pg::Column vector_;
    std::optional<pg::Column> key_;  // only for errors
    std::vector<Part> parts_;
    std::vector<shards::Shard> shards_;
};

}  // namespace quarry::kmeans
