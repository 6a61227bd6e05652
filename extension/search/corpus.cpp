#include "extension/search/corpus.h"

#include <algorithm>

#include "extension/client/settings.h"
#include "extension/pg/vectors.h"
#include "extension/search/shards.h"
#include "extension/storage/catalog.h"
#include "extension/storage/tensor_datum.h"
#include "kernels/tensor/corpus.h"

extern "C" {
#include <pgstat.h>
#include <utils/snapmgr.h>
}

namespace quarry::search {
namespace {

constexpr pg::ColumnKind kTensorColumn{"tensors", "A tensor column has type quarry.tensor.",
                                       tensor::is_tensor_type};

source::VectorColumns find_columns(Relation relation, const RelationArguments& arguments) {
    source::VectorColumns columns{
        arguments.tensors ? pg::column_of_kind(relation, arguments.vector, kTensorColumn)
                          : pg::vector_column(relation, arguments.vector),
        pg::key_column(relation, arguments.key)};
    if (arguments.label) columns.label = pg::named_column(relation, arguments.label->column);
    if (arguments.tensors) columns.kind = source::VectorColumns::Kind::tensors;
    return columns;
}

}  // namespace

Readable::Readable(const RelationArguments& arguments)
    : source(arguments.oid),
      columns(find_columns(source.relation(), arguments)),
      key(columns.key.value_or(pg::Column())) {
    source.select(columns.numbers());
}

Corpus::Part::Part(Relation own, const Readable& named)
    : table(own), key(pg::same_column(table, named.key)), heap(table) {
    if (named.columns.label) label = pg::same_column(table, *named.columns.label);
}

Corpus::Corpus(const RelationArguments& arguments)
    : named_(arguments), key_storage_(pg::Storage::of(key().type)) {
    if (arguments.label && named_.columns.label) {
        pg::append_payload(label_, pg::Storage::of(named_.columns.label->type),
                           arguments.label->value);
    }
    source::Source& source = named_.source;
    if (arguments.with_shards) source.take_shards();
    if (source.parts().size() >= pg::kMaxPartitions) {
        throw Error(sqlstate::program_limit_exceeded,
                    {concat(pg::name_of(relation()), " has more than ", pg::kMaxPartitions - 1,
                            " partitions")});
    }
    for (const pg::OpenRelation& table : source.parts()) {
        parts_.emplace_back(table.get(), named_);
        for (const pg::OpenRelation& index :
             index::indexes_on(table.get(), pg::same_column(table.get(), vector()).number)) {
            metrics_.push_back(index::metric_of(index.get()));
        }
    }
    if (!arguments.metric && !shards().empty() && std::ranges::count(metrics_, Metric::cosine) == 0)
        std::ranges::copy(shards::metrics_on(shards(), vector()), std::back_inserter(metrics_));
    const std::optional<Metric> metric = arguments.metric ? arguments.metric : usual_metric();
    for (std::size_t i = 0; i < parts_.size(); ++i) {
        Part& part = parts_[i];
        for (pg::OpenRelation& index : source.indexes(i, vector()))
            consider(part, std::move(index), metric);
        if (!part.index) continue;
        use_index(part, part.index->get(), std::uint64_t{i} << pg::kTidBits);
        source.leave_out(i);
    }
    if (source.has_rows_to_scan()) unindexed_.emplace(source, named_.columns, label_);
}

// An index holds the plain vectors, and so serves any metric exactly. One that may answer
// approximately is best, and after that one that includes the key.
void Corpus::consider(Part& part, pg::OpenRelation index, std::optional<Metric> metric) {
    // Neither an index nor the table stores a virtual column, which only a query computes.
    if (TupleDescAttr(part.table->rd_att, part.key.number - 1)->attgenerated == 'v') return;
    if (part.label && index::included_position(index.get(), part.label->number) != 0) return;
    const std::optional<int> key_position = index::included_position(index.get(), part.key.number);
    const bool approximate = index::PageReader(index.get()).meta().can_approximate() &&
                             index::metric_of(index.get()) == metric &&
                             !client::search_effort().exact();
    const int merit = (approximate ? 2 : 0) + (key_position ? 1 : 0);
    if (part.index && merit <= part.merit) return;
    part.merit = merit;
    part.index.emplace(std::move(index));
    part.key_position = key_position;
}

void Corpus::use_index(Part& part, Relation index, std::uint64_t id_base) {
    index::begin_whole_scan(part.table, index);
    index::Reader& reader = part.reader.emplace(index);
    if (reader.meta().rows > 0) indexes_.push_back({&reader, id_base});
    any_index_ = true;
}

std::optional<Metric> Corpus::usual_metric() const {
    if (metrics_.empty() || std::ranges::count(metrics_, Metric::cosine) > 0) return Metric::cosine;
    if (std::ranges::count(metrics_, metrics_.front()) == std::ssize(metrics_)) {
        return metrics_.front();
    }
    return std::nullopt;
}

Metric Corpus::default_metric() const {
    if (const std::optional<Metric> metric = usual_metric()) return *metric;
    throw Error(sqlstate::invalid_parameter_value,
                {.message = concat(pg::name_of(relation()), " has indexes for both l2 and ip"),
                 .hint = "Choose one with metric."});
}

bool Corpus::can_approximate() const {
    return std::ranges::any_of(indexes_, [](const IndexSource& source) {
        return source.reader->meta().can_approximate();
    });
}

bool Corpus::needs_payloads() const {
    return unindexed_ || std::ranges::any_of(parts_, [](const Part& part) {
               return part.key_position.has_value();
           });
}

void Corpus::expect_dimensions(std::uint32_t dimensions) {
    std::erase_if(indexes_, [&](const IndexSource& source) {
        return !can_search(dimensions, *source.reader, GetActiveSnapshot());
    });
    if (unindexed_) unindexed_->expect_dimensions(dimensions);
}

void Corpus::keep_rows() {
    if (unindexed_) unindexed_->keep();
}

std::optional<std::uint64_t> Corpus::rows() const {
    std::optional<std::uint64_t> rows = unindexed_ ? unindexed_->kept_rows() : 0;
    if (!rows) return rows;
    for (const IndexSource& source : indexes_) *rows += source.reader->meta().rows;
    return rows;
}

std::uint64_t Corpus::estimated_rows() const {
    return rows().value_or(named_.source.estimated_rows());
}

Sources Corpus::sources() { return {indexes_, unindexed_ ? &*unindexed_ : nullptr, label_}; }

Corpus::Part* Corpus::indexed_part(std::uint64_t id) {
    if (!any_index_) return nullptr;
    Part& part = parts_.at(id >> pg::kTidBits);
    return part.index ? &part : nullptr;
}

// The map's word is good only if VACUUM had not taken the entry by the time the map was read: the
// page may since have become all-visible without that row, or with another in its place.
void Corpus::prepare(const Hits& hits) {
    all_visible_.assign(hits.size(), false);
    for (std::size_t hit = 0; hit < hits.size(); ++hit) {
        const std::uint64_t id = hits.rank(hit).id;
        Part* part = indexed_part(id);
        if (part != nullptr && part->key_position) {
            all_visible_[hit] = part->heap.all_visible(pg::tid_of(id));
        }
    }
    for (Part& part : parts_) {
        if (part.key_position && part.reader && part.reader->vacuumed_since()) {
            part.key_position.reset();
        }
    }
}

Corpus::Resolved Corpus::resolve(const Hits& hits, std::size_t hit) {
    const std::uint64_t id = hits.rank(hit).id;
    Part* part = indexed_part(id);
    if (part == nullptr) {
        return {true, pg::read_payload(hits.payload(hit), label_.empty() ? 0 : 1, key_storage_)};
    }
    if (part->key_position && all_visible_[hit]) {
        return {true, pg::read_payload(hits.payload(hit), *part->key_position, key_storage_)};
    }
    if (!part->heap.fetch(pg::tid_of(id), GetActiveSnapshot())) return {false, std::nullopt};
    pg::guard([&] { pgstat_count_heap_fetch(part->index->get()); });
    return {true, part->heap.value(part->key.number)};
}

}  // namespace quarry::search
