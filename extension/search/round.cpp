#include "extension/search/round.h"

#include "extension/client/settings.h"
#include "extension/job/job.h"
#include "extension/pg/relation.h"
#include "extension/pg/vectors.h"
#include "extension/search/approximate.h"
#include "extension/storage/indexed_value.h"
#include "extension/storage/tuple.h"
#include "kernels/search/search.h"
#include "kernels/tensor/corpus.h"

namespace quarry::search {
namespace {

// An index is read and scored here in less time than a round trip takes up to about this many
// multiply-adds, and no engine need be started for it.
constexpr double kMaxLocalWork = 128 * 1024;

// Reading a row of a table costs more than scoring it for this many queries.
constexpr std::size_t kMaxLocalQueries = 8;

bool is_small(const Round& round, const Sources& sources) {
    if (sources.are_few) return true;
    if (client::session_options().processor != protocol::Processor::automatic) return false;
    double work = 0;
    for (const IndexSource& source : sources.indexes) {
        work += static_cast<double>(source.reader->meta().rows) *
                static_cast<double>(round.size()) * source.reader->mean_length();
    }
    return work <= kMaxLocalWork && (!sources.others || round.size() <= kMaxLocalQueries);
}

// Gives the scorer what the engine cannot have in its cache.
void score_uncached(const Sources& sources, Scorer& scorer) {
    for (const IndexSource& source : sources.indexes) {
        source.reader->read_oversized([&](Row row) {
            row.id += source.id_base;
            scorer.add(row);
        });
    }
    if (sources.others) sources.others(scorer);
}

Hits run_here(const SearchArguments& arguments, const Sources& sources, client::Activity& activity,
              protocol::JobStats& stats) {
    Scorer scorer(arguments, nullptr, &activity);
    score_uncached(sources, scorer);
    for (const IndexSource& source : sources.indexes) scorer.read(*source.reader, source.id_base);
    stats = scorer.stats();
    return scorer.hits();
}

Hits run_in_engine(const SearchArguments& arguments, const Sources& sources, bool whole_tiles,
                   client::Activity& activity, protocol::JobStats& stats) {
    client::EngineJob job(
        arguments.spec.dimensions == kRagged ? kTensorSearchJob : kSearchJob,
        [&](protocol::Writer& out) { arguments.put(out); }, activity);
    job.scan(sources.indexes, {.whole_tiles = whole_tiles, .last = !sources.others});
    Scorer scorer(arguments, &job, &activity);
    score_uncached(sources, scorer);
    protocol::Message result = job.finish(stats);
    Hits hits(result);
    if (!scorer.has_hits()) return hits;
    stats += scorer.stats();
    scorer.offer(hits);
    return scorer.hits();
}

// Adds to `total`.
Hits run_exact(const Round& round, const Sources& sources, client::Activity& activity,
               protocol::JobStats& total) {
    protocol::JobStats stats;
    SearchArguments arguments{round.spec, round.after, round.queries};
    if (sources.filter) arguments.queries.filters = {sources.filter};
    const auto here = [&] { return run_here(arguments, sources, activity, stats); };
    const auto in_engine = [&] {
        return client::scanning([&](bool whole_tiles) {
            return run_in_engine(arguments, sources, whole_tiles, activity, stats);
        });
    };
    Hits hits = is_small(round, sources) ? here() : client::with_fallback(in_engine, here);
    total += stats;
    return hits;
}

// Searches exactly for the queries that an approximate search has left short.
Hits complete(Hits hits, const Round& round, const Sources& source, client::Activity& activity,
              protocol::JobStats& stats) {
    std::vector<float> values;
    std::vector<FilterPtr> filters;
    for (std::size_t query = 0; query < round.size(); ++query) {
        if (hits.count(query) == round.spec.k) continue;
        if (const auto& all = round.queries.filters; !all.empty())
            filters.push_back(all[all.size() == 1 ? 0 : query]);
        const Vector vector = round.queries.at(query, round.spec.dimensions);
        values.insert(values.end(), vector.begin(), vector.end());
    }
    if (values.empty()) return hits;
    const Hits later =
        run_exact({round.spec, {values, {}, std::move(filters)}, {}}, source, activity, stats);
    stats.rows = std::min(stats.rows, source.indexes.front().reader->meta().rows);
    Hits all;
    for (std::size_t query = 0, again = 0; query < round.size(); ++query) {
        const bool settled = hits.count(query) == round.spec.k;
        all.add_query(settled ? hits : later, settled ? query : again++, {});
    }
    return all;
}

}  // namespace

// Each approximate index has lists of its own, and so a job of its own.
Hits run_round(const Round& round, const Sources& sources, client::Activity& activity,
               client::JobRecord& record) {
    const bool alone = sources.indexes.size() == 1 && !sources.others;
    protocol::JobStats total;
    std::optional<Ranking> merged;
    std::vector<IndexSource> exact;
    for (const IndexSource& index : sources.indexes) {
        const Sources source{std::span(&index, 1), sources.filter};
        protocol::JobStats stats;
        std::optional<Hits> hits = client::with_fallback(
            [&] { return approximate::try_round(round, source, activity, stats); },
            [] { return std::optional<Hits>(); });
        if (!hits) {
            exact.push_back(index);
            continue;
        }
        hits = complete(std::move(*hits), round, source, activity, stats);
        total += stats;
        if (alone) {
            record.add_round(total);
            return std::move(*hits);
        }
        if (!merged) merged.emplace(round.spec, round.queries, round.after);
        offer_all(*hits, *merged);
    }
    Hits hits;
    if (!merged || !exact.empty() || sources.others) {
        hits = run_exact(round, {exact, sources.filter, sources.others, sources.are_few}, activity,
                         total);
        if (merged) offer_all(hits, *merged);
    }
    record.add_round(total);
    SerialExecutor executor(pg::check_interrupts);
    return merged ? Hits(*merged, executor) : std::move(hits);
}

std::size_t query_bytes(const Spec& spec, std::size_t length) {
    return spec.dimensions == kRagged ? tensor::state_bytes_per_query(length, spec.k)
                                      : state_bytes_per_query(spec);
}

// A tensor may by itself be more than a job's share.
std::uint32_t largest_round(Spec spec, std::size_t length, std::size_t queries) {
    const std::size_t each = client::cluster_settings().job_bytes() / queries;
    spec.k = 0;
    const std::size_t fixed = query_bytes(spec, length);
    const std::size_t least = spec.dimensions == kRagged ? each / 8 : 0;
    return static_cast<std::uint32_t>(std::max(each - std::min(each, fixed), least) / sizeof(Hit));
}

std::size_t largest_batch(const Spec& spec, std::size_t length) {
    return std::clamp<std::size_t>(
        client::cluster_settings().job_bytes() / query_bytes(spec, length), 1,
        kMaxCoarseScanQueries);
}

std::uint32_t next_round_size(const Spec& spec, const QueryList& queries) {
    const std::size_t count = queries.size(spec.dimensions);
    return std::max(
        spec.k, std::min(8 * spec.k, largest_round(spec, queries.values.size() / count, count)));
}

void check_query_length(std::size_t length, const index::Reader& index) {
    if (length == index.meta().dimensions) return;
    index::verify_dimensions(index.relation());
    throw pg::length_mismatch("query", length, concat("the index ", pg::name_of(index.relation())),
                              index.meta().dimensions);
}

bool can_search(std::size_t length, const index::Reader& index, Snapshot snapshot) {
    if (length == index.meta().dimensions) return true;
    const std::optional<std::uint32_t> visible = index::visible_length(index.relation(), snapshot);
    if (!visible) return false;
    if (visible != length) check_query_length(length, index);
    index::verify_dimensions(index.relation());
    throw Error(sqlstate::serialization_failure,
                {.message = concat("the index ", pg::name_of(index.relation()),
                                   " has taken another length since this snapshot was made"),
                 .hint = "Run the transaction again."});
}

}  // namespace quarry::search
