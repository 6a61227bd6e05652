// Both ends of quarry.shard_metrics and quarry.shard_search.
//
//   request  the effort; tensors?, the metric, k, the type of the queries' keys or 0, the number of
//            queries; for each, its values and then its key, if keys have a type
//   answer   for each query, its hits as (1, distance, key) and then 0; the job's counts
#include "extension/search/shards.h"

#include "extension/client/settings.h"
#include "extension/pg/memory.h"
#include "extension/pg/vectors.h"
#include "extension/search/join.h"
#include "extension/shards/key_text.h"
#include "extension/shards/settings.h"
#include "extension/storage/catalog.h"
#include "extension/storage/tensor_datum.h"
#include "kernels/tensor/corpus.h"
#include "kernels/tensor/forms.h"

extern "C" {
#include <access/transam.h>
#include <catalog/pg_type_d.h>
}

namespace quarry::shards {
namespace {

using search::Neighbour;
using search::NeighbourTask;

constexpr std::array kEffort{"quarry.target_recall", "quarry.probes"};

// Only built-in types have the same OID everywhere. Any other compares only with its own kind.
constexpr Oid kLikeTheKey = FirstGenbkiObjectId;

void put_metric(Packer& out, Metric metric) { out.put_count(static_cast<std::uint64_t>(metric)); }

Metric get_metric(Unpacker& in) {
    return static_cast<Metric>(in.get_count(static_cast<std::uint64_t>(Metric::ip)));
}

// A tensor travels in its binary form, which leaves out the filter and can be checked.
void put_query(Packer& out, Vector query, bool is_tensor) {
    if (!is_tensor) return out.put_array(query);
    const tensor::View view = tensor::view_of_row(query);
    std::string bytes(tensor::binary_bytes(view.size), 0);
    tensor::write_binary(view, bytes.data());
    out.put_array<char>(bytes);
}

// It lasts as long as the buffer and the current memory context.
Vector get_query(Unpacker& in, bool is_tensor, std::vector<float>& buffer) {
    if (is_tensor) {
        std::string bytes;
        in.get_array(bytes);
        tensor::Work work("shard_search");
        return search::read_tensor(tensor::datum_of(tensor::read_binary(bytes, work), work));
    }
    in.get_array(buffer);
    if (buffer.empty() || buffer.size() > kMaxDimensions) throw in.malformed();
    pg::check_finite(buffer);
    return buffer;
}

Parameter request_for(const NeighbourTask& task, const std::optional<OwnKeys>& own) {
    const bool tensors = task.spec.dimensions == kRagged;
    const std::size_t queries = task.queries.size(task.spec.dimensions);
    Request out;
    put_settings(kEffort, out);
    out.put_count(tensors ? 1 : 0);
    put_metric(out, task.spec.metric);
    out.put_count(task.k);
    out.put_count(own ? std::min(pg::call(getBaseType, own->type), kLikeTheKey) : InvalidOid);
    out.put_count(queries);

    const pg::Settings portable;
    if (own) pg::Settings::write_portably();
    const Oid type = own ? own->type : INT8OID;
    KeyText text(type);
    const pg::Storage storage = pg::Storage::of(type);
    const pg::Scratch memory;
    for (std::size_t query = 0; query < queries; ++query) {
        pg::check_interrupts();
        const pg::Scratch::Use use(memory);
        put_query(out, task.queries.at(query, task.spec.dimensions), tensors);
        if (own) out.put_text(text.write(pg::read_payload(own->keys[query], 0, storage)));
    }
    return out.parameter();
}

// Every list comes by query and then by distance, so one hit of each is all that is held.
class Merge {
public:
    Merge(const search::Corpus& corpus, const NeighbourTask& task, std::deque<Answer>& answers,
          client::Activity& activity)
        : task_(task),
          answers_(answers),
          activity_(activity),
          heads_(answers.size()),
          keys_(corpus.key().type,
                TupleDescAttr(corpus.relation()->rd_att, corpus.key().number - 1)->atttypmod) {}

