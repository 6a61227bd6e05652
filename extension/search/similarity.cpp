// quarry.similarity_join: an exact search whose limit starts at the distance. A round returns a
// bounded number of rows for each query, and queries that may have more go on to larger rounds. So
// no process holds more than one round's pairs, and the engine nothing while they are returned.
#include <cmath>

#include "extension/pg/keys.h"
#include "extension/pg/memory.h"
#include "extension/search/knn.h"
#include "extension/search/queries.h"

extern "C" {
#include <catalog/pg_type.h>
}

namespace quarry::search {
namespace {

// Enough for most searches for duplicates. A query that fills a round has already cost more to
// return than the next pass will.
constexpr std::uint32_t kFirstRound = 32;
constexpr std::uint32_t kGrowth = 16;

class PairFinder {
public:
    using Emit = std::function<void(std::string_view query_key, pg::Value key, double distance)>;

    PairFinder(Corpus& corpus, client::Activity& activity, client::JobRecord& record, Emit emit)
        : corpus_(corpus), activity_(activity), record_(record), emit_(std::move(emit)) {}

    void run(Spec spec, const QueryBatch& batch) {
        std::vector<Open> open(batch.keys.size());
        for (std::size_t i = 0; i < open.size(); ++i) open[i].query = i;
        open = round({spec, batch.list(), {}}, batch, open);
        while (!open.empty()) {
            // One more than there are rows shows that none is left.
            spec.k = static_cast<std::uint32_t>(std::min<std::uint64_t>(
                {std::uint64_t{spec.k} * kGrowth, largest_round(spec, spec.dimensions, 1),
                 corpus_.estimated_rows() + 1}));
            const std::size_t most = largest_batch(spec, spec.dimensions);
            const std::vector<Open> all = std::exchange(open, {});
            for (std::span<const Open> rest = all; !rest.empty();) {
                const std::span<const Open> some = rest.first(std::min(most, rest.size()));
                std::ranges::copy(resume(spec, batch, some), std::back_inserter(open));
                rest = rest.subspan(some.size());
            }
        }
    }

private:
    struct Open {
        std::size_t query = 0;
        Rank after;
    };

    std::vector<Open> resume(const Spec& spec, const QueryBatch& batch,
                             std::span<const Open> open) {
        BigVector<float> values;
        std::vector<Rank> after;
        for (const Open& own : open) {
            append(values, batch.list().at(own.query, spec.dimensions));
            after.push_back(own.after);
        }
        return round({spec, {values}, after}, batch, open);
    }

    // Returns the queries that filled it.
    std::vector<Open> round(const Round& round, const QueryBatch& batch,
                            std::span<const Open> open) {
        const Hits hits = corpus_.search(round, activity_, record_);
        const client::Activity::Phase phase(activity_, "returning pairs");
        std::vector<Open> filled;
        for (std::size_t i = 0; i < open.size(); ++i) {
            for (std::size_t hit = hits.begin(i); hit < hits.end(i); ++hit) {
                pg::check_interrupts();
                const pg::Scratch::Use use(row_memory_);
                const auto [visible, key, group] = corpus_.resolve(hits, hit);
                if (visible) emit_(batch.keys[open[i].query], key, hits.rank(hit).distance);
            }
            if (hits.count(i) < round.spec.k) continue;
            filled.push_back({open[i].query, hits.rank(hits.end(i) - 1)});
        }
        return filled;
    }

    Corpus& corpus_;
    client::Activity& activity_;
    client::JobRecord& record_;
    Emit emit_;
    pg::Scratch row_memory_;
};

double next_max_distance(pg::Call& call) {
    const double distance = DatumGetFloat8(call.next_required("max_distance"));
    if (!std::isnan(distance)) return distance;
    throw Error(sqlstate::invalid_parameter_value,
                {.message = "max_distance must be a number, but is NaN",
                 .hint = "Pass 'Infinity' for every pair that has a distance."});
}

Datum similarity_join(pg::Call& call, KeyType query_key_type, KeyType key_type) {
    constexpr const char* kName = "similarity_join";
    client::JobRecord record;
    const client::JobTimer timer(record);
    const Oid queries_oid = DatumGetObjectId(call.next_required("queries"));
    const Oid source = DatumGetObjectId(call.next_required("source"));
    const double max_distance = next_max_distance(call);
    const bool exclude_self = DatumGetBool(call.next_required("exclude_self"));
    RelationArguments right{
        source, {"vector_column", call.next_name()}, {"key_column", call.next_name()}};
    right.metric = next_metric(call);
    Corpus corpus(right);
    const Readable left({queries_oid,
                         {"query_vector_column", call.next_name()},
                         {"query_key_column", call.next_name()}});
    const pg::Column& left_key = left.key;
    if (!key_type) {
        require_integer_keys(
            kName, {{left.source.relation(), left_key}, {corpus.relation(), corpus.key()}});
    }
    const pg::KeyCast query_cast(left_key, query_key_type.value_or(INT8OID));
    const pg::KeyCast cast(corpus.key(), key_type.value_or(INT8OID));
    std::optional<pg::KeyEquality> same_key;
    if (exclude_self) same_key.emplace(left_key, corpus.key());

    pg::Rows rows(call);
    client::Activity activity(kName, "reading queries");
    Queries queries(
        left, [&](std::uint32_t dimensions) { corpus.expect_dimensions(dimensions); }, activity);
    if (queries.size() == 0) return pg::Rows::done();
    const Spec spec{.metric = right.metric ? *right.metric : corpus.default_metric(),
                    .dimensions = queries.dimensions(),
                    .k = kFirstRound,
                    .with_payloads = corpus.needs_payloads(),
                    .max_distance = max_distance};
    // Rounds resume by the rows' ids, which a second scan of a view need not repeat.
    activity.begin("reading rows", 0);
    corpus.keep_rows();

    activity.begin("searching", corpus.estimated_rows() * queries.size());
    const pg::Storage storage = pg::Storage::of(left_key.type);
    const auto emit = [&](std::string_view payload, pg::Value key, double distance) {
        const pg::Value query_key = pg::read_payload(payload, 0, storage);
        if (same_key && (*same_key)(query_key, key)) return;
        rows.add({query_cast(query_key), cast(key), Float8GetDatum(distance)});
    };
    PairFinder finder(corpus, activity, record, emit);
    for (std::uint64_t done = 0; done < queries.size();) {
        const QueryBatch batch = queries.next(spec);
        finder.run(spec, batch);
        activity.reach((done += batch.keys.size()) * corpus.estimated_rows());
    }
    return pg::Rows::done();
}

}  // namespace

QUARRY_FUNCTION(similarity_join) { return similarity_join(call, std::nullopt, std::nullopt); }

QUARRY_FUNCTION(similarity_join_as) {
    const Oid query_key_type = call.next_type();
    return similarity_join(call, query_key_type, call.next_type());
}

}  // namespace quarry::search
