#include "extension/search/join.h"

#include "extension/search/shards.h"

namespace quarry::search {

Spec plan(Corpus& corpus, Spec spec, std::uint64_t k, Load load, client::Activity& activity) {
    spec.with_payloads = corpus.needs_payloads();
    spec.k = first_round_size(corpus, spec, load.length, k);
    if (spec.k <= k || largest_batch(spec, load.length) < load.queries) {
        activity.begin("reading rows", 0);
        corpus.keep_rows();
        spec.k = first_round_size(corpus, spec, load.length, k);
    }
    activity.begin("searching", corpus.estimated_rows() * load.queries);
    return spec;
}

Join::Join(Corpus& corpus, const pg::Column& query_key, bool exclude_self)
    : corpus_(corpus), query_key_type_(query_key.type) {
    if (exclude_self) same_key_.emplace(query_key, corpus.key());
}

void Join::run(Queries& queries, const Task& task, client::Activity& activity,
               client::JobRecord& record) {
    if (task.k == 0 || queries.size() == 0) return;
    const Spec spec =
        plan(corpus_, {task.metric ? *task.metric : corpus_.default_metric(), queries.dimensions()},
             task.k, {queries.size(), queries.mean_length()}, activity);

    const pg::Storage storage = pg::Storage::of(query_key_type_);
    QueryBatch batch;
    std::uint64_t done = 0;
    const auto key_of = [&](std::size_t query) {
        return pg::read_payload(batch.keys[query], 0, storage);
    };
    NeighbourTask each{
        spec, task.k, {}, nullptr, [&](const Neighbour& row) {
            task.emit(key_of(row.query), {done + row.query, row.rank, row.distance, row.key});
        }};
    if (same_key_) {
        each.excluded = [&, &same = *same_key_](std::size_t query, pg::Value key) {
            return same(key_of(query), key);
        };
    }
    while (done < queries.size()) {
        batch = queries.next(spec);
        each.queries = batch.list();
        std::optional<shards::OwnKeys> own;
        if (same_key_) own = {query_key_type_, batch.keys};
        shards::find_neighbours(corpus_, each, own, activity, record);
        activity.reach((done += batch.keys.size()) * corpus_.estimated_rows());
    }
}

}  // namespace quarry::search
