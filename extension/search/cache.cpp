// quarry.prewarm and quarry.evict.
#include "engine/protocol/approximate.h"
#include "engine/protocol/search.h"
#include "extension/job/job.h"
#include "extension/storage/catalog.h"

namespace quarry::search {
namespace {

protocol::JobStats warm(index::Reader& reader, const char* name, const Warming& warming,
                        client::Activity& activity) {
    activity.begin("loading", reader.meta().rows);
    return client::retrying([&] {
        client::EngineJob job(
            name, [&](protocol::Writer& out) { out.put(warming); }, activity);
        job.scan(reader, {.last = true});
        protocol::JobStats stats;
        job.finish(stats);
        return stats;
    });
}

}  // namespace

// quarry.prewarm(index): returns how many of its rows are now cached.
QUARRY_FUNCTION(prewarm) {
    client::JobRecord record;
    const client::JobTimer timer(record);
    const index::NamedIndex named =
        index::open_named_index(DatumGetObjectId(call[0]), index::require_reader);
    client::Activity activity("prewarm", "loading");
    for (const pg::OpenRelation& leaf : named.leaves) {
        if (index::is_outdated(leaf.get())) continue;
        index::Reader reader(leaf.get());
        if (reader.meta().rows == 0) continue;
        const Metric metric = index::metric_of(leaf.get());
        protocol::JobStats stats;
        if (reader.meta().can_approximate())
            stats = warm(reader, approximate::kListsWarmJob, {metric, false}, activity);
        if (stats.rows == 0)
            stats = warm(reader, reader.meta().ragged() ? kTensorWarmJob : kWarmJob,
                         {metric, false}, activity);
        record.stats += stats;
        if (stats.used_gpu && !reader.meta().ragged())
            record.stats.bytes_copied +=
                warm(reader, kWarmJob, {metric, true}, activity).bytes_copied;
    }
    return pg::bigint_datum(record.stats.rows - record.stats.rows_uncached);
}

// quarry.evict(index)
QUARRY_FUNCTION(evict) {
    const index::NamedIndex named =
        index::open_named_index(DatumGetObjectId(call[0]), pg::require_owner);
    for (const pg::OpenRelation& leaf : named.leaves) {
        if (client::engine_running() && !index::is_outdated(leaf.get())) {
            client::ask(protocol::Kind::evict, index::Reader(leaf.get()).key());
        }
    }
    return 0;
}

}  // namespace quarry::search
