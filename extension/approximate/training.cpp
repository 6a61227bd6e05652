#include "extension/approximate/training.h"

#include <cmath>
#include <deque>

#include "engine/protocol/approximate.h"
#include "engine/protocol/piped_rows.h"
#include "extension/client/settings.h"
#include "extension/job/job.h"
#include "extension/storage/catalog.h"
#include "extension/storage/segment_writer.h"
#include "kernels/approximate/trainer.h"
#include "kernels/core/mix.h"

namespace quarry::approximate {
namespace {

using index::Meta;

// More rows balance the lists a little better, and spare a search hardly a probe.
constexpr std::uint64_t kSampledRowsPerList = 48;
constexpr std::uint64_t kMinSampledRows = 8192;
// A shorter list would not fill a block of the scan.
constexpr std::uint64_t kMinRowsPerList = 32;

// A Trainer in the engine, which labels some segments while the next are read, or in this process.
class TrainerLink {
public:
    using Receive = std::function<void(std::span<const Labels>)>;

    TrainerLink(const Training& training, std::span<const std::byte> before)
        : here_(std::make_unique<Trainer>(training, before)) {}
    TrainerLink(const Training& training, std::span<const std::byte> before,
                client::Activity& activity)
        : job_(std::make_unique<client::EngineJob>(
              kTrainJob, [&](protocol::Writer& out) { out.put(training).put_array(before); },
              activity)) {}

    // Without `receive` the codes are for the sample.
    void send(CodeArray codes, Receive receive = nullptr) {
        if (here_) {
            if (!receive) return here_->add_sample(codes);
            std::vector<Labels> labels(codes.size);
            here_->label(codes, labels.data(), executor_);
            return receive(labels);
        }
        const TrainingStep step = receive ? TrainingStep::label : TrainingStep::sample;
        order(step, codes, std::move(receive));
    }

    std::vector<std::byte> finish(protocol::JobStats& stats) {
        if (here_) return here_->finish(executor_);
        order(TrainingStep::finish, {}, nullptr);
        while (!waiting_.empty()) take();
        protocol::Message result = job_->finish(stats);
        return result.get_vector<std::byte>();
    }

private:
    void order(TrainingStep step, CodeArray codes, Receive receive) {
        if (waiting_.size() == protocol::kRingSlots) take();
        std::copy(codes[0], codes[codes.size],
                  job_->buffer(protocol::kAnswersAt + codes.size * sizeof(Labels)).data());
        job_->order_tile(static_cast<std::uint64_t>(step), static_cast<std::uint32_t>(codes.size));
        waiting_.emplace_back(codes.size, std::move(receive));
    }

    void take() {
        const auto* labels =
            reinterpret_cast<const Labels*>(&job_->take_tile()[protocol::kAnswersAt]);
        if (const auto& [rows, receive] = waiting_.front(); receive) receive({labels, rows});
        waiting_.pop_front();
    }

    std::unique_ptr<Trainer> here_;
    SerialExecutor executor_{pg::check_interrupts};
    std::unique_ptr<client::EngineJob> job_;
    std::deque<std::pair<std::size_t, Receive>> waiting_;
};

// The engine holds the centroids in float32, and the sample while it trains.
Training training_for(Relation index, const Meta& meta, Occasion occasion) {
    const std::uint64_t memory = client::cluster_settings().host_bytes;
    const std::uint64_t most =
        std::clamp<std::uint64_t>(memory / 16 / (meta.dimensions * sizeof(float)), 1, kMaxLists);
    std::uint64_t lists = std::min<std::uint64_t>(meta.wanted_lists, meta.rows);
    if (lists > most && occasion == Occasion::build) {
        throw Error(
            sqlstate::configuration_limit_exceeded,
            {concat(meta.wanted_lists, " lists are too many for the engine's memory"),
             concat("Their centroids take ",
                    ceil_div(lists * meta.dimensions * sizeof(float), kMiB), " MB."),
             concat("Use at most ", most, ", or raise quarry.host_memory to 16 times that size.")});
    }
    if (lists == 0)
        lists = std::min(static_cast<std::uint64_t>(4 * std::sqrt(meta.rows)),
                         meta.rows / kMinRowsPerList);
    lists = std::clamp<std::uint64_t>(lists, 1, most);
    const std::uint64_t sampled =
        std::min({meta.rows, std::max(kMinSampledRows, kSampledRowsPerList * lists),
                  memory / 4 / (code_bytes(meta.dimensions) + 48)});
    return {meta.dimensions,
            static_cast<std::uint32_t>(lists),
            sampled,
            meta.seed,
            std::min(memory / 8, 64 * kMiB),
            index::metric_of(index) == Metric::ip ? 0 : 0.5F};
}

class ListTraining {
public:
    ListTraining(Relation index, Occasion occasion)
        : reader_(index), training_(training_for(index, reader_.meta(), occasion)) {}

    void run_here() {
        run(TrainerLink(training_, index::model_of(reader_.relation(), reader_.meta()).bytes));
    }
    void run_in_engine() {
        client::retrying([&] {
            run(TrainerLink(training_, index::model_of(reader_.relation(), reader_.meta()).bytes,
                            activity_));
        });
    }

    protocol::JobStats stats;

private:
    template <typename Visit>
    void for_segments(const char* phase, const Visit& visit) {
        activity_.begin(phase, reader_.meta().rows);
        for (std::uint32_t number = 0; number < reader_.meta().segments; ++number) {
            const index::Reader::Update update =
                reader_.read_segment({number, 0, {false, true}}, sink_);
            const TileView tile(update.header.shape, sink_.buffer(update.header.shape.bytes()));
            if (tile.rows() > 0 && tile.has_codes()) visit(number, tile, update.notes);
            activity_.advance(tile.rows());
        }
    }

