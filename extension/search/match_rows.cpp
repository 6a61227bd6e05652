// quarry.match_rows and match_rows_as: the tensor join, over tensors that are made on the way.
#include <set>

#include "extension/client/settings.h"
#include "extension/pg/array.h"
#include "extension/pg/keys.h"
#include "extension/pg/memory.h"
#include "extension/pg/payload.h"
#include "extension/pg/vectors.h"
#include "extension/search/knn.h"
#include "extension/search/queries.h"
#include "extension/search/records.h"
#include "extension/search/tensor_store.h"
#include "extension/storage/tensor_datum.h"
#include "kernels/tensor/corpus.h"

extern "C" {
#include <catalog/pg_type.h>
}

namespace quarry::search {
namespace {

std::set<std::string> names_in(Datum array) {
    const std::vector<std::string> names = pg::strings_in(array, "columns");
    if (names.empty())
        throw Error(sqlstate::invalid_parameter_value, {"columns must not be empty"});
    return {names.begin(), names.end()};
}

// Less the keys, and the types whose text says nothing to a reader.
std::set<std::string> shared_columns(const Records& queries, const Records& source) {
    const auto is_readable = [](Oid type) {
        return type != BYTEAOID && !tensor::is_tensor_type(type) && type != FLOAT4ARRAYOID &&
               type != FLOAT8ARRAYOID && !pg::is_pgvector_type(type);
    };
    const std::vector<pg::Column> columns = pg::columns_of(queries.relation());
    std::set<std::string> shared;
    for (const pg::Column& column : columns) {
        const std::optional<pg::Column> other = pg::find_column(source.relation(), column.name);
        if (other && column.name != queries.key().name && column.name != source.key().name &&
            is_readable(column.type) && is_readable(other->type)) {
            shared.insert(column.name);
        }
    }
    if (!shared.empty()) return shared;
    throw Error(sqlstate::undefined_column,
                {concat(pg::name_of(queries.relation()), " and ", pg::name_of(source.relation()),
                        " share no column to compare"),
                 concat("The first has ", pg::listed(columns), ", and the second has ",
                        pg::listed(pg::columns_of(source.relation())), "."),
                 "Columns are matched by name: rename them in a view. A key is compared only if "
                 "columns names it."});
}

// A distance that k of a query's guesses are within. It can then skip its commonest terms from the
// first row on. No bound changes the answer.
double bound_from(std::span<const std::uint32_t> guesses, Vector query, TensorStore& rows) {
    double bound = -HUGE_VAL;
    for (const std::uint32_t number : guesses) {
        const Vector row = number < rows.size() ? rows.at(number).values : Vector();
        bound = std::max(bound, row.empty() ? 0 : tensor::row_distance(Metric::ip, row, query));
    }
    return bound;
}

// As many queries as one job takes. They are weighed when their turn comes, and so never spill.
struct MatchBatch : QueryBatch {
    Spec spec{.metric = Metric::ip, .dimensions = kRagged, .light_terms_are_common = true};
    std::vector<double> bounds;  // none if k is more than the guesses
    std::uint64_t records = 0;   // with those that can match nothing
    bool is_last = false;

    MatchBatch(Records::Reader& queries, std::uint64_t k, TensorStore& rows) {
        const std::size_t most_bytes = client::cluster_settings().job_bytes();
        // Address space only: growing by steps would copy, and touch twice the pages.
        values.reserve(most_bytes / sizeof(float));
        for (std::size_t bytes = 0; keys.size() < kMaxCoarseScanQueries && bytes < most_bytes;
             ++records) {
            const std::optional<Row> query = queries.next();
            is_last = !query;
            if (is_last) return;
            if (query->values.empty()) continue;
            if (keys.empty()) {
                spec.k = static_cast<std::uint32_t>(std::min<std::uint64_t>(
                    {k, rows.size() + 1, largest_round(spec, query->values.size(), 1)}));
            }
            add(*query);
            bytes += query_bytes(spec, query->values.size()) + query->payload.size();
            if (spec.k > tensor::Guesses().size()) continue;
            const tensor::Guesses guesses = queries.guesses();
            bounds.push_back(bound_from(std::span(guesses).first(spec.k), query->values, rows));
        }
    }
};

// Finds the matches of a batch of queries, in one round unless k is huge or keys repeat.
class Matcher {
public:
    using Emit = std::function<void(pg::Value query_key, pg::Value key, double score, int rank)>;

    Matcher(const Records& queries, const Records& source, std::uint32_t k, bool exclude_self,
            Emit emit)
        : k_(k),
          query_storage_(pg::Storage::of(queries.key().type)),
          storage_(pg::Storage::of(source.key().type)),
          emit_(std::move(emit)) {
        if (exclude_self) same_key_.emplace(queries.key(), source.key());
    }