    // Takes a hit of this server's own parts.
    void add(const Neighbour& own) {
        finish_before(own.query);
        emit_before(Rank{own.distance});
        if (found_ < task_.k) task_.emit({query_, ++found_, own.distance, own.key});
    }

    void finish_before(std::size_t query) {
        for (; query_ < query; ++query_, found_ = 0, begun_ = false) {
            emit_before(std::nullopt);
            for (std::size_t shard = 0; shard < heads_.size(); ++shard) {
                while (heads_[shard]) advance(shard);
            }
        }
    }

private:
    struct Head {
        Rank rank;
        std::optional<std::string> key;
    };

    void advance(std::size_t shard) {
        pg::check_interrupts();
        Answer& in = answers_[shard];
        heads_[shard].reset();
        if (in.get_flag()) heads_[shard] = Head{{in.get<double>(), shard}, in.get_text()};
    }

    void begin() {
        std::optional<client::Activity::Phase> phase;
        if (query_ == 0) phase.emplace(activity_, "waiting for shards");
        for (std::size_t shard = 0; shard < heads_.size(); ++shard) advance(shard);
        begun_ = true;
    }

    void emit_before(const std::optional<Rank>& limit) {
        if (!begun_) begin();
        while (found_ < task_.k) {
            Head* best = nullptr;
            for (std::optional<Head>& head : heads_) {
                if (head && (best == nullptr || head->rank < best->rank)) best = &*head;
            }
            if (best == nullptr || (limit && !(best->rank < *limit))) return;
            const pg::Scratch::Use use(row_memory_);
            const Rank rank = best->rank;
            task_.emit({query_, ++found_, rank.distance, key_of(*best)});
            advance(rank.id);
        }
    }

    pg::Value key_of(Head& head) {
        try {
            return keys_.read(std::move(head.key));
        } catch (const pg::ServerError&) {
            pg::name_subject(answers_[head.rank.id].shard().subject);
            throw;
        }
    }

