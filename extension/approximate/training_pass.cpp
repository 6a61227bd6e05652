#include "extension/approximate/training_pass.h"

#include "engine/protocol/piped_rows.h"
#include "extension/pg/relation.h"
#include "extension/storage/segment_writer.h"
#include "kernels/core/mix.h"

namespace quarry::approximate {
namespace {

using SegmentCounter = std::atomic<std::uint32_t>;

void send_sample(const Training& training, std::uint64_t rows, const TileView& tile,
                 TrainerLink& trainer) {
    const double chance = static_cast<double>(training.sample_rows) / static_cast<double>(rows);
    std::vector<std::byte> sample;
    for (std::uint32_t row = 0; row < tile.rows(); ++row) {
        if (static_cast<double>(mix(training.seed, tile.id(row))) * 0x1p-64 <=
            (chance < 1 ? 0.95 * chance : 1))
            sample.insert(sample.end(), tile.code(row), tile.code(row + 1));
    }
    trainer.send({sample.data(), sample.size() / code_bytes(tile.dimensions()), tile.dimensions()});
}

// One process's part. `go_on` gets the rows of each segment that it has taken.
void take_segments(const TrainingPass& pass, const index::Reader& reader, SegmentCounter& next,
                   TrainerLink& trainer, const std::function<bool(std::uint32_t)>& go_on) {
    pg::LocalSink sink;
    for (std::uint32_t segment = next++; segment < reader.meta().segments; segment = next++) {
        const index::Reader::Update update = reader.read_segment({segment, 0, {false, true}}, sink);
        const TileView tile = sink.view(update.header.shape);
        if (!go_on(tile.rows())) break;
        if (tile.rows() == 0 || !tile.has_codes()) continue;
        if (pass.model_id == 0) {
            send_sample(pass.training, reader.meta().rows, tile, trainer);
            continue;
        }
        std::vector<index::SegmentWriter::Slot> slots;
        slots.reserve(tile.rows());
        for (std::uint32_t row = 0; row < tile.rows(); ++row)
            slots.push_back({tile.slot(row), update.notes[row].stamp});
        trainer.send({tile.code(0), tile.rows(), tile.dimensions()},
                     [slots = std::move(slots), segment, index = reader.relation(),
                      id = pass.model_id](std::span<const Labels> labels) {
                         const index::SegmentLock lock(index, segment);
                         index::SegmentWriter(index, segment).label(id, slots, labels);
                     });
    }
    trainer.await_answers();
}

QUARRY_WORKER(train) {
    const pg::OpenRelation table(worker.arguments().get<Oid>());
    const pg::OpenRelation index(worker.arguments().get<Oid>());
    const index::Reader reader(index.get(), worker.arguments().get<index::Meta>());
    TrainerLink trainer(worker);
    take_segments(worker.arguments().get<TrainingPass>(), reader,
                  *reinterpret_cast<SegmentCounter*>(worker.shared()), trainer,
                  [&](std::uint32_t rows) {
                      worker.count(rows);
                      return !worker.stopped();
                  });
    trainer.job()->detach();
}

}  // namespace

TrainerLink::TrainerLink(const Training& training, std::span<const std::byte> before,
                         client::Activity& activity)
    : job_(std::make_unique<client::EngineJob>(
          kTrainJob, [&](protocol::Writer& out) { out.put(training).put_array(before); },
          activity)) {}

void TrainerLink::send(CodeArray codes, Receive receive) {
    if (here_) {
        if (!receive) return here_->add_sample(codes);
        std::vector<Labels> labels(codes.size);
        here_->label(codes, labels.data(), executor_);
        return receive(labels);
    }
    const TrainingStep step = receive ? TrainingStep::label : TrainingStep::sample;
    order(step, codes, std::move(receive));
}

void TrainerLink::await_answers() {
    while (!waiting_.empty()) take();
}

std::vector<std::byte> TrainerLink::finish(protocol::JobStats& stats) {
    if (here_) return here_->finish(executor_);
    order(TrainingStep::finish, {}, nullptr);
    await_answers();
    return job_->finish(stats).get_vector<std::byte>();
}

void TrainerLink::order(TrainingStep step, CodeArray codes, Receive receive) {
    if (waiting_.size() == protocol::kRingSlots) take();
    std::copy(codes[0], codes[codes.size],
              job_->buffer(protocol::kAnswersAt + codes.size * sizeof(Labels)).data());
    job_->order_tile(static_cast<std::uint64_t>(step), static_cast<std::uint32_t>(codes.size));
    waiting_.emplace_back(codes.size, std::move(receive));
}

void TrainerLink::take() {
    const auto* labels =
        reinterpret_cast<const Labels*>(job_->take_tile().subspan(protocol::kAnswersAt).data());
    if (const auto& [rows, receive] = waiting_.front(); receive) receive({labels, rows});
    waiting_.pop_front();
}

void TrainingPass::run(const index::Reader& reader, TrainerLink& trainer, bool may_use_workers,
                       client::Activity& activity) const {
    Relation index = reader.relation();
    activity.begin(model_id == 0 ? "sampling" : "labelling", reader.meta().rows);
    unsigned count =
        may_use_workers && trainer.job() != nullptr
            ? client::Workers::wanted(reader.meta().rows * code_bytes(training.dimensions),
                                      RelationUsesLocalBuffers(index))
            : 0;
    // The engine labels one segment at a time, and a few readers keep it busy.
    if (model_id != 0) count = std::min(count / 2, 3U);

    SegmentCounter own = 0;
    std::optional<client::Workers> workers;
    if (count > 0) {
        const auto put = [&](protocol::Writer& out) {
            out.put(index->rd_index->indrelid).put(RelationGetRelid(index));
            out.put(reader.meta()).put(*this);
        };
        workers.emplace("train", count, sizeof own).launch(trainer.job(), put, nullptr);
    }
    const auto count_progress = [&] { activity.advance(workers->take_progress()); };
    take_segments(*this, reader,
                  workers ? *reinterpret_cast<SegmentCounter*>(workers->shared()) : own, trainer,
                  [&](std::uint32_t rows) {
                      activity.advance(rows);
                      if (!workers) return true;
                      workers->poll();
                      count_progress();
                      return true;
                  });
    if (workers) workers->finish(count_progress);
}

}  // namespace quarry::approximate
