#include "extension/kmeans/model.h"

#include "extension/pg/excerpt.h"
#include "extension/pg/memory.h"
#include "extension/pg/varlena.h"
#include "extension/pg/vectors.h"
#include "kernels/core/tile.h"
#include "kernels/kmeans/sample.h"

extern "C" {
#include <access/htup_details.h>
#include <catalog/pg_type.h>
#include <funcapi.h>
#include <utils/array.h>
#include <utils/builtins.h>
#include <utils/typcache.h>
}

namespace quarry::kmeans {
namespace {

constexpr int kFormat = 1;

enum Field : std::uint8_t {
    kCentroids,
    kSizes,
    kInertia,
    kIterations,
    kConverged,
    kMetric,
    kFormatField,
    kFields
};

constexpr std::array<Oid, kFields> kFieldTypes{FLOAT4ARRAYOID, INT8ARRAYOID, FLOAT8OID, INT4OID,
                                               BOOLOID,        TEXTOID,      INT4OID};

struct Fields {
    std::array<Datum, kFields> values;
    std::array<bool, kFields> nulls;
};

// For use under a guard.
void check_declaration(TupleDesc fields) {
    bool fits = fields->natts == kFields;
    for (int i = 0; fits && i < kFields; ++i)
        fits = TupleDescAttr(fields, i)->atttypid == kFieldTypes[i];
    if (!fits) elog(ERROR, "type quarry.kmeans_model does not match quarry's library");
}

Fields fields_of(Datum value) {
    return pg::guard([&] {
        HeapTupleData tuple{};
        tuple.t_data = DatumGetHeapTupleHeader(value);
        tuple.t_len = HeapTupleHeaderGetDatumLength(tuple.t_data);
        TupleDesc declared = lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(tuple.t_data),
                                                    HeapTupleHeaderGetTypMod(tuple.t_data));
        check_declaration(declared);
        Fields fields{};
        heap_deform_tuple(&tuple, declared, fields.values.data(), fields.nulls.data());
        ReleaseTupleDesc(declared);
        return fields;
    });
}

ArrayType* array_of(Datum value) {
    return pg::guard([&] { return DatumGetArrayTypeP(value); });
}

template <typename T>
Datum make_array(std::span<const T> elements, Oid type,
                 std::initializer_list<std::size_t> lengths) {
    const std::size_t head = ARR_OVERHEAD_NONULLS(lengths.size());
    auto* array = static_cast<ArrayType*>(pg::call(palloc, head + elements.size_bytes()));
    std::memset(array, 0, head);
    SET_VARSIZE(array, head + elements.size_bytes());
    array->ndim = static_cast<int>(lengths.size());
    array->elemtype = type;
    for (int i = 0; const std::size_t length : lengths) {
        ARR_DIMS(array)[i] = static_cast<int>(length);
        ARR_LBOUND(array)[i++] = 1;
    }
    copy_to(elements, reinterpret_cast<T*>(ARR_DATA_PTR(array)));
    return PointerGetDatum(array);
}

Metric metric_named(const std::string& name) {
    const std::optional<Metric> metric = pg::find_metric(name);
    if (metric && *metric != Metric::ip) return *metric;
    throw Error(sqlstate::invalid_parameter_value,
                {.message = concat("k-means has no metric ", pg::excerpt(name)),
                 .hint = "Its metrics are l2 and cosine."});
}

Metric metric_in(Datum name) {
    return metric_named(pg::guard([&] { return TextDatumGetCString(name); }));
}

Error bad_model(std::string message) {
    return {sqlstate::invalid_parameter_value,
            {.message = std::move(message),
             .hint = "Pass a model that quarry.kmeans_fit or quarry.kmeans returned."}};
}

std::vector<std::int64_t> read_sizes(Datum value, std::size_t k) {
    ArrayType* array = array_of(value);
    if (ARR_NDIM(array) != 1 || std::cmp_not_equal(ARR_DIMS(array)[0], k) ||
        array_contains_nulls(array)) {
        throw bad_model(concat("the model has ", k, " centroids, but not as many sizes"));
    }
    const auto* sizes = reinterpret_cast<const std::int64_t*>(ARR_DATA_PTR(array));
    return {sizes, sizes + k};
}

}  // namespace

std::uint32_t next_k(pg::Call& call) {
    const std::uint32_t k = call.next_count("k", {1});
    if (k <= kMaxClusters) return k;
    throw Error(sqlstate::program_limit_exceeded,
                {concat("k is ", k, ", but the limit is ", kMaxClusters)});
}

Metric next_metric(pg::Call& call) { return metric_in(call.next_required("metric")); }

double next_tolerance(pg::Call& call) {
    const double tolerance = DatumGetFloat8(call.next_required("tolerance"));
    if (std::isfinite(tolerance) && tolerance >= 0) return tolerance;
    throw Error(
        sqlstate::invalid_parameter_value,
        {concat("tolerance must be a finite number that is not negative, but is ", tolerance)});
}

void check_model_size(std::size_t k, std::size_t dimensions) {
    if (k * dimensions <= kMaxCentroidValues) return;
    throw Error(
        sqlstate::program_limit_exceeded,
        {.message = concat(k, " centroids of ", dimensions, " dimensions are more than the ",
                           kMaxCentroidValues, " values that an array holds"),
         .hint = concat("With vectors of this length, k can be at most ",
                        kMaxCentroidValues / dimensions, ".")});
}

