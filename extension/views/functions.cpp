// The functions behind the four views.
#include "extension/client/activity.h"
#include "extension/client/connection.h"
#include "extension/pg/relation.h"
#include "extension/storage/catalog.h"
#include "extension/storage/reader.h"

extern "C" {
#include <catalog/index.h>
#include <storage/lmgr.h>
#include <utils/acl.h>
#include <utils/lsyscache.h>
}

namespace quarry::client {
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

// These views must not wait for a REINDEX, nor keep one waiting until their transaction ends.
class BriefLock {
public:
    explicit BriefLock(Oid oid)
        : oid_(oid),
          held_(oid != InvalidOid && pg::call(ConditionalLockRelationOid, oid, AccessShareLock)) {}
    BriefLock(const BriefLock&) = delete;
    BriefLock& operator=(const BriefLock&) = delete;
    ~BriefLock() {
        if (held_) pg::release([&] { UnlockRelationOid(oid_, AccessShareLock); });
    }

    bool held() const { return held_; }

private:
    Oid oid_;
    bool held_;
};

// Whether there is such a quarry index, and it passes a test. One that is locked is taken for gone.
template <typename Test>
bool index_passes(Oid oid, const Test& test) {
    const BriefLock table(pg::call(IndexGetRelation, oid, true));
    const BriefLock own(table.held() ? oid : InvalidOid);
    if (!own.held() || pg::call(get_rel_relkind, oid) != RELKIND_INDEX) return false;
    const pg::OpenRelation index(oid);
    pg::call(UnlockRelationOid, oid, AccessShareLock);
    return index::is_quarry_index(index.get()) && !RELATION_IS_OTHER_TEMP(index.get()) &&
           test(index.get());
}

// Whether a cache entry is a copy of an index that has not been dropped or rebuilt. No page is read
// for a role that may not see it, so that no damage there becomes that role's error.
bool names_its_index(const protocol::CacheRow& row, bool privileged) {
    return row.key.database == MyDatabaseId && index_passes(row.index, [&](Relation index) {
               return (privileged || index::may_count_rows(index)) && !index::is_outdated(index) &&
                      index::Reader(index).key() == row.key;
           });
}

bool may_see_counts(const JobRecord& job) {
    if (pg::may_read_all_stats()) return true;
    if (!pg::call(has_privs_of_role, GetUserId(), job.role)) return false;
    return job.scanned_index == InvalidOid ||
           index_passes(job.scanned_index, index::may_count_rows);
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
        const bool named = names_its_index(row, privileged);
        if (!privileged && !named) continue;
        rows.add({when(named, ObjectIdGetDatum(row.index)), ObjectIdGetDatum(row.key.database),
                  bigint_datum(row.rows), bigint_datum(row.tiles), bigint_datum(row.host_bytes),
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

}  // namespace quarry::client
