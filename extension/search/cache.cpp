// quarry.prewarm and quarry.evict.
#include "engine/protocol/approximate.h"
#include "engine/protocol/search.h"
#include "extension/job/job.h"
#include "extension/storage/catalog.h"

namespace quarry::search {
namespace {

// Signatures take the place of the copy that single queries read.
protocol::JobStats warm(index::Reader& reader, const Warming& warming, client::Activity& activity) {
    const std::uint32_t bits = warming.for_batches ? 0 : reader.meta().bits;
    const char* name = bits != 0                ? approximate::kLshWarmJob
                       : reader.meta().ragged() ? kTensorWarmJob
                                                : kWarmJob;
    return client::retrying([&] {
        client::EngineJob job(
            name, [&](protocol::Writer& out) { bits != 0 ? out.put(bits) : out.put(warming); },
            activity);
        job.scan(reader, {.last = true, .centroids = reader.meta().lists != 0});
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
        index::Reader reader(leaf.get());
        if (reader.meta().rows == 0) continue;
        const Metric metric = index::metric_of(leaf.get());
        activity.begin("loading", reader.meta().rows);
        const protocol::JobStats stats = warm(reader, {metric, false}, activity);
        record.stats += stats;
        if (!stats.used_gpu || reader.meta().ragged()) continue;
        activity.begin("loading", reader.meta().rows);
        record.stats.bytes_copied += warm(reader, {metric, true}, activity).bytes_copied;
    }
    return pg::bigint_datum(record.stats.rows - record.stats.rows_uncached);
}

// quarry.evict(index)
QUARRY_FUNCTION(evict) {
    const index::NamedIndex named =
        index::open_named_index(DatumGetObjectId(call[0]), pg::require_owner);
    for (const pg::OpenRelation& leaf : named.leaves) {
        if (client::engine_running()) {
            client::ask(protocol::Kind::evict, index::Reader(leaf.get()).key());
        }
    }
    return 0;
}

}  // namespace quarry::search
