#include "extension/kmeans/source.h"

#include "extension/storage/catalog.h"
#include "extension/storage/row_mask.h"

extern "C" {
#include <utils/snapmgr.h>
}

namespace quarry::kmeans {
namespace {

std::uint64_t read_index(Relation table, Relation index, EngineRows& fit) {
    index::begin_whole_scan(table, index);
    index::count_scan(index);
    index::Reader reader(index);
    pg::HeapFetcher heap(table);
    std::uint64_t nulls = 0;
    try {
        for (std::uint32_t number = 0; number < reader.meta().segments; ++number) {
            const index::RowMask mask =
                index::visible_rows(reader, number, heap, GetActiveSnapshot());
            fit.add_segment(reader, {reader.key(), number, mask.version}, mask.slots);
            nulls += mask.nulls;
        }
    } catch (Error& error) {
        if (error.sqlstate() == sqlstate::data_exception)
            error.set_detail(concat("Every row of ", pg::name_of(table), "."));
        throw;
    }
    return nulls;
}

class FitEncoder final : public PointEncoder {
public:
    FitEncoder(Relation relation, const PointColumns& columns, EngineRows& fit)
        : PointEncoder(relation, columns), fit_(fit) {}

    const char* worker_name() const override { return "kmeans_fit"; }
    bool can_share() const override { return fit_.job() != nullptr; }
    client::EngineJob* job() override { return fit_.job(); }
    void share(protocol::Writer& out) const override {
        PointEncoder::share(out);
        out.put(fit_.dimensions());
    }
    void combine(std::size_t /*worker*/, protocol::Message& report) override {
        fit_.count(report.get<std::uint64_t>());
        add_losses(report.get<Losses>());
    }

private:
    void add_point(Vector vector, const source::Row& /*row*/) override { fit_.add(vector); }

    EngineRows& fit_;
};

class WorkerFitEncoder final : public PointEncoder {
public:
    explicit WorkerFitEncoder(client::Worker& worker)
        : PointEncoder(worker),
          worker_(worker),
          job_(worker),
          writer_(job_, worker.arguments().get<std::uint32_t>()) {}

    void finish() override {
        writer_.flush();
        job_.detach();
        worker_.report([&](protocol::Writer& out) { out.put(rows_).put(losses()); });
    }

private:
    void add_point(Vector vector, const source::Row& /*row*/) override {
        writer_.add(vector);
        ++rows_;
    }

    client::Worker& worker_;
    client::IterativeJob job_;
    RowWriter writer_;
    std::uint64_t rows_ = 0;
};

}  // namespace

QUARRY_WORKER(kmeans_fit) {
    WorkerFitEncoder encoder(worker);
    source::feed(worker, encoder);
}

Source::Source(const Arguments& arguments)
    : source_(arguments.oid), columns_{point_column(source_.relation(), arguments.vector)} {
    Relation relation = source_.relation();
    std::optional<pg::Column>& key = columns_.key;
    if (!arguments.is_shard) key = pg::default_key(relation);
    if (arguments.key) key = pg::find_column(relation, *arguments.key);
    if (key && !pg::may_select(relation, std::array{key->number})) key.reset();
    source_.select(columns_.numbers());
    if (!arguments.is_shard) source_.take_shards();
    for (std::size_t i = 0; i < source_.parts().size(); ++i) {
        std::vector<pg::OpenRelation> indexes = source_.indexes(i, vector());
        if (indexes.empty()) continue;
        indexed_.push_back({source_.parts()[i].get(), std::move(indexes.front())});
        source_.leave_out(i);
    }
}

Losses Source::read(EngineRows& fit) const {
    FitEncoder encoder(source_.relation(), columns_, fit);
    source_.feed(encoder, &fit.activity());
    for (const auto& [table, index] : indexed_)
        encoder.add_losses({read_index(table, index.get(), fit)});
    return encoder.losses();
}

Losses Source::scan(const Receive& receive) const {
    source::Source whole(RelationGetRelid(source_.relation()));
    whole.select(columns_.numbers());
    return read_points(whole, columns_, receive);
}

}  // namespace quarry::kmeans
