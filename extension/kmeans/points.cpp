#include "extension/kmeans/points.h"

#include "extension/pg/array.h"
#include "extension/source/column_type.h"
#include "extension/source/vectors.h"

extern "C" {
#include <catalog/pg_type.h>
}

namespace quarry::kmeans {
namespace {

Oid element_of(Oid type) { return pg::call(get_base_element_type, type); }

bool is_integer(Oid type) { return type == INT2OID || type == INT4OID || type == INT8OID; }

bool holds_vectors(Oid type) { return pg::VectorReader::for_type(type).has_value(); }

// Integers are read as an array of float8.
pg::VectorReader reader_for(Oid type) {
    const auto reader =
        pg::VectorReader::for_type(is_integer(element_of(type)) ? FLOAT8ARRAYOID : type);
    if (!reader) throw std::logic_error("a column holds no points");
    return *reader;
}

PointColumns get_columns(protocol::Message& arguments, Relation relation) {
    const auto numbers = arguments.get_array<AttrNumber>();
    PointColumns columns{pg::column_at(relation, numbers[0])};
    if (numbers.size() > 1) columns.key = pg::column_at(relation, numbers[1]);
    return columns;
}

ArrayType* as_doubles(ArrayType* integers) {
    const source::ColumnType& type = *source::ColumnType::of(ARR_ELEMTYPE(integers));
    const pg::ArrayElements elements(PointerGetDatum(integers));
    for (Datum& value : std::span(elements.values, elements.count))
        value = Float8GetDatum(type.number(value));
    return pg::call(construct_md_array, elements.values, elements.nulls, ARR_NDIM(integers),
                    ARR_DIMS(integers), ARR_LBOUND(integers), FLOAT8OID, 8, true, TYPALIGN_DOUBLE);
}

class PointReceiver final : public PointEncoder {
public:
    PointReceiver(Relation relation, const PointColumns& columns,
                  const std::function<void(Vector)>& receive)
        : PointEncoder(relation, columns), receive_(receive) {}

private:
    void add_point(Vector point, const source::Row& /*row*/) override { receive_(point); }

    const std::function<void(Vector)>& receive_;
};

}  // namespace

std::vector<AttrNumber> PointColumns::numbers() const {
    return key ? std::vector{vector.number, key->number} : std::vector{vector.number};
}

pg::Column point_column(Relation relation, const pg::ColumnArgument& given) {
    if (!given.name &&
        std::ranges::any_of(pg::columns_of(relation), holds_vectors, &pg::Column::type)) {
        return pg::vector_column(relation, given);
    }
    return pg::column_of_kind(
        relation, given,
        {"vectors",
         "A vector column has type real[], float8[], numeric[], an array of integers, vector or "
         "halfvec. quarry.segment clusters ordinary columns.",
         [](Oid type) { return holds_vectors(type) || is_integer(element_of(type)); }});
}

// Rounding is harmless if it is small beside the clusters' own spread. So it is where the clusters
// are single points, if it is no more than a real has of numbers around their mean.
void check_precision(const Model& model, double rounding, std::string_view values) {
    constexpr double kShareOfInertia = 0.01;
    constexpr double kShareOfTotal = 1e-10;
    if (model.metric != Metric::l2 || rounding <= kShareOfInertia * model.inertia) return;
    double total = model.inertia;
    for (std::uint32_t i = 0; i < model.dimensions; ++i) {
        double rows = 0;
        double mean = 0;
        for (std::size_t cluster = 0; cluster < model.sizes.size(); ++cluster) {
            const auto size = static_cast<double>(model.sizes[cluster]);
            const double gap = model.matrix().row(cluster)[i] - mean;
            if (size == 0) continue;
            total += gap * gap * size * rows / (rows + size);
            mean += gap * size / (rows += size);
        }
        pg::check_interrupts();
    }
    if (rounding <= kShareOfTotal * total) return;
    throw Error(
        sqlstate::numeric_value_out_of_range,
        {concat(values, " are too large for how little they differ"),
         concat("A model's centroids are of type real, which has 7 digits. Rounding the rows "
                "to that has a squared error of ",
                rounding, ", beside an inertia of ", model.inertia, "."),
         "Subtract a typical value in a view, or use quarry.segment, which does so itself."});
}

void check_precision(const Model& model, double rounding, const pg::Column& vector) {
    check_precision(model, rounding, "the values in column " + pg::quoted(vector.name));
}

PointEncoder::PointEncoder(Relation relation, PointColumns columns)
    : relation_(RelationGetRelid(relation)),
      columns_(std::move(columns)),
      element_type_(element_of(columns_.vector.type)),
      reader_(reader_for(columns_.vector.type)) {}

PointEncoder::PointEncoder(client::Worker& worker)
    : relation_(worker.arguments().get<Oid>()),
      columns_(get_columns(worker.arguments(), relation_.get())),
      element_type_(element_of(columns_.vector.type)),
      reader_(reader_for(columns_.vector.type)) {}

void PointEncoder::share(protocol::Writer& out) const {
    out.put(RelationGetRelid(relation_.get())).put_array<AttrNumber>(columns_.numbers());
}

// Of a detoasted array of float8 or numeric that has proved to be a vector.
std::span<const double> PointEncoder::exact_values(Datum array) {
    auto* values = reinterpret_cast<ArrayType*>(DatumGetPointer(array));
    const auto count = static_cast<std::size_t>(ARR_DIMS(values)[0]);
    if (element_type_ != NUMERICOID)
        return {reinterpret_cast<const double*>(ARR_DATA_PTR(values)), count};
    const source::ColumnType& type = *source::ColumnType::named("numeric");
    const pg::ArrayElements elements(array);
    exact_.resize(count);
    for (std::size_t i = 0; i < count; ++i) exact_[i] = type.number(elements.values[i]);
    return exact_;
}

std::optional<Vector> PointEncoder::read(Datum value) {
    if (element_type_ == FLOAT4OID || !OidIsValid(element_type_))
        return reader_.read_complete(value);
    ArrayType* array = pg::guard([&] { return DatumGetArrayTypeP(value); });
    value = PointerGetDatum(is_integer(element_type_) ? as_doubles(array) : array);
    const std::optional<Vector> point = reader_.read_complete(value);
    if (!point) return point;
    const std::span<const double> exact = exact_values(value);
    errors_.resize(exact.size());
    for (std::size_t i = 0; i < exact.size(); ++i) {
        const double error = exact[i] - (*point)[i];
        errors_[i].sum += error;
        errors_[i].squares += error * error;
    }
    ++rounded_rows_;
    return point;
}

void PointEncoder::add(const source::Row& row) {
    const bool used = source::use_vector(
        row, relation_.get(), columns_.key, [&](Datum value) { return read(value); },
        [&](Vector point) { add_point(point, row); });
    losses_.skipped += used ? 0 : 1;
}

// An error that every row shares, as in a constant dimension, moves no row from another.
Losses PointEncoder::losses() const {
    Losses all = losses_;
    for (const auto& [sum, squares] : errors_) {
        const double centred = squares - sum * sum / static_cast<double>(rounded_rows_);
        all.rounding += centred > 1e-6 * squares ? centred : 0;
    }
    return all;
}

Losses read_points(const source::Source& source, const PointColumns& columns,
                   const std::function<void(Vector)>& receive) {
    PointReceiver receiver(source.relation(), columns, receive);
    source.feed(receiver);
    return receiver.losses();
}

}  // namespace quarry::kmeans