    // The labels come first, under an id that no reader knows until the model is published.
    void run(TrainerLink trainer) {
        Relation index = reader_.relation();
        const std::uint32_t dimensions = training_.dimensions;
        const double chance =
            static_cast<double>(training_.sample_rows) / static_cast<double>(reader_.meta().rows);
        std::vector<std::byte> sample;
        for_segments("sampling", [&](std::uint32_t /*segment*/, const TileView& tile,
                                     const auto& /*notes*/) {
            sample.clear();
            for (std::uint32_t row = 0; row < tile.rows(); ++row) {
                if (static_cast<double>(mix(training_.seed, tile.id(row))) * 0x1p-64 <=
                    (chance < 1 ? 0.95 * chance : 1))
                    sample.insert(sample.end(), tile.code(row), tile.code(row + 1));
            }
            trainer.send({sample.data(), sample.size() / code_bytes(dimensions), dimensions});
        });

        const std::uint64_t id = index::random_id() | 1;
        for_segments("labelling", [&](std::uint32_t segment, const TileView& tile,
                                      std::span<const RowNote> notes) {
            std::vector<index::SegmentWriter::Slot> slots;
            slots.reserve(tile.rows());
            for (std::uint32_t row = 0; row < tile.rows(); ++row)
                slots.push_back({tile.slot(row), notes[row].stamp});
            trainer.send({tile.code(0), tile.rows(), dimensions},
                         [=](std::span<const Labels> labels) {
                             const index::SegmentLock lock(index, segment);
                             index::SegmentWriter(index, segment).label(id, slots, labels);
                         });
        });

        const std::vector<std::byte> model = trainer.finish(stats);
        stats.rows = reader_.meta().rows;
        if (model.empty()) return;
        const std::uint32_t lists = Model::read(model, dimensions).lists();
        const std::uint32_t blob = 1 - reader_.meta().model_blob;
        index::write_blob(index, blob, model);
        index::Change change(index);
        Meta& meta = change.meta();
        if (meta.build_id != reader_.meta().build_id) return;
        change.log({0, 0, index::kNoSegment, 0, index::LogRecord::kNoSlot, 0});
        meta.lists = lists;
        meta.model_blob = blob;
        meta.model = {id, meta.version};
        change.commit();
    }

    index::Reader reader_;
    Training training_;
    client::Activity activity_{"index training", "sampling"};
    pg::LocalSink sink_{nullptr};
};

// Codes that caches have made for themselves are of other quantizers, so it takes a new id.
void fit_quantizer(Relation index) {
    const index::Reader reader(index);
    const std::vector<protocol::SegmentState> segments = reader.manifest();
    const auto fullest =
        std::ranges::max_element(segments, {}, &protocol::SegmentState::rows) - segments.begin();
    pg::LocalSink sink(nullptr);
    const TileShape shape =
        reader.read_segment({static_cast<std::uint64_t>(fullest)}, sink).header.shape;
    if (shape.rows == 0) return;
    const std::vector<double> numbers =
        index::Quantizer(index::metric_of(index), TileView(shape, sink.buffer(shape.bytes())))
            .numbers();
    index::write_blob(index, index::kQuantizerBlob, std::as_bytes(std::span(numbers)));
    index::Change change(index);
    Meta& meta = change.meta();
    if (meta.build_id != reader.meta().build_id) return;
    meta.has_quantizer = 1;
    meta.build_id = index::random_id();
    change.commit();
}

bool lacks_quantizer(const Meta& meta) {
    return meta.has_quantizer == 0 && !meta.ragged() && meta.rows >= kMinQuantizedRows;
}

bool lists_are_due(const Meta& meta, Occasion occasion) {
    const std::uint64_t least = meta.lists != 0 || meta.wanted_lists != 0 ? 1 : kMinListedRows;
    if (meta.method != Method::lists || meta.has_quantizer == 0 || meta.rows < least) return false;
    if (occasion == Occasion::insert) return 4 * meta.rows > 9 * meta.trained_rows;
    return meta.lists == 0 || 4 * meta.changed_rows > meta.trained_rows;
}

// It counts from its start, so that a training that is cancelled does not hold up every later
// insert.
void note_attempt(Relation index) {
    index::Change change(index);
    change.meta().trained_rows = change.meta().rows;
    change.meta().changed_rows = 0;
    change.commit();
}

}  // namespace

void train_if_due(Relation index, const Meta& meta, Occasion occasion) {
    if (!lacks_quantizer(meta) && !lists_are_due(meta, occasion)) return;
    const index::MaintenanceLock lock(index, index::Wait::no);
    if (!lock.held()) return;
    if (lacks_quantizer(index::PageReader(index).meta())) fit_quantizer(index);
    if (!lists_are_due(index::PageReader(index).meta(), occasion)) return;
    note_attempt(index);

    ListTraining training(index, occasion);
    if (occasion == Occasion::build) {
        client::JobRecord record;
        const client::JobTimer timer(record);
        client::with_fallback([&] { training.run_in_engine(); }, [&] { training.run_here(); });
        record.stats = training.stats;
        return;
    }
    try {
        training.run_in_engine();
    } catch (const Error& error) {
        if (error.sqlstate() == sqlstate::index_corrupted) throw;
        pg::report(LOG, {error.sqlstate(),
                         {concat("the lists of index ", pg::name_of(index),
                                 " were not trained: ", error.what()),
                          error.text().detail, error.text().hint}});
    }
}

}  // namespace quarry::approximate
