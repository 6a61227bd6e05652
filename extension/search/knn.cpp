// quarry.knn, knn_join, tensor_search and tensor_join, and their forms for keys of any type.
#include "extension/search/knn.h"

#include "extension/pg/excerpt.h"
#include "extension/pg/keys.h"
#include "extension/pg/vectors.h"
#include "extension/search/join.h"
#include "extension/search/shards.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
}

namespace quarry::search {

std::optional<Metric> next_metric(pg::Call& call) {
    const std::optional<std::string> name = call.next_text();
    if (!name) return std::nullopt;
    if (const std::optional<Metric> metric = pg::find_metric(*name)) return metric;
    throw Error(sqlstate::invalid_parameter_value,
                {.message = concat("unknown metric ", pg::excerpt(*name)),
                 .hint = "The metrics are cosine, l2 and ip."});
}

void require_integer_keys(const char* function, std::initializer_list<KeyedRelation> relations) {
    const auto* odd = std::ranges::find_if(
        relations, [](const auto& own) { return !pg::is_integer(own.key.type); });
    if (odd == relations.end()) return;
    std::string types;
    std::string names;
    for (const auto& [relation, key] : relations) {
        types += concat("NULL::", pg::call(format_type_be, key.type), ", ");
        names += concat(pg::guard([own = relation] {
                            const Datum name = DirectFunctionCall1(
                                regclassout, ObjectIdGetDatum(RelationGetRelid(own)));
                            return quote_literal_cstr(DatumGetCString(name));
                        }),
                        ", ");
    }
    throw Error(sqlstate::datatype_mismatch,
                {.message = concat("key column ", pg::quoted(odd->key.name), " of ",
                                   pg::name_of(odd->relation), " has type ",
                                   pg::call(format_type_be, odd->key.type), ", but quarry.",
                                   function, " returns bigint"),
                 .hint = concat("Call quarry.", function, "_as(", types, names, "...).")});
}

namespace {

// What sets the functions for vectors apart from those for tensors.
struct Family {
    const char* search;
    const char* join;
    const char* column;
    const char* query_column;
    bool tensors;

    RelationArguments next_columns(pg::Call& call, Oid source) const {
        return {.oid = source,
                .vector = {column, call.next_name()},
                .key = {"key_column", call.next_name()},
                .tensors = tensors,
                .with_shards = true};
    }
    std::optional<Metric> next_metric(pg::Call& call) const {
        return tensors ? Metric::ip : search::next_metric(call);
    }
    // Tensors are ranked by the negated score.
    Datum shown(double distance) const { return Float8GetDatum(tensors ? 0 - distance : distance); }
};

constexpr Family kVectors{"knn", "knn_join", "vector_column", "query_vector_column", false};
constexpr Family kTensors{"tensor_search", "tensor_join", "tensor_column", "query_tensor_column",
                          true};

Datum knn(pg::Call& call, const Family& family, KeyType key_type) {
    client::JobRecord record;
    const client::JobTimer timer(record);
    const Oid source = DatumGetObjectId(call.next_required("source"));
    const pg::Value query = call.next();
    const std::uint64_t k = call.next_count("k", {0});
    RelationArguments arguments = family.next_columns(call, source);
    const std::optional<Metric> metric = arguments.metric = family.next_metric(call);
    Corpus corpus(arguments);
    if (!key_type) require_integer_keys(family.search, {{corpus.relation(), corpus.key()}});
    const pg::KeyCast cast(corpus.key(), key_type.value_or(INT8OID));

    pg::Rows rows(call);
    if (!query) return pg::Rows::done();
    const Vector vector = family.tensors ? read_tensor(*query) : pg::real_vector(*query);
    const std::size_t length = vector.size();
    const auto dimensions = family.tensors ? kRagged : static_cast<std::uint32_t>(length);
    corpus.expect_dimensions(dimensions);
    if (k == 0) return pg::Rows::done();

    client::Activity activity(family.search, "searching");
    const Spec spec = plan(corpus, {metric ? *metric : corpus.default_metric(), dimensions}, k,
                           {1, length}, activity);
    const auto emit = [&](const Neighbour& row) {
        rows.add({cast(row.key), family.shown(row.distance)});
    };
    shards::find_neighbours(corpus, {spec, k, {vector, std::span(&length, 1)}, nullptr, emit},
                            std::nullopt, activity, record);
    return pg::Rows::done();
}

Datum knn_join(pg::Call& call, const Family& family, KeyType query_key_type, KeyType key_type) {
    client::JobRecord record;
    const client::JobTimer timer(record);
    const Oid queries_oid = DatumGetObjectId(call.next_required("queries"));
    const Oid source = DatumGetObjectId(call.next_required("source"));
    const std::uint64_t k = call.next_count("k", {0});
    RelationArguments arguments = family.next_columns(call, source);
    const std::optional<Metric> metric = arguments.metric = family.next_metric(call);
    Corpus corpus(arguments);
    const Readable left({queries_oid,
                         {family.query_column, call.next_name()},
                         {"query_key_column", call.next_name()},
                         family.tensors});
    const pg::Column& query_key = left.key;
    if (!key_type) {
        require_integer_keys(
            family.join, {{left.source.relation(), query_key}, {corpus.relation(), corpus.key()}});
    }
    const pg::KeyCast query_cast(query_key, query_key_type.value_or(INT8OID));
    const pg::KeyCast cast(corpus.key(), key_type.value_or(INT8OID));
    Join join(corpus, query_key, DatumGetBool(call.next_required("exclude_self")));

    pg::Rows rows(call);
    client::Activity activity(family.join, "reading queries");
    Queries queries(
        left, [&](std::uint32_t dimensions) { corpus.expect_dimensions(dimensions); }, activity);
    const auto emit = [&](pg::Value key, const Neighbour& row) {
        rows.add({query_cast(key), cast(row.key), family.shown(row.distance),
                  Int32GetDatum(static_cast<int>(row.rank))});
    };
    join.run(queries, {k, metric, emit}, activity, record);
    return pg::Rows::done();
}

Datum knn_join_as(pg::Call& call, const Family& family) {
    const Oid query_key_type = call.next_type();
    return knn_join(call, family, query_key_type, call.next_type());
}

}  // namespace

QUARRY_FUNCTION(knn) { return knn(call, kVectors, std::nullopt); }
QUARRY_FUNCTION(knn_as) { return knn(call, kVectors, call.next_type()); }
QUARRY_FUNCTION(knn_join) { return knn_join(call, kVectors, std::nullopt, std::nullopt); }
QUARRY_FUNCTION(knn_join_as) { return knn_join_as(call, kVectors); }

QUARRY_FUNCTION(tensor_search) { return knn(call, kTensors, std::nullopt); }
QUARRY_FUNCTION(tensor_search_as) { return knn(call, kTensors, call.next_type()); }
QUARRY_FUNCTION(tensor_join) { return knn_join(call, kTensors, std::nullopt, std::nullopt); }
QUARRY_FUNCTION(tensor_join_as) { return knn_join_as(call, kTensors); }

}  // namespace quarry::search