Matrix read_centroids(Datum array, Metric metric, const char* name) {
    ArrayType* values = array_of(array);
    if (ARR_NDIM(values) != 2) {
        throw Error(sqlstate::invalid_parameter_value,
                    {.message = concat(name, " must be a two-dimensional array, not a ",
                                       ARR_NDIM(values), "-dimensional one"),
                     .hint = "It has a row for each cluster, as in {{0,0},{5,5}}. array_agg makes "
                             "one from vectors."});
    }
    const auto k = static_cast<std::size_t>(ARR_DIMS(values)[0]);
    const auto dimensions = static_cast<std::uint32_t>(ARR_DIMS(values)[1]);
    if (k > kMaxClusters || dimensions > kMaxDimensions) {
        throw Error(sqlstate::program_limit_exceeded,
                    {concat(name, " is ", k, " by ", dimensions, ", but the limit is ",
                            kMaxClusters, " by ", kMaxDimensions)});
    }
    if (array_contains_nulls(values)) {
        throw Error(sqlstate::null_value_not_allowed, {concat(name, " must not contain a NULL")});
    }
    const Matrix centroids{{reinterpret_cast<const float*>(ARR_DATA_PTR(values)), k * dimensions},
                           dimensions};
    for (std::size_t i = 0; i < k; ++i) {
        pg::check_interrupts();
        try {
            pg::check_finite(centroids.row(i));
            if (metric == Metric::cosine && norm(centroids.row(i)) == 0) {
                throw Error(sqlstate::data_exception, {"a centroid must not be zero under cosine"});
            }
        } catch (Error& error) {
            error.set_detail(concat("Row ", i + 1, " of ", name, "."));
            throw;
        }
    }
    return centroids;
}

Model read_model(Datum value) {
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    const auto [values, nulls] = fields_of(value);
    if (nulls[kFormatField] || nulls[kCentroids] || nulls[kMetric]) {
        throw bad_model("a model's centroids, metric and format must not be NULL");
    }
    if (const int format = DatumGetInt32(values[kFormatField]); format != kFormat) {
        throw Error(sqlstate::feature_not_supported,
                    {.message = concat("the model has format ", format,
                                       ", but this quarry reads format ", kFormat),
                     .hint = "Upgrade quarry, or fit the model again."});
    }
    Model model{{metric_in(values[kMetric])}};
    const Matrix centroids =
        read_centroids(values[kCentroids], model.metric, "the model's centroids");
    model.dimensions = centroids.dimensions;
    append(model.centroids, centroids.values);
    if (!nulls[kSizes]) model.sizes = read_sizes(values[kSizes], centroids.rows());
    if (!nulls[kIterations]) model.iterations = std::max(DatumGetInt32(values[kIterations]), 0);
    return model;
}

Datum return_model(const pg::Call& call, const Model& model) {
    if (model.sizes.empty()) {
        call.info()->isnull = true;
        return 0;
    }
    Fields fields{
        {make_array<float>(model.centroids, FLOAT4OID, {model.sizes.size(), model.dimensions}),
         make_array<std::int64_t>(model.sizes, INT8OID, {model.sizes.size()}),
         Float8GetDatum(model.inertia),
         Int32GetDatum(static_cast<int>(std::min<std::uint32_t>(model.iterations, INT32_MAX))),
         BoolGetDatum(model.converged), pg::text_datum(pg::metric_name(model.metric)),
         Int32GetDatum(kFormat)},
        {}};
    return pg::guard([&] {
        TupleDesc declared = nullptr;
        if (get_call_result_type(call.info(), nullptr, &declared) != TYPEFUNC_COMPOSITE) {
            elog(ERROR, "a function's declaration does not match quarry's library");
        }
        check_declaration(declared);
        return HeapTupleGetDatum(
            heap_form_tuple(declared, fields.values.data(), fields.nulls.data()));
    });
}

std::uint64_t fingerprint_of(Metric metric, const Matrix& centroids) {
    return hash_values(centroids.values, std::uint64_t{centroids.dimensions} << 8 |
                                             static_cast<std::uint64_t>(metric));
}

LocalModel::LocalModel(Datum value)
    : model_(read_model(value)),
      fingerprint_(fingerprint_of(model_.metric, model_.matrix())),
      centring_(model_.metric, model_.matrix(), executor_),
      nearest_(centring_, executor_) {}

LocalModel& LocalModel::cached(const pg::Call& call, Datum value) {
    struct Cache {
        std::string bytes;
        std::optional<LocalModel> model;
    };
    auto& cache = pg::kept_between_calls<Cache>(call);

    const std::string_view bytes = pg::stored_bytes(value);
    if (cache.model && cache.bytes == bytes) return *cache.model;
    cache.model.reset();
    cache.bytes = bytes;
    return cache.model.emplace(value);
}

Assignment LocalModel::assign(Vector row) {
    if (row.size() != model_.dimensions)
        throw pg::length_mismatch("vector", row.size(), "the model", model_.dimensions);
    return nearest_.assign(row, scratch_);
}

// quarry.centroids(model)
QUARRY_FUNCTION(centroids) {
    pg::Rows rows(call);
    const Model model = read_model(call[0]);
    const pg::Scratch memory;
    for (std::size_t i = 0; i < model.matrix().rows(); ++i) {
        pg::check_interrupts();
        const pg::Scratch::Use use(memory);
        rows.add({Int32GetDatum(static_cast<int>(i + 1)),
                  model.sizes.empty() ? std::nullopt : pg::Value(Int64GetDatum(model.sizes[i])),
                  make_array(model.matrix().row(i), FLOAT4OID, {model.dimensions})});
    }
    return pg::Rows::done();
}

}  // namespace quarry::kmeans
