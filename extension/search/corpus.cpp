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

bool has_tids(Relation table) { return RELKIND_HAS_STORAGE(table->rd_rel->relkind); }

constexpr pg::ColumnKind kTensorColumn{"tensors", "A tensor column has type quarry.tensor.",
                                       tensor::is_tensor_type};

pg::VectorColumns find_columns(Relation relation, const RelationArguments& arguments) {
    if (!arguments.tensors) {
        pg::VectorColumns columns{pg::vector_column(relation, arguments.vector),
                                  pg::key_column(relation, arguments.key)};
        if (arguments.label) columns.label = pg::named_column(relation, arguments.label->column);
        return columns;
    }
    return {pg::column_of_kind(relation, arguments.vector, kTensorColumn),
            pg::key_column(relation, arguments.key), read_tensor};
}

}  // namespace

Vector read_tensor(Datum value) { return tensor::as_row(tensor::view_of(value)); }

Readable::Readable(const RelationArguments& arguments)
    : relation(pg::open_table(arguments.oid)), columns(find_columns(relation.get(), arguments)) {
    pg::require_select(relation.get(), std::array{columns.vector.number, columns.key.number,
                                                  columns.label.value_or(columns.key).number});
}

Corpus::Part::Part(pg::OpenRelation opened, const pg::VectorColumns& named)
    : table(std::move(opened)),
      columns{pg::same_column(table.get(), named.vector), pg::same_column(table.get(), named.key),
              named.read_ragged},
      heap(table.get()) {
    if (named.label) columns.label = pg::same_column(table.get(), *named.label);
}

Corpus::Corpus(const RelationArguments& arguments)
    : named_(arguments), key_storage_(pg::Storage::of(key().type)) {
    if (arguments.label && named_.columns.label) {
        pg::append_payload(label_, pg::Storage::of(named_.columns.label->type),
                           arguments.label->value);
    }
    // Policies are expressions, which only a real query can apply.
    const bool may_use_indexes = !pg::under_row_security(relation());
    open_parts(arguments.with_shards && may_use_indexes);
    std::vector<std::vector<pg::OpenRelation>> found;
    for (const Part& part : parts_) {
        found.push_back(index::indexes_on(part.table.get(), part.columns.vector.number));
        for (const pg::OpenRelation& index : found.back())
            metrics_.push_back(index::metric_of(index.get()));
    }
    if (!arguments.metric && !shards_.empty() && std::ranges::count(metrics_, Metric::cosine) == 0)
        std::ranges::copy(shards::metrics_on(shards_, vector()), std::back_inserter(metrics_));
    const std::optional<Metric> metric = arguments.metric ? arguments.metric : usual_metric();
    for (std::size_t i = 0; i < parts_.size(); ++i) {
        Part& part = parts_[i];
        for (pg::OpenRelation& index : found[i]) {
            if (may_use_indexes && index::covers_table(part.table.get(), index.get())) {
                consider(part, std::move(index), metric);
            }
        }
        if (part.index) use_index(part, part.index->get(), std::uint64_t{i} << pg::kTidBits);
    }
    any_scan_ = is_scanned_whole() ||
                std::ranges::any_of(parts_, [](const Part& part) { return !part.index; });
}

// In the order of their OIDs, so that ties break as ORDER BY tableoid, ctid would.
void Corpus::open_parts(bool with_shards) {
    std::vector<pg::OpenRelation> tables = pg::tables_under(relation());
    if (with_shards) shards_ = shards::take_shards(tables);
    for (pg::OpenRelation& table : tables) parts_.emplace_back(std::move(table), named_.columns);
    if (parts_.size() >= pg::kMaxPartitions) {
        throw Error(sqlstate::program_limit_exceeded,
                    {concat(pg::name_of(relation()), " has more than ", pg::kMaxPartitions - 1,
                            " partitions")});
    }
}

// An index holds the plain vectors, and so serves any metric exactly. One that may answer
// approximately is best, and after that one that includes the key.
void Corpus::consider(Part& part, pg::OpenRelation index, std::optional<Metric> metric) {
    // Neither an index nor the table stores a virtual column, which only a query computes.
    if (TupleDescAttr(part.table->rd_att, part.columns.key.number - 1)->attgenerated == 'v') return;
    if (part.columns.label &&
        index::included_position(index.get(), part.columns.label->number) != 0)
        return;
    const std::optional<int> key_position =
        index::included_position(index.get(), part.columns.key.number);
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
    index::begin_whole_scan(part.table.get(), index);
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
    return any_scan_ || std::ranges::any_of(
                            parts_, [](const Part& part) { return part.key_position.has_value(); });
}

void Corpus::expect_dimensions(std::uint32_t dimensions) {
    std::erase_if(indexes_, [&](const IndexSource& source) {
        return !can_search(dimensions, *source.reader, GetActiveSnapshot());
    });
    dimensions_ = dimensions;
}

void Corpus::scan(const std::function<void(const Row&)>& receive) {
    const auto checked = [&](const Row& row) {
        if (!row.payload.starts_with(label_)) return;
        if (named_.dimensions_of(row.values) != dimensions_) {
            throw pg::length_mismatch("vector", row.values.size(), "the query", dimensions_);
        }
        receive(row);
    };
    std::vector<Oid> tables;
    for (const Part& part : parts_) {
        if (has_tids(part.table.get())) tables.push_back(RelationGetRelid(part.table.get()));
    }
    if (is_scanned_whole()) {
        if (tables.size() < parts_.size()) tables.clear();
        return pg::read_vectors({relation(), named_.columns, tables}, checked);
    }
    for (std::size_t i = 0; i < parts_.size(); ++i) {
        const Part& part = parts_[i];
        if (part.index) continue;
        const Oid oid = RelationGetRelid(part.table.get());
        pg::read_vectors(
            {part.table.get(), part.columns, std::span(&oid, has_tids(part.table.get()) ? 1 : 0),
             std::uint64_t{i} << pg::kTidBits, true},
            checked);
    }
}

void Corpus::keep_rows() {
    if (!any_scan_ || kept_) return;
    pg::Spool& spool = kept_.emplace();
    scan([&](const Row& row) { spool.add(row); });
}

std::optional<std::uint64_t> Corpus::rows() const {
    if (any_scan_ && !kept_) return std::nullopt;
    std::uint64_t rows = kept_ ? kept_->rows() : 0;
    for (const IndexSource& source : indexes_) rows += source.reader->meta().rows;
    return rows;
}

std::uint64_t Corpus::estimated_rows() const {
    std::uint64_t estimate = 0;
    for (const Part& part : parts_) {
        estimate += pg::estimated_rows(part.table.get());
    }
    return rows().value_or(estimate);
}

Sources Corpus::sources() {
    if (!any_scan_) return {indexes_, nullptr, label_};
    return {indexes_,
            [this](const std::function<void(const Row&)>& receive) {
                if (!kept_) return scan(receive);
                kept_->rewind();
                while (const std::optional<Row> row = kept_->next()) receive(*row);
            },
            label_};
}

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
    return {true, part->heap.value(part->columns.key.number)};
}

}  // namespace quarry::search
