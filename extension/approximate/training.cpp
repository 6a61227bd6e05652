#include "extension/approximate/training.h"

#include <cmath>

#include "extension/approximate/training_pass.h"
#include "extension/client/settings.h"
#include "extension/storage/catalog.h"
#include "extension/storage/segment_writer.h"

namespace quarry::approximate {
namespace {

using index::Meta;

// More rows balance the lists a little better, and spare a search hardly a probe.
constexpr std::uint64_t kSampledRowsPerList = 48;
constexpr std::uint64_t kMinSampledRows = 8192;
// A shorter list would not fill a block of the scan.
constexpr std::uint64_t kMinRowsPerList = 32;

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
    return {
        meta.dimensions, static_cast<std::uint32_t>(lists), sampled,
        meta.seed,       std::min(memory / 8, 64 * kMiB),   curvature_of(index::metric_of(index))};
}

class ListTraining {
public:
    ListTraining(Relation index, Occasion occasion)
        : reader_(index),
          training_(training_for(index, reader_.meta(), occasion)),
          occasion_(occasion) {}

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
    // The labels come first, under an id that no reader knows until the model is published.
    void run(TrainerLink trainer) {
        Relation index = reader_.relation();
        const std::uint32_t dimensions = training_.dimensions;
        const std::uint64_t id = index::random_id() | 1;
        for (const std::uint64_t pass : {std::uint64_t{0}, id})
            TrainingPass{training_, pass}.run(reader_, trainer, occasion_ == Occasion::build,
                                              activity_);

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
    Occasion occasion_;
    client::Activity activity_{"index training", "sampling"};
};

// Codes that caches have made for themselves are of other quantizers, so it takes a new id.
void fit_quantizer(Relation index) {
    const index::Reader reader(index);
    const std::vector<protocol::SegmentState> segments = reader.manifest();
    const auto fullest =
        std::ranges::max_element(segments, {}, &protocol::SegmentState::rows) - segments.begin();
    pg::LocalSink sink;
    const TileShape shape =
        reader.read_segment({static_cast<std::uint64_t>(fullest)}, sink).header.shape;
    if (shape.rows == 0) return;
    const std::vector<double> numbers =
        index::Quantizer(index::metric_of(index), sink.view(shape)).numbers();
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
