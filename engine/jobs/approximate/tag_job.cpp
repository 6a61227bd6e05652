// The engine's side of a build, and of lsh_hash.
#include "engine/jobs/kmeans/assigning.h"
#include "engine/jobs/search/search_job.h"
#include "engine/protocol/approximate.h"
#include "engine/protocol/piped_rows.h"

namespace quarry::approximate {
namespace {

using search::Precision;

class TagJob final : public engine::Job {
public:
    explicit TagJob(protocol::Message&& arguments)
        : arguments_(std::move(arguments)), tagger_(read(arguments_)) {}

    std::size_t state_bytes() const override {
        return tagger_.bytes(protocol::piped_tile_rows(dimensions()));
    }

    PassBytes pass_bytes() const override {
        const std::size_t bytes = tagger_.queries() > 0 ? Tagger::kCalibrationBytes : 0;
        return {bytes, bytes};
    }

    std::uint64_t intensity() const override {
        const Tagging& tagging = tagger_.tagging();
        return (tagging.lists + tagging.hashing.bits + tagger_.queries()) * dimensions();
    }

    bool reads_piped_rows() const override { return true; }

    void fill(const engine::FillInput& input) override {
        const Matrix rows{protocol::piped_values(input.tile, input.rows, dimensions()),
                          dimensions()};
        auto* tags = reinterpret_cast<Word*>(&input.tile[protocol::kAnswersAt]);
        if (input.gpu == nullptr) {
            tagger_.tag(rows, tags, input.executor);
        } else {
            tag_on_gpu(rows, input, tags);
        }
        if (tagger_.queries() == 0) return;
        search::JobCoarseScan coarse(input.gpu, input.executor);
        tagger_.calibrate(rows, tags,
                          {input.gpu != nullptr ? Precision::fp16 : Precision::int8, coarse.get(),
                           coarse.time_slice(), input.executor, Tagger::kCalibrationBytes});
        input.executor.hold(state_bytes());
    }

    void put_result(protocol::Writer& out, Executor& executor) override {
        QuietExecutor quiet(executor);
        out.put(tagger_.finish(quiet));
    }

private:
    // The threads, without the checkpoints that a result must not have.
    class QuietExecutor final : public Executor {
    public:
        explicit QuietExecutor(Executor& threads) : threads_(threads) {}
        unsigned width() const override { return threads_.width(); }
        void run(std::size_t count, const std::function<void(std::size_t)>& task) override {
            threads_.run(count, task);
        }
        void checkpoint() override {}

    private:
        Executor& threads_;
    };

    static Tagger read(protocol::Message& arguments) {
        const auto tagging = arguments.get<Tagging>();
        return {tagging, arguments.get_array<float>()};
    }

    std::uint32_t dimensions() const { return tagger_.tagging().hashing.dimensions; }

    void tag_on_gpu(Matrix rows, const engine::FillInput& input, Word* tags) {
        if (tagger_.tagging().lists != 0) {
            const EncodedRef tile{std::as_bytes(rows.values).data(), rows.values.size_bytes()};
            const kmeans::AssignerTask task{tagger_.centroids(input.executor), input.executor};
            return assigners_.make(task, *input.gpu, input.executor)
                ->list({&tile, 1}, Tagger::list_writer(tags));
        }
        const Planes& planes = tagger_.planes(input.executor);
        const std::lock_guard time_slice(*input.gpu);
        engine::Gpu& gpu = input.gpu->gpu();
        gpu.library().function<GpuSigner>(kGpuSigner)(gpu.device(), planes, rows, tags);
    }

    protocol::Message arguments_;
    Tagger tagger_;
    kmeans::GpuAssigners assigners_;
};

const engine::JobType tag_job(kTagJob, engine::JobType::make<TagJob>);

}  // namespace
}  // namespace quarry::approximate
