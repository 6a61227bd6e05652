#include "extension/kmeans/source.h"

#include "extension/pg/source.h"
#include "extension/storage/catalog.h"
#include "extension/storage/row_mask.h"

extern "C" {
#include <utils/snapmgr.h>
}

namespace quarry::kmeans {
namespace {

std::uint64_t read_index(Relation table, Relation index, EngineRows& fit) {
    index::begin_whole_scan(table, index);
    index::Reader reader(index);
    pg::HeapFetcher heap(table);
    std::uint64_t nulls = 0;
    try {
        for (std::uint32_t number = 0; const protocol::SegmentState& segment : reader.manifest()) {
            const index::RowMask mask =
                index::visible_rows(reader, number, heap, GetActiveSnapshot());
            fit.add_segment(reader, {reader.key(), number++, segment.version}, mask.slots);
            nulls += mask.nulls;
        }
    } catch (Error& error) {
        if (error.sqlstate() == sqlstate::data_exception)
            error.set_detail(concat("Every row of ", pg::name_of(table), "."));
        throw;
    }
    return nulls;
}

}  // namespace

Source::Source(const Arguments& arguments)
    : relation_(pg::open_table(arguments.oid)),
      vector_(pg::vector_column(relation_.get(), arguments.vector)) {
    Relation relation = relation_.get();
    pg::require_select(relation, std::array{vector_.number});
    if (!arguments.is_shard) key_ = pg::default_key(relation);
    if (arguments.key) key_ = pg::find_column(relation, *arguments.key);
    if (key_ && !pg::may_select(relation, std::array{key_->number})) key_.reset();
    // Policies are expressions, which only a real query can apply.
    const bool by_query = pg::under_row_security(relation);
    std::vector<pg::OpenRelation> tables = pg::tables_under(relation);
    if (!by_query && !arguments.is_shard) shards_ = shards::take_shards(tables);
    for (pg::OpenRelation& table : tables) {
        Part& part = parts_.emplace_back(std::move(table));
        if (!by_query) find_index(part);
    }
}

void Source::find_index(Part& part) const {
    Relation table = part.table.get();
    for (pg::OpenRelation& index :
         index::indexes_on(table, pg::same_column(table, vector_).number)) {
        if (!part.index && index::covers_table(table, index.get()))
            part.index.emplace(std::move(index));
    }
}

std::uint64_t Source::estimated_rows() const {
    std::uint64_t rows = 0;
    for (const Part& part : parts_) rows += pg::estimated_rows(part.table.get());
    return rows;
}

std::uint64_t Source::read(EngineRows& fit) const {
    const Receive add = [&](Vector row) { fit.add(row); };
    if (shards_.empty() &&
        std::ranges::none_of(parts_, [](const Part& part) { return part.index.has_value(); })) {
        return scan(add);
    }
    std::uint64_t skipped = 0;
    for (const Part& part : parts_) {
        skipped += part.index ? read_index(part.table.get(), part.index->get(), fit)
                              : scan(part.table.get(), true, add);
    }
    return skipped;
}

std::uint64_t Source::scan(Relation table, bool as_partition, const Receive& receive) const {
    const auto key = key_ ? std::optional(pg::same_column(table, *key_)) : std::nullopt;
    return pg::read_points({table, pg::same_column(table, vector_), key, as_partition},
                           [&](Vector row, pg::Value /*key*/) { receive(row); });
}

}  // namespace quarry::kmeans
