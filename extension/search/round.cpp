#include "extension/search/round.h"

#include "extension/client/job.h"
#include "extension/client/settings.h"
#include "extension/pg/relation.h"
#include "extension/pg/vectors.h"
#include "kernels/search/search.h"

namespace quarry::search {
namespace {

// An index is read and scored here in less time than a round trip takes up to about this many
// multiply-adds, and no engine need be started for it.
constexpr double kMostLocalWork = 128 * 1024;

// Reading a row of a table costs more than scoring it for this many queries.
constexpr std::size_t kMostLocalQueries = 8;

bool is_small(const Round& round, const Sources& sources) {
    if (client::session_options().processor != protocol::Processor::automatic) return false;
    double work = 0;
    for (const IndexSource& source : sources.indexes) {
        work += static_cast<double>(source.reader->meta().rows) *
                static_cast<double>(round.queries.size());
    }
    return work <= kMostLocalWork && (!sources.stream || round.size() <= kMostLocalQueries);
}

Hits run_here(const Round& round, const Sources& sources, status::Activity& activity,
              protocol::JobStats& stats) {
    Ranking ranking(round.spec, round.queries, round.after);
    SerialExecutor executor(pg::check_interrupts);
    std::uint64_t id_base = 0;
    pg::LocalSink sink([&](TileView tile) {
        tile.set_id_base(id_base);
        ranking.score_all(tile, 0, ranking.size(), executor);
        activity.advance(tile.rows() * ranking.size());
        stats.rows += tile.rows();
        ++stats.tiles_streamed;
    });
    if (sources.stream) sources.stream(sink);
    for (const IndexSource& source : sources.indexes) {
        id_base = source.id_base;
        source.reader->read_all(sink);
    }
    stats.rows_rescored = ranking.rows_scored();
    return {ranking, executor};
}

Hits run_in_engine(const Round& round, const Sources& sources, bool whole_tiles,
                   status::Activity& activity, protocol::JobStats& stats) {
    client::EngineJob job(
        kSearchJob,
        [&](protocol::Writer& out) {
            out.put(round.spec).put_array(round.after).lend_array(round.queries);
        },
        activity);
    for (const IndexSource& source : sources.indexes) {
        const bool last = !sources.stream && &source == &sources.indexes.back();
        job.scan(*source.reader, {source.id_base, whole_tiles, last});
    }
    if (sources.stream) sources.stream(job);
    protocol::Message result = job.finish(stats);
    return Hits(result);
}

}  // namespace

Hits run_round(const Round& round, const Sources& sources, status::Activity& activity,
               status::JobRecord& record) {
    protocol::JobStats stats;
    const auto in_engine = [&](bool whole_tiles) {
        return client::retrying(
            [&] { return run_in_engine(round, sources, whole_tiles, activity, stats); });
    };
    Hits hits;
    try {
        hits =
            is_small(round, sources) ? run_here(round, sources, activity, stats) : in_engine(false);
    } catch (const client::RowVanished&) {
        hits = in_engine(true);
    }
    record.add_round(stats);
    return hits;
}

std::uint32_t largest_round(std::uint32_t dimensions, std::size_t queries) {
    const std::size_t each = client::cluster_settings().job_bytes() / queries;
    const std::size_t fixed = state_bytes_per_query({.dimensions = dimensions});
    return static_cast<std::uint32_t>(each > fixed ? (each - fixed) / sizeof(Hit) : 0);
}

std::size_t largest_batch(const Spec& spec) {
    return std::clamp<std::size_t>(
        client::cluster_settings().job_bytes() / state_bytes_per_query(spec), 1, kMaxSieveQueries);
}

std::uint32_t next_round_size(const Spec& spec, std::size_t queries) {
    return std::max(spec.k, std::min(8 * spec.k, largest_round(spec.dimensions, queries)));
}

void check_query_length(std::size_t length, const index::Reader& index) {
    if (length == index.meta().dimensions) return;
    throw pg::length_mismatch("query", length, concat("the index ", pg::name_of(index.relation())),
                              index.meta().dimensions);
}

}  // namespace quarry::search
