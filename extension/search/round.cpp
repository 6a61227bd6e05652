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

constexpr std::uint32_t kWidening = 8;

bool is_small(const Round& round, const Sources& sources) {
    if (client::session_options().processor != protocol::Processor::automatic) return false;
    double work = 0;
    for (const IndexSource& source : sources.indexes) {
        work += static_cast<double>(source.reader->meta().rows) *
                static_cast<double>(round.size()) * source.reader->mean_length();
    }
    return work <= kMaxLocalWork && (!sources.stream || round.size() <= kMaxLocalQueries);
}

using Receiver = std::function<void(const Row&)>;

void score_row(Ranking& ranking, const Row& row, client::Activity& activity) {
    for (std::size_t query = 0; query < ranking.size(); ++query) {
        pg::check_interrupts();
        ranking.score_row(query, row);
    }
    activity.advance(ranking.size());
}

// Sends the rows that no index has to `sink`, and every row that no tile takes to `oversized`.
void send_unindexed_rows(const Round& round, const Sources& sources, pg::TileSink& sink,
                         const Receiver& oversized) {
    for (const IndexSource& source : sources.indexes) {
        source.reader->read_oversized([&](Row row) {
            row.id += source.id_base;
            oversized(row);
        });
    }
    if (!sources.stream) return;
    pg::TilePacker packer(sink, round.spec.dimensions);
    sources.stream([&](const Row& row) {
        if (is_oversized(row.values.size_bytes())) return oversized(row);
        packer.add(row);
    });
    packer.flush();
}

Hits run_here(const Round& round, const Sources& sources, client::Activity& activity,
              protocol::JobStats& stats) {
    Ranking ranking(round.spec, round.queries, round.after,
                    round.spec.dimensions == kRagged ? tensor::row_distance : distance);
    ranking.restrict_to(sources.label);
    SerialExecutor executor(pg::check_interrupts);
    std::uint64_t id_base = 0;
    pg::LocalSink sink([&](TileView tile) {
        tile.set_id_base(id_base);
        ranking.score_all(tile, 0, ranking.size(), executor);
        activity.advance(tile.rows() * ranking.size());
        stats.rows += tile.rows();
        ++stats.tiles_streamed;
    });
    send_unindexed_rows(round, sources, sink, [&](const Row& row) {
        score_row(ranking, row, activity);
        ++stats.rows;
    });
    for (const IndexSource& source : sources.indexes) {
        id_base = source.id_base;
        source.reader->read_all(sink);
    }
    stats.rows_rescored = ranking.rows_scored();
    return {ranking, executor};
}

void offer_all(const Hits& hits, Ranking& ranking) {
    for (std::size_t query = 0; query < ranking.size(); ++query) {
        for (std::size_t hit = hits.begin(query); hit < hits.end(query); ++hit) {
            ranking.offer(query, hits.rank(hit), hits.payload(hit));
        }
    }
}

Hits run_in_engine(const Round& round, const Sources& sources, bool whole_tiles,
                   client::Activity& activity, protocol::JobStats& stats) {
    client::EngineJob job(
        round.spec.dimensions == kRagged ? kTensorSearchJob : kSearchJob,
        [&](protocol::Writer& out) {
            SearchArguments{round.spec, round.after, round.queries, sources.label}.put(out);
        },
        activity);
    for (const IndexSource& source : sources.indexes) {
        const bool last = !sources.stream && &source == &sources.indexes.back();
        job.scan(*source.reader, {source.id_base, whole_tiles, last});
    }
    std::unique_ptr<Ranking> own;  // of the oversized rows
    std::uint64_t own_rows = 0;
    send_unindexed_rows(round, sources, job, [&](const Row& row) {
        if (!own)
            own = std::make_unique<Ranking>(round.spec, round.queries, round.after,
                                            tensor::row_distance);
        score_row(*own, row, activity);
        ++own_rows;
    });
    protocol::Message result = job.finish(stats);
    Hits hits(result);
    if (!own) return hits;

    stats.rows += own_rows;
    stats.rows_rescored += own->rows_scored();
    offer_all(hits, *own);
    SerialExecutor executor(pg::check_interrupts);
    return {*own, executor};
}

// Adds to `total`.
Hits run_exact(const Round& round, const Sources& sources, client::Activity& activity,
               protocol::JobStats& total) {
    protocol::JobStats stats;
    const auto here = [&] { return run_here(round, sources, activity, stats); };
    const auto in_engine = [&] {
        return client::scanning([&](bool whole_tiles) {
            return run_in_engine(round, sources, whole_tiles, activity, stats);
        });
    };
    Hits hits = is_small(round, sources) ? here() : client::with_fallback(in_engine, here);
    total += stats;
    return hits;
}

// Searches again for the queries that an approximate search has left short: more widely, which is
// enough for one that has merely missed its cluster, and then exactly.
// NOLINTNEXTLINE(misc-no-recursion): once
Hits complete(Hits hits, const Round& round, const Sources& source, client::Activity& activity,
              protocol::JobStats& stats) {
    std::vector<float> values;
    for (std::size_t query = 0; query < round.size(); ++query) {
        if (hits.count(query) == round.spec.k) continue;
        const Vector vector = round.queries.at(query, round.spec.dimensions);
        values.insert(values.end(), vector.begin(), vector.end());
    }
    if (values.empty()) return hits;
    const Round rest{round.spec, {values}, {}, round.depth, kWidening};
    std::optional<Hits> wider =
        round.widening == 1 ? approximate::try_round(rest, source, activity, stats) : std::nullopt;
    const Hits later = wider ? complete(std::move(*wider), rest, source, activity, stats)
                             : run_exact(rest, source, activity, stats);
    stats.rows = std::min(stats.rows, source.indexes.front().reader->meta().rows);
    Hits all;
    for (std::size_t query = 0, again = 0; query < round.size(); ++query) {
        const bool settled = hits.count(query) == round.spec.k;
        all.add_query(settled ? hits : later, settled ? query : again++, {});
    }
    return all;
}

}  // namespace

// Each approximate index has a calibration of its own, and so a job of its own.
Hits run_round(const Round& round, const Sources& sources, client::Activity& activity,
               client::JobRecord& record) {
    const bool alone = sources.indexes.size() == 1 && !sources.stream;
    protocol::JobStats total;
    std::optional<Ranking> merged;
    std::vector<IndexSource> exact;
    for (const IndexSource& index : sources.indexes) {
        const Sources source{std::span(&index, 1), nullptr, sources.label};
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
    if (!merged || !exact.empty() || sources.stream) {
        hits = run_exact(round, {exact, sources.stream, sources.label}, activity, total);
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
