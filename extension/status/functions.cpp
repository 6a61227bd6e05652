// The functions behind the four views.
#include "extension/client/connection.h"
#include "extension/index/catalog.h"
#include "extension/index/reader.h"
#include "extension/pg/relation.h"
#include "extension/status/activity.h"

extern "C" {
#include <catalog/index.h>
#include <storage/lmgr.h>
#include <utils/acl.h>
#include <utils/lsyscache.h>
}

namespace quarry::status {
namespace {

using pg::bigint_datum;
using pg::text_datum;
using pg::Value;
using protocol::Kind;

Value when(bool shown, Datum datum) { return shown ? Value(datum) : std::nullopt; }
Value text_if_any(std::string_view text) { return when(!text.empty(), text_datum(text)); }

Datum milliseconds(std::chrono::duration<double, std::milli> time) {
    return Float8GetDatum(time.count());
}

// An index that is locked is taken for gone: these views must not wait for a REINDEX.
std::optional<pg::OpenRelation> try_open_index(Oid oid) {
    const Oid table = pg::call(IndexGetRelation, oid, true);
    if (table == InvalidOid || !pg::call(ConditionalLockRelationOid, table, AccessShareLock) ||
        !pg::call(ConditionalLockRelationOid, oid, AccessShareLock) ||
        pg::call(get_rel_relkind, oid) != RELKIND_INDEX) {
        return std::nullopt;
    }
    pg::OpenRelation index(oid);
    if (!index::is_quarry_index(index.get()) || RELATION_IS_OTHER_TEMP(index.get())) {
        return std::nullopt;
    }
    return index;
}

// The index that a cache entry is a copy of, unless it has been dropped or rebuilt.
std::optional<pg::OpenRelation> index_behind(const protocol::CacheRow& row) {
    if (row.key.database != MyDatabaseId) return std::nullopt;
    std::optional<pg::OpenRelation> index = try_open_index(row.index);
    if (!index || index::Reader(index->get()).key() != row.key) return std::nullopt;
    return index;
}

bool may_see_counts(const JobRecord& job) {
    if (pg::may_read_all_stats()) return true;
    if (!pg::call(has_privs_of_role, GetUserId(), job.role)) return false;
    if (job.scanned_index == InvalidOid) return true;
    const std::optional<pg::OpenRelation> index = try_open_index(job.scanned_index);
    return index && index::may_count_rows(index->get());
}

}  // namespace

QUARRY_FUNCTION(list_devices) {
    pg::Rows rows(call);
    const bool privileged = pg::may_read_all_stats();
    for (protocol::Message answer = client::ask(Kind::devices); !answer.exhausted();) {
        const auto device = answer.get<protocol::DeviceRow>();
        const std::string_view name = answer.get_text();
        const std::string_view reason = answer.get_text();
        rows.add(
            {text_datum(device.gpu ? "gpu" : "cpu"),
             when(device.ordinal >= 0, Int32GetDatum(device.ordinal)), text_if_any(name),
             BoolGetDatum(device.usable), text_if_any(reason),
             when(!device.gpu, UInt32GetDatum(device.threads)),
             when(device.usable, bigint_datum(device.total_bytes)),
             when(device.usable, bigint_datum(device.limit_bytes)),
             when(device.usable && privileged, bigint_datum(device.used_bytes)),
             when(device.gpu && device.usable && privileged, bigint_datum(device.streamed_bytes)),
             when(device.numa_node >= 0, Int32GetDatum(device.numa_node))});
    }
    return pg::Rows::done();
}

QUARRY_FUNCTION(list_cache) {
    pg::Rows rows(call);
    if (!client::engine_running()) return pg::Rows::done();
    const bool privileged = pg::may_read_all_stats();
    protocol::Message answer = client::ask(Kind::cache);
    for (const protocol::CacheRow& row : answer.get_array<protocol::CacheRow>()) {
        const std::optional<pg::OpenRelation> index = index_behind(row);
        if (!privileged && !(index && index::may_count_rows(index->get()))) continue;
        rows.add({when(index.has_value(), ObjectIdGetDatum(row.index)),
                  ObjectIdGetDatum(row.key.database), bigint_datum(row.rows),
                  bigint_datum(row.tiles), bigint_datum(row.host_bytes),
                  bigint_datum(row.device_bytes)});
    }
    return pg::Rows::done();
}

QUARRY_FUNCTION(list_activity) {
    pg::Rows rows(call);
    const bool privileged = pg::may_read_all_stats();
    for (const ActivityRow& row : all_activity()) {
        if (!privileged && !pg::call(has_privs_of_role, GetUserId(), row.role)) continue;
        rows.add({Int32GetDatum(row.pid), text_datum(row.job.data()), text_datum(row.phase.data()),
                  bigint_datum(row.done), when(row.total != 0, bigint_datum(row.total))});
    }
    return pg::Rows::done();
}

QUARRY_FUNCTION(list_last_job) {
    pg::Rows rows(call);
    if (const std::optional<JobRecord>& job = last_job()) {
        const protocol::JobStats& stats = job->stats;
        const auto count = [shown = may_see_counts(*job)](std::uint64_t value) {
            return when(shown, bigint_datum(value));
        };
        rows.add(
            {text_datum(stats.used_gpu ? "gpu" : "cpu"), count(stats.rows),
             count(stats.tiles_resident), count(stats.tiles_streamed), count(stats.bytes_copied),
             count(stats.rows_rescored), milliseconds(job->time),
             milliseconds(stats.times.allocation), milliseconds(stats.times.transfer),
             milliseconds(stats.times.compute), milliseconds(stats.times.waiting),
             when(pg::may_read_all_stats(), Int32GetDatum(static_cast<int>(stats.batch_size)))});
    }
    return pg::Rows::done();
}

}  // namespace quarry::status
