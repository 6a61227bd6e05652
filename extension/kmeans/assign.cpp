// quarry.assign and quarry.kmeans_assign.
#include "engine/protocol/kmeans.h"
#include "extension/client/settings.h"
#include "extension/job/row_pipe.h"
#include "extension/kmeans/model.h"
#include "extension/kmeans/notices.h"
#include "extension/pg/keys.h"
#include "extension/pg/source.h"
#include "extension/pg/vectors.h"

extern "C" {
#include <catalog/pg_type.h>
}

namespace quarry::kmeans {
namespace {

// Up to this many multiply-adds, a row is assigned here in less time than it takes to read.
constexpr std::size_t kMaxLocalValues = 2048;

using Emit = std::function<void(pg::Value key, const Assignment&)>;

using Read = std::function<void(const std::function<void(Vector, pg::Value)>&)>;

// The keys are integers, and so passed by value.
void assign_in_engine(const Model& model, const Read& read, const Emit& emit,
                      client::Activity& activity, protocol::JobStats& stats) {
    client::RowPipe<pg::Value> pipe(
        kAssignJob,
        [&](protocol::Writer& out) {
            out.put(model.metric).put(model.dimensions).lend_array<float>(model.centroids);
        },
        {model.dimensions, sizeof(Assignment)},
        [&](Vector /*row*/, pg::Value key, std::span<const std::byte> answer) {
            emit(key, *reinterpret_cast<const Assignment*>(answer.data()));
        },
        activity);
    read([&](Vector row, pg::Value key) {
        if (row.size() != model.dimensions) {
            throw pg::length_mismatch("vector", row.size(), "the model", model.dimensions);
        }
        pipe.add(row, key);
    });
    pipe.finish(stats);
}

}  // namespace

// quarry.assign(model, vector)
QUARRY_FUNCTION(assign) {
    LocalModel& model = LocalModel::cached(call, call[0]);
    const std::optional<Vector> row = pg::complete_real_vector(call[1]);
    const std::uint32_t cluster = row ? model.assign(*row).cluster : kNoCluster;
    call.info()->isnull = cluster == kNoCluster;
    return Int32GetDatum(static_cast<int>(cluster + 1));
}

// quarry.kmeans_assign(source, model, vector_column, key_column)
QUARRY_FUNCTION(kmeans_assign) {
    client::JobRecord record;
    const client::JobTimer timer(record);
    const pg::OpenRelation source = pg::open_table(DatumGetObjectId(call.next_required("source")));
    const pg::Value given = call.next();
    const pg::Column vector = pg::vector_column(source.get(), {"vector_column", call.next_name()});
    const pg::Column key = pg::integer_key(source.get(), {"key_column", call.next_name()},
                                           {"kmeans_assign", "quarry.assign(model, vector)"});
    pg::require_select(source.get(), std::array{vector.number, key.number});
    const pg::KeyCast cast(key, INT8OID);

    pg::Rows rows(call);
    if (!given) return pg::Rows::done();
    Notices notices;
    const Emit emit = [&](pg::Value id, const Assignment& found) {
        if (found.cluster == kNoCluster) return notices.skip_zero();
        rows.add({cast(id), Int32GetDatum(static_cast<int>(found.cluster + 1)),
                  Float8GetDatum(found.distance)});
    };
    const auto read = [&](const std::function<void(Vector, pg::Value)>& receive) {
        notices.skip_null(pg::read_points({source.get(), vector, key}, receive));
    };

    client::Activity activity("kmeans_assign", "assigning");
    activity.begin("assigning", pg::estimated_rows(source.get()));
    const Model model = read_model(*given);
    const auto here = [&] {
        LocalModel local(*given);
        read([&](Vector row, pg::Value id) {
            emit(id, local.assign(row));
            ++record.stats.rows;
            activity.step();
        });
    };
    if (client::session_options().processor == protocol::Processor::automatic &&
        model.centroids.size() <= kMaxLocalValues) {
        here();
    } else {
        const auto in_engine = [&] { assign_in_engine(model, read, emit, activity, record.stats); };
        client::retrying([&] {
            rows.clear();
            notices = {};
            client::with_fallback(in_engine, here);
        });
    }
    notices.report();
    return pg::Rows::done();
}

}  // namespace quarry::kmeans