    const NeighbourTask& task_;
    std::deque<Answer>& answers_;
    client::Activity& activity_;
    std::vector<std::optional<Head>> heads_;  // a rank's id is its shard
    KeyText keys_;
    pg::Scratch row_memory_;
    std::size_t query_ = 0;
    std::uint64_t found_ = 0;
    bool begun_ = false;
};

// The column of the queries' keys, if they leave out their own rows.
std::optional<pg::Column> get_own_key(Unpacker& in, const pg::Column& key) {
    const auto type = static_cast<Oid>(in.get_count(kLikeTheKey));
    if (type == InvalidOid) return std::nullopt;
    if (type == kLikeTheKey) return pg::Column{0, pg::call(getBaseType, key.type), key.name};
    const char kind = pg::call(get_typtype, type);
    if (kind == '\0' || kind == TYPTYPE_PSEUDO) throw in.malformed();
    return pg::Column{0, type, key.name};
}

}  // namespace

std::vector<Metric> metrics_on(std::span<const Shard> shards, const pg::Column& vector) {
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    const Parameter request = Request().parameter();
    std::vector<Call> calls;
    for (const Shard& shard : shards)
        calls.push_back(call_of(shard, "shard_metrics", std::span(&vector.name, 1), request));
    Exchange exchange(calls);
    std::vector<Metric> metrics;
    for (Answer& in : exchange.answers()) {
        for (std::uint64_t left = in.get_count(); left > 0; --left)
            metrics.push_back(get_metric(in));
    }
    exchange.close();
    return metrics;
}

// quarry.shard_metrics(source, {vector}, request)
QUARRY_FUNCTION(shard_metrics) {
    const Arguments given(call, 1);
    const pg::OpenRelation source = pg::open_table(given.source);
    const pg::Column vector = pg::vector_column(source.get(), {"columns", given.columns[0]});
    pg::require_select(source.get(), std::array{vector.number});
    std::vector<pg::OpenRelation> tables = pg::tables_under(source.get());
    std::vector<Metric> metrics;
    if (!pg::under_row_security(source.get())) metrics = metrics_on(take_shards(tables), vector);
    for (const pg::OpenRelation& table : tables) {
        for (const pg::OpenRelation& index :
             index::indexes_on(table.get(), pg::same_column(table.get(), vector).number)) {
            metrics.push_back(index::metric_of(index.get()));
        }
    }
    Reply out(call);
    out.put_count(metrics.size());
    for (const Metric metric : metrics) put_metric(out, metric);
    return out.done();
}

void find_neighbours(search::Corpus& corpus, const NeighbourTask& task,
                     const std::optional<OwnKeys>& own, client::Activity& activity,
                     client::JobRecord& record) {
    if (corpus.shards().empty()) return search::find_neighbours(corpus, task, activity, record);
    const pg::Scratch memory;
    std::optional<Exchange> exchange;
    {
        const pg::Scratch::Use use(memory);
        const Parameter request = request_for(task, own);
        const std::array columns{corpus.vector().name, corpus.key().name};
        std::vector<Call> calls;
        for (const Shard& shard : corpus.shards())
            calls.push_back(call_of(shard, "shard_search", columns, request));
        exchange.emplace(calls);
    }
    Merge merge(corpus, task, exchange->answers(), activity);
    client::JobRecord batch;
    if (corpus.has_parts()) {
        NeighbourTask here = task;
        here.emit = [&](const Neighbour& row) { merge.add(row); };
        search::find_neighbours(corpus, here, activity, batch);
    }
    merge.finish_before(task.queries.size(task.spec.dimensions));
    for (Answer& in : exchange->answers()) batch.stats += in.get_stats();
    exchange->close();
    record.add_round(batch.stats);
}

// quarry.shard_search(source, {vector, key}, request)
QUARRY_FUNCTION(shard_search) {
    client::JobRecord record;
    const client::JobTimer timer(record);
    Arguments given(call, 2);
    Received& in = given.request;
    const pg::Settings effort;
    take_settings(kEffort, in);
    const bool tensors = in.get_flag();
    const Metric metric = get_metric(in);
    if (tensors && metric != Metric::ip) throw in.malformed();
    const std::uint64_t k = in.get_count(INT32_MAX);
    search::Corpus corpus({.oid = given.source,
                           .vector = {"columns", given.columns[0]},
                           .key = {"columns", given.columns[1]},
                           .tensors = tensors,
                           .metric = metric,
                           .with_shards = true});
    const std::optional<pg::Column> own = get_own_key(in, corpus.key());
    const pg::Column query_key = own.value_or(pg::Column{0, INT8OID, ""});
    search::Join join(corpus, query_key, own.has_value());

    Reply out(call);
    client::Activity activity("shard_search", "reading queries");
    const auto read = [&](const std::function<void(const Row&)>& receive) {
        KeyText text(query_key.type);
        const pg::Storage storage = pg::Storage::of(query_key.type);
        const pg::Scratch memory;
        std::vector<float> buffer;
        for (std::uint64_t left = in.get_count(); left > 0; --left) {
            pg::check_interrupts();
            const pg::Scratch::Use use(memory);
            const Vector values = get_query(in, tensors, buffer);
            std::string key;
            pg::append_payload(key, storage, own ? text.read(in.get_text()) : std::nullopt);
            receive({0, 0, values, key});
        }
    };
    search::Queries queries(
        read, tensors, [&](std::uint32_t dimensions) { corpus.expect_dimensions(dimensions); },
        activity);

    KeyText keys(corpus.key().type);
    std::uint64_t ended = 0;
    const auto end_before = [&](std::uint64_t query) {
        for (; ended < query; ++ended) out.put_count(0);
    };
    const auto emit = [&](pg::Value /*query_key*/, const Neighbour& row) {
        end_before(row.query);
        out.put_count(1);
        out.put(row.distance);
        out.put_text(keys.write(row.key));
    };
    join.run(queries, {k, metric, emit}, activity, record);
    end_before(queries.size());
    out.put_stats(record.stats);
    return out.done();
}

}  // namespace quarry::shards
