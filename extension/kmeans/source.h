// The rows of a relation that the caller can see, from quarry indexes where there are any.
#pragma once

#include "extension/kmeans/engine_fit.h"
#include "extension/kmeans/points.h"

namespace quarry::kmeans {

struct Outcome {
    Model model;
    std::uint64_t rows = 0;  // that were given to the fit
    Losses losses;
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

    const pg::Column& vector() const { return columns_.vector; }
    const std::optional<pg::Column>& key() const { return columns_.key; }

    // Their rows are left out of what follows.
    std::span<const shards::Shard> shards() const { return source_.shards(); }

    std::uint64_t estimated_rows() const { return source_.estimated_rows(); }

    Losses read(EngineRows& fit) const;

    // Likewise, but in this process, and from the tables, those of the shards too.
    using Receive = std::function<void(Vector)>;
    Losses scan(const Receive& receive) const;

private:
    struct Indexed {
        Relation table;
        pg::OpenRelation index;
    };

    source::Source source_;
    PointColumns columns_;  // the key is only for errors
    std::vector<Indexed> indexed_;
};

}  // namespace quarry::kmeans