    void run(Records::Reader& queries, TensorStore& rows, client::Activity& activity,
             client::JobRecord& record) {
        // The next batch is weighed while the engine searches for this one.
        std::unique_ptr<MatchBatch> next;
        const std::function<void()> weigh_next = [&] {
            if (!next)
                next = std::make_unique<MatchBatch>(queries,
                                                    std::uint64_t{k_} + (same_key_ ? 1 : 0), rows);
        };
        for (std::uint64_t done = 0;;) {
            weigh_next();
            const MatchBatch batch = std::move(*std::exchange(next, nullptr));
            const Sources sources{.indexes = {}, .others = [&](Scorer& scorer) {
                                      rows.send(scorer, done > 0 || !batch.is_last, weigh_next);
                                  }};
            if (!batch.keys.empty()) match(batch, sources, activity, record);
            activity.reach((done += batch.records) * rows.size());
            if (batch.is_last) return rows.release();
        }
    }

private:
    void match(const MatchBatch& batch, const Sources& sources, client::Activity& activity,
               client::JobRecord& record) {
        QueryList list = batch.list();
        list.max_distances = batch.bounds;
        const Hits hits = run_round({batch.spec, list, {}}, sources, activity, record);
        for (std::size_t query = 0; query < batch.keys.size(); ++query) {
            found_ = 0;
            std::optional<Rank> after = take(batch.keys[query], hits, query, batch.spec.k);
            const Vector tensor = list.at(query, kRagged);
            const std::size_t length = tensor.size();
            for (Round round{batch.spec, {tensor, std::span(&length, 1)}, {}}; after;) {
                round.after = std::span(&*after, 1);
                round.spec.k = next_round_size(round.spec, round.queries);
                after = take(batch.keys[query], run_round(round, sources, activity, record), 0,
                             round.spec.k);
            }
        }
    }

    // Returns where to go on, if there may be more matches and they are needed.
    std::optional<Rank> take(std::string_view payload, const Hits& hits, std::size_t query,
                             std::uint32_t asked) {
        for (std::size_t hit = hits.begin(query); hit < hits.end(query); ++hit) {
            pg::check_interrupts();
            const double score = -hits.rank(hit).distance;
            if (!(score > 0)) return std::nullopt;
            const pg::Scratch::Use use(row_memory_);
            const pg::Value query_key = pg::read_payload(payload, 0, query_storage_);
            const pg::Value key = pg::read_payload(hits.payload(hit), 0, storage_);
            if (same_key_ && (*same_key_)(query_key, key)) continue;
            emit_(query_key, key, std::min(score, 1.0), static_cast<int>(++found_));
            if (found_ == k_) return std::nullopt;
        }
        if (hits.count(query) < asked) return std::nullopt;
        return hits.rank(hits.end(query) - 1);
    }

    std::uint32_t k_;
    pg::Storage query_storage_;
    pg::Storage storage_;
    Emit emit_;
    std::optional<pg::KeyEquality> same_key_;
    pg::Scratch row_memory_;
    std::uint32_t found_ = 0;  // for the current query
};

// (queries, source, k, columns, exclude_self, key_column, query_key_column)
Datum match_rows(pg::Call& call, KeyType query_key_type, KeyType key_type) {
    client::JobRecord record;
    const client::JobTimer timer(record);
    const Oid queries_oid = DatumGetObjectId(call.next_required("queries"));
    const Oid source_oid = DatumGetObjectId(call.next_required("source"));
    const std::uint32_t k = call.next_count("k", {0});
    const pg::Value named = call.next();
    const bool exclude_self = DatumGetBool(call.next_required("exclude_self"));
    const pg::ColumnArgument key{"key_column", call.next_name()};
    const std::optional<std::string> query_key = call.next_name();
    Records source(source_oid, key);
    Records left(queries_oid, {"query_key_column",
                               query_key || queries_oid != source_oid ? query_key : key.name});
    const std::set<std::string> names = named ? names_in(*named) : shared_columns(left, source);
    for (Records* side : {&left, &source}) side->select(std::vector(names.begin(), names.end()));
    if (!key_type) {
        require_integer_keys("match_rows",
                             {{left.relation(), left.key()}, {source.relation(), source.key()}});
    }
    const pg::KeyCast query_cast(left.key(), query_key_type.value_or(INT8OID));
    const pg::KeyCast cast(source.key(), key_type.value_or(INT8OID));
    pg::Rows rows(call);
    Matcher matcher(
        left, source, k, exclude_self,
        [&](pg::Value query_id, pg::Value id, double score, int rank) {
            rows.add({query_cast(query_id), cast(id), Float8GetDatum(score), Int32GetDatum(rank)});
        });
    if (k == 0) return pg::Rows::done();

    client::Activity activity("match_rows", "reading rows");
    using Shared = tensor::RecordWeigher::Shared;
    using Side = tensor::TermCounts::Side;
    const bool one_side = queries_oid == source_oid && left.key().number == source.key().number;
    tensor::TermCounts counts;
    if (!one_side) left.read(counts, Side::queries, activity);
    source.read(counts, Side::source, activity);

    const Shared with_itself = exclude_self ? Shared::by_two_records : Shared::all;
    tensor::RecordWeigher weigher(counts, one_side ? with_itself : Shared::by_both_sides);
    activity.begin("weighing", counts.records(Side::source));
    TensorStore tensors;
    for (Records::Reader reader(source, weigher); const std::optional<Row> row = reader.next();) {
        tensors.add(*row);
        activity.step();
    }

    activity.begin("searching",
                   tensors.size() * counts.records(one_side ? Side::source : Side::queries));
    Records::Reader queries(one_side ? source : left, weigher);
    matcher.run(queries, tensors, activity, record);
    return pg::Rows::done();
}

}  // namespace

QUARRY_FUNCTION(match_rows) { return match_rows(call, std::nullopt, std::nullopt); }

QUARRY_FUNCTION(match_rows_as) {
    const Oid query_key_type = call.next_type();
    return match_rows(call, query_key_type, call.next_type());
}

}  // namespace quarry::search
