// quarry.assign and quarry.kmeans_assign.
#include "engine/protocol/kmeans.h"
#include "extension/client/settings.h"
#include "extension/job/row_pipe.h"
#include "extension/kmeans/model.h"
#include "extension/kmeans/notices.h"
#include "extension/kmeans/points.h"
#include "extension/pg/keys.h"
#include "extension/pg/varlena.h"

extern "C" {
#include <catalog/pg_type.h>
}

namespace quarry::kmeans {
namespace {

// Up to this many multiply-adds, a row is assigned here in less time than it takes to read.
constexpr std::size_t kMaxLocalValues = 2048;

// The keys are integers, and so passed by value.
struct Assigned {
    pg::Value key;
    Assignment found;
};

// Each process assigns its rows itself, or has the engine do it.
class AssignEncoder final : public PointEncoder {
public:
    using Results = source::ResultQueue<Assigned>;

    AssignEncoder(Relation relation, const PointColumns& columns, Results::Receive receive)
        : PointEncoder(relation, columns), results_(std::move(receive)) {}

    void assign_here(Datum model) {
        stored_model_ = pg::detoasted_bytes(model);
        local_ = std::make_unique<LocalModel>(model);
    }

    void assign_in(std::unique_ptr<client::EngineJob> job, std::uint32_t dimensions) {
        dimensions_ = dimensions;
        pipe_ = std::make_unique<Pipe>(
            std::move(job), Pipe::Shape{dimensions, sizeof(Assignment)},
            [this](Vector /*row*/, pg::Value key, std::span<const std::byte> answer) {
                results_.add({key, *reinterpret_cast<const Assignment*>(answer.data())});
            });
    }

    explicit AssignEncoder(client::Worker& worker)
        : PointEncoder(worker), worker_(&worker), results_(worker) {
        const auto dimensions = worker.arguments().get<std::uint32_t>();
        const std::string_view model = worker.arguments().get_text();
        if (model.empty()) {
            assign_in(std::make_unique<client::EngineJob>(worker), dimensions);
        } else {
            assign_here(pg::varlena_of(model));
        }
    }

    void finish() override {
        if (pipe_) pipe_->drain();
        if (pipe_ && worker_ != nullptr) pipe_->job().detach();
        results_.flush([&](protocol::Writer& out) { out.put(losses()); });
    }

    const char* worker_name() const override { return "kmeans_assign"; }
    client::EngineJob* job() override { return pipe_ ? &pipe_->job() : nullptr; }
    void share(protocol::Writer& out) const override {
        PointEncoder::share(out);
        out.put(dimensions_).put_text(stored_model_);
    }
    void combine(std::size_t /*worker*/, protocol::Message& report) override {
        results_.combine(report);
        if (!report.exhausted()) add_losses(report.get<Losses>());
    }

private:
    using Pipe = client::RowPipe<pg::Value>;

    void add_point(Vector vector, const source::Row& row) override {
        if (local_) return results_.add({key_of(row), local_->assign(vector)});
        if (vector.size() != dimensions_)
            throw pg::length_mismatch("vector", vector.size(), "the model", dimensions_);
        pipe_->add(vector, key_of(row));
    }

    client::Worker* worker_ = nullptr;
    Results results_;
    std::string_view stored_model_;
    std::unique_ptr<LocalModel> local_;
    std::uint32_t dimensions_ = 0;
    std::unique_ptr<Pipe> pipe_;
};

}  // namespace

QUARRY_WORKER(kmeans_assign) {
    AssignEncoder encoder(worker);
    source::feed(worker, encoder);
}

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
    source::Source source(DatumGetObjectId(call.next_required("source")));
    const pg::Value given = call.next();
    const pg::Column vector = point_column(source.relation(), {"vector_column", call.next_name()});
    const pg::Column key = pg::integer_key(source.relation(), {"key_column", call.next_name()},
                                           {"kmeans_assign", "quarry.assign(model, vector)"});
    const PointColumns columns{vector, key};
    source.select(columns.numbers());
    const pg::KeyCast cast(key, INT8OID);

    pg::Rows rows(call);
    if (!given) return pg::Rows::done();
    Notices notices;
    const auto emit = [&](const Assigned& row) {
        ++record.stats.rows;
        if (row.found.cluster == kNoCluster) return notices.skip_zero();
        rows.add({cast(row.key), Int32GetDatum(static_cast<int>(row.found.cluster + 1)),
                  Float8GetDatum(row.found.distance)});
    };

    client::Activity activity("kmeans_assign", "assigning");
    const Model model = read_model(*given);
    const auto put_model = [&](protocol::Writer& out) {
        out.put(model.metric).put(model.dimensions).lend_array<float>(model.centroids);
    };
    const bool small = client::session_options().processor == protocol::Processor::automatic &&
                       model.centroids.size() <= kMaxLocalValues;
    client::retrying([&, stored = *given] {
        activity.begin("assigning", source.estimated_rows());
        rows.clear();
        notices = {};
        record.stats = {};
        AssignEncoder encoder(source.relation(), columns, emit);
        const auto here = [&] { encoder.assign_here(stored); };
        const auto in_engine = [&] {
            encoder.assign_in(std::make_unique<client::EngineJob>(kAssignJob, put_model, activity),
                              model.dimensions);
        };
        small ? here() : client::with_fallback(in_engine, here);
        source.feed(encoder, &activity);
        if (client::EngineJob* job = encoder.job()) job->finish(record.stats);
        notices.skip_null(encoder.losses().skipped);
    });
    notices.report();
    return pg::Rows::done();
}

}  // namespace quarry::kmeans
