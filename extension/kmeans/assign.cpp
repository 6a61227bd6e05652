// quarry.assign and quarry.kmeans_assign.
#include <deque>

#include "engine/kmeans/arguments.h"
#include "extension/client/job.h"
#include "extension/client/settings.h"
#include "extension/kmeans/model.h"
#include "extension/kmeans/remarks.h"
#include "extension/pg/keys.h"
#include "extension/pg/source.h"
#include "extension/pg/vectors.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/builtins.h>
}

namespace quarry::kmeans {
namespace {

// Up to this many multiply-adds, a row is assigned here in less time than it takes to read.
constexpr std::size_t kMostLocalWork = 2048;

using Emit = std::function<void(pg::Value key, const Assignment&)>;

// Sends rows to the engine a tile at a time, and emits each tile's answers while it works on the
// next. The rows stay in the ring, and their keys here, until then. Since some have been emitted, a
// restart of the engine is an error.
class EngineAssigner {
public:
    EngineAssigner(const Model& model, const Emit& emit, status::Activity& activity)
        : dimensions_(model.dimensions),
          emit_(emit),
          job_(
              kAssignJob,
              [&](protocol::Writer& out) {
                  out.put(model.metric).put(model.dimensions).lend_array<float>(model.centroids);
              },
              activity) {}

    void add(Vector row, pg::Value key) {
        if (row.size() != dimensions_)
            throw pg::length_mismatch("vector", row.size(), "the model", dimensions_);
        if (keys_.empty()) {
            if (ordered_.size() == protocol::kRingSlots) take();
            tile_ = reinterpret_cast<float*>(job_.buffer().data());
        }
        copy_to(row, tile_ + keys_.size() * dimensions_);
        keys_.push_back(key);
        if (keys_.size() == assigned_tile_rows(dimensions_)) order();
    }

    void finish(protocol::JobStats& stats) {
        if (!keys_.empty()) order();
        while (!ordered_.empty()) take();
        job_.finish(stats);
    }

private:
    void order() {
        job_.order_tile(0, static_cast<std::uint32_t>(keys_.size()));
        ordered_.push_back(std::exchange(keys_, {}));
    }

    void take() {
        const auto* found = reinterpret_cast<const Assignment*>(&job_.take_tile()[kAssignmentsAt]);
        for (const pg::Value key : ordered_.front()) emit_(key, *found++);
        ordered_.pop_front();
    }

    std::uint32_t dimensions_;
    const Emit& emit_;
    client::EngineJob job_;
    float* tile_ = nullptr;
    std::vector<pg::Value> keys_;  // integers, so passed by value
    std::deque<std::vector<pg::Value>> ordered_;
};

pg::Column integer_key(Relation relation, const pg::ColumnArgument& given) {
    pg::Column key = pg::key_column(relation, given);
    if (pg::is_integer(key.type)) return key;
    throw Error(
        sqlstate::datatype_mismatch,
        {.message = concat("key column ", pg::quoted(key.name), " of ", pg::name_of(relation),
                           " has type ", pg::call(format_type_be, key.type),
                           ", but quarry.kmeans_assign returns bigint"),
         .hint = "Select the key and quarry.assign(model, vector) instead."});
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
    status::JobRecord record;
    const status::JobTimer timer(record);
    const pg::OpenRelation source = pg::open_table(DatumGetObjectId(call.next_required("source")));
    const pg::Value given = call.next();
    const pg::Column vector = pg::vector_column(source.get(), {"vector_column", call.next_name()});
    const pg::Column key = integer_key(source.get(), {"key_column", call.next_name()});
    pg::require_select(source.get(), std::array{vector.number, key.number});
    const pg::KeyCast cast(key, INT8OID);

    pg::Rows rows(call);
    if (!given) return pg::Rows::done();
    Remarks remarks;
    const Emit emit = [&](pg::Value id, const Assignment& found) {
        if (found.cluster == kNoCluster) return remarks.skip_zero();
        rows.add({cast(id), Int32GetDatum(static_cast<int>(found.cluster + 1)),
                  Float8GetDatum(found.distance)});
    };
    const auto read = [&](const std::function<void(Vector, pg::Value)>& receive) {
        remarks.skip_null(pg::read_points({source.get(), vector, key}, receive));
    };

    status::Activity activity("kmeans_assign", "assigning");
    activity.begin("assigning",
                   static_cast<std::uint64_t>(std::max(source->rd_rel->reltuples, 0.0F)));
    const Model model = read_model(*given);
    if (client::session_options().processor == protocol::Processor::automatic &&
        model.centroids.size() <= kMostLocalWork) {
        LocalModel local(*given);
        read([&](Vector row, pg::Value id) {
            emit(id, local.assign(row));
            if (++record.stats.rows % 1024 == 0) activity.reach(record.stats.rows);
        });
    } else {
        EngineAssigner engine(model, emit, activity);
        read([&](Vector row, pg::Value id) { engine.add(row, id); });
        engine.finish(record.stats);
    }
    remarks.report();
    return pg::Rows::done();
}

}  // namespace quarry::kmeans
