#include "extension/search/approximate.h"

#include "extension/job/job.h"
#include "extension/storage/catalog.h"
#include "kernels/approximate/calibration.h"

namespace quarry::approximate {

// A search for a good part of the rows would read every list.
bool is_approximate(const index::Meta& meta, Effort effort, std::uint64_t k) {
    if (effort.exact() || !meta.can_approximate() || k >= meta.rows) return false;
    if (effort.probes != 0) return effort.probes < std::max(meta.lists, meta.bits);
    return k < meta.rows / 4 &&
           (meta.lists == 0 || effort.target_recall <= Calibration::kTargets.back());
}

std::optional<search::Hits> try_round(const search::Round& round, const search::Sources& source,
                                      client::Activity& activity, protocol::JobStats& stats) {
    const search::IndexSource& index = source.indexes.front();
    const index::Meta& meta = index.reader->meta();
    if (!round.effort || !is_approximate(meta, *round.effort, round.spec.k) ||
        index::metric_of(index.reader->relation()) != round.spec.metric)
        return std::nullopt;
    search::SearchArguments arguments{round.spec, {}, round.queries};
    if (source.filter) arguments.queries.filters = {source.filter};
    const auto put = [&](protocol::Writer& out) {
        arguments.put(out.put(*round.effort).put(meta.bits != 0));
    };
    return client::scanning([&](bool whole_tiles) {
        client::EngineJob job(kListsJob, put, activity);
        job.scan(*index.reader,
                 {.id_base = index.id_base, .whole_tiles = whole_tiles, .last = true});
        protocol::JobStats own;
        protocol::Message result = job.finish(own);
        stats += own;
        return search::Hits(result);
    });
}

}  // namespace quarry::approximate
