// The relation that a search function reads: which of its rows come from indexes and which from
// scans, and which of them the caller can see.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "extension/pg/heap.h"
#include "extension/pg/payload.h"
#include "extension/search/round.h"

namespace quarry::search {

// Restricts a search of vectors to the rows that have these very bytes, or NULL, in a column. An
// index serves it if that is the first of its INCLUDE columns.
struct Label {
    std::string column;
    pg::Value value;  // of the column's type
};

struct RelationArguments {
    Oid oid;
    pg::ColumnArgument vector;
    pg::ColumnArgument key;
    bool tensors = false;  // whether `vector` names a column of those
    std::optional<Label> label = std::nullopt;
    std::optional<Metric> metric = std::nullopt;  // that it will be searched by, if not the default
    bool with_shards = false;  // whether the caller has shards search their own rows
};

using source::read_tensor;

// A relation whose columns the caller may read.
struct Readable {
    explicit Readable(const RelationArguments& arguments);

    source::Source source;
    source::VectorColumns columns;
    pg::Column key;
};

class Corpus {
public:
    explicit Corpus(const RelationArguments& arguments);

    Relation relation() const { return named_.source.relation(); }
    const pg::Column& key() const { return named_.key; }
    const pg::Column& vector() const { return named_.columns.vector; }

    // Their rows are left out of everything else here.
    std::span<const shards::Shard> shards() const { return named_.source.shards(); }
    bool has_parts() const { return !parts_.empty(); }

    // That of its index, or else cosine.
    Metric default_metric() const;

    bool can_approximate() const;

    // Whether any key comes with its hit, and not from the heap.
    bool needs_payloads() const;

    // Throws if an index holds vectors of another length. Scans check theirs as they read.
    void expect_dimensions(std::uint32_t dimensions);

    // Scans the rows that have no index now, so that any number of rounds reads them only once.
    void keep_rows();

    // Including rows that are not visible, or lack the label. Nothing while there are rows to scan.
    std::optional<std::uint64_t> rows() const;
    std::uint64_t estimated_rows() const;

    Sources sources();

    // Call with a round's hits before resolving any.
    void prepare(const Hits& hits);

    struct Resolved {
        bool visible;
        pg::Value key;  // in the current memory context, or valid until the next call
    };
    Resolved resolve(const Hits& hits, std::size_t hit);

private:
    // A table that holds rows: the relation itself, a partition or a child.
    struct Part {
        Part(Relation own, const Readable& named);

        Relation table;
        pg::Column key;
        std::optional<pg::Column> label;
        std::optional<pg::OpenRelation> index;
        std::optional<index::Reader> reader;
        int merit = 0;  // of the index
        std::optional<int> key_position;
        pg::HeapFetcher heap;
    };

    std::optional<Metric> usual_metric() const;
    static void consider(Part& part, pg::OpenRelation index, std::optional<Metric> metric);
    void use_index(Part& part, Relation index, std::uint64_t id_base);
    Part* indexed_part(std::uint64_t id);

    Readable named_;
    pg::Storage key_storage_;
    std::string label_;  // as a payload starts
    std::deque<Part> parts_;
    std::vector<IndexSource> indexes_;
    std::vector<Metric> metrics_;
    bool any_index_ = false;
    std::optional<UnindexedRows> unindexed_;
    std::vector<bool> all_visible_;
};

}  // namespace quarry::search
