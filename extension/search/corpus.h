// The relation that a search function reads: which of its rows come from indexes and which from
// scans, and which of them the caller can see.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "extension/search/indexed_tables.h"
#include "extension/search/unindexed.h"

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
    std::optional<std::string> group = std::nullopt;  // or else a column that comes with the key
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
    pg::Column group() const { return named_.columns.label.value_or(pg::Column()); }

    // Their rows are left out of everything else here.
    std::span<const shards::Shard> shards() const { return named_.source.shards(); }
    bool has_parts() const { return !named_.source.parts().empty(); }

    // That of its index, or else cosine.
    Metric default_metric() const;

    bool can_approximate() const;

    // The hits that it takes to find so many rows.
    std::uint64_t with_rejections(std::uint64_t rows) const;

    // Whether any key comes with its hit, and not from the heap.
    bool needs_payloads() const;

    // Throws if an index holds vectors of another length. Scans check theirs as they read.
    void expect_dimensions(std::uint32_t dimensions);

    // Scans the rows that have no index now, so that any number of rounds reads them only once.
    void keep_rows();

    // Including rows that are not visible, or lack the label. Nothing while there are rows to scan.
    std::optional<std::uint64_t> rows() const;
    std::uint64_t estimated_rows() const;

    // Chooses how to filter a view's rows, or a policy's, by how the last round went.
    Hits search(const Round& round, client::Activity& activity, client::JobRecord& record);

    // For the last round's hits. The values are in the current memory context, or last until the
    // next call.
    struct Resolved {
        bool visible = false;
        pg::Value key = std::nullopt;
        pg::Value group = std::nullopt;
    };
    Resolved resolve(const Hits& hits, std::size_t hit);

private:
    // A table that has an index: the relation itself, a partition, a child, or what a view reads.
    struct Part : IndexedTable {
        using IndexedTable::IndexedTable;

        // Columns of the table or, where those are 0, the outputs of the scan.
        AttrNumber key = 0;
        AttrNumber group = 0;
        std::optional<int> key_position;
    };

    std::optional<Metric> usual_metric() const;
    std::optional<pg::OpenRelation> best_index(std::vector<pg::OpenRelation> indexes,
                                               AttrNumber key, std::optional<Metric> metric) const;
    void use_own_indexes(std::optional<Metric> metric);
    bool use_indexes_of_scans(std::optional<Metric> metric);

    Readable named_;
    bool is_grouped_;
    pg::Storage key_storage_;
    pg::Storage group_storage_{};
    std::string label_;  // as a payload starts
    FilterPtr label_filter_;
    std::optional<source::StartedScans> scans_;
    std::deque<Part> parts_;
    IndexedTables tables_;
    std::vector<Metric> metrics_;
    std::optional<UnindexedRows> unindexed_;

    bool begun_ = false;
    std::vector<bool> all_visible_;
    double passed_ = 0;  // of the last round's hits
    double rejected_ = 0;
};

}  // namespace quarry::search
