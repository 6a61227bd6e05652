// The engine's side of a build, and of lsh_hash.
#include "engine/approximate/arguments.h"
#include "engine/kmeans/assigning.h"
#include "engine/protocol/piped_rows.h"
#include "engine/search/search_job.h"
#include "kernels/approximate/calibrator.h"

namespace quarry::approximate {
namespace {

using search::Precision;

class TagJob final : public engine::Job {
public:
    explicit TagJob(protocol::Message&& arguments)
        : arguments_(std::move(arguments)), tagging_(arguments_.get<Tagging>()) {
        const Matrix all{arguments_.get_array<float>(), tagging_.hashing.dimensions};
        if (all.rows() < tagging_.lists || tagging_.hashing.bits > kMostIndexBits) {
            throw protocol::violation("a build's arguments are inconsistent");
        }
        centroids_ = all.slice(0, tagging_.lists);
        queries_ = all.slice(tagging_.lists, all.rows() - tagging_.lists);
        if (tagging_.lists != 0) {
            assigner_ = std::make_unique<kmeans::TileAssigner>(clustering_metric(tagging_.metric),
                                                               centroids_);
        }
        if (queries_.rows() > 0)
            calibrator_ = std::make_unique<Calibrator>(tagging_.metric, queries_, tagging_.words());
    }

    std::size_t state_bytes() const override {
        const std::size_t rows = protocol::piped_tile_rows(queries_.dimensions);
        return (assigner_ ? assigner_->bytes() : Planes::bytes(tagging_.hashing)) +
               (calibrator_ ? calibrator_->bytes(rows) : 0);
    }

    PassBytes pass_bytes() const override {
        return calibrator_ ? PassBytes{kCalibrationBytes, kCalibrationBytes} : PassBytes{0, 0};
    }

    std::uint64_t intensity() const override {
        return (tagging_.lists + tagging_.hashing.bits + queries_.rows()) * queries_.dimensions;
    }

    void fill(const engine::FillInput& input) override {
        const Matrix rows{protocol::piped_values(input.tile, input.rows, queries_.dimensions),
                          queries_.dimensions};
        auto* tags = reinterpret_cast<Word*>(&input.tile[protocol::kAnswersAt]);
        if (assigner_) {
            assign(rows, input, tags);
        } else {
            sign(rows, input, tags);
        }
        if (!calibrator_) return;
        search::JobSieve sieve(input.gpu, input.executor);
        calibrator_->add(rows, tags,
                         {input.gpu != nullptr ? Precision::fp16 : Precision::int8, sieve.get(),
                          sieve.turn(), input.executor, kCalibrationBytes});
        input.executor.hold(state_bytes());
    }

    void put_result(protocol::Writer& out, Executor& executor) override {
        Calibration calibration;
        QuietExecutor quiet(executor);
        if (calibrator_ && assigner_) calibration = calibrator_->for_lists(centroids_, quiet);
        if (calibrator_ && planes_) calibration = calibrator_->for_signatures(*planes_, quiet);
        out.put(calibration);
    }

private:
    static constexpr std::size_t kCalibrationBytes = 8 * kMiB;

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

    // A row with no direction gets no list: kNoCluster and one make kNoList.
    void assign(Matrix rows, const engine::FillInput& input, Word* tags) {
        static_assert(kmeans::kNoCluster + 1 == kNoList);
        assigner_->assign(rows, input,
                          [&](std::span<const kmeans::Assignment> found, const auto& /*rows*/) {
                              for (const kmeans::Assignment& assignment : found)
                                  *tags++ = assignment.cluster + 1;
                          });
    }

    void sign(Matrix rows, const engine::FillInput& input, Word* tags) {
        if (!planes_) planes_ = std::make_unique<Planes>(tagging_.hashing, input.executor);
        if (input.gpu == nullptr) return planes_->sign(rows, tags, input.executor);
        const std::lock_guard turn(*input.gpu);
        engine::Gpu& gpu = input.gpu->gpu();
        gpu.library().function<GpuSigner>(kGpuSigner)(gpu.device(), *planes_, rows, tags);
    }

    protocol::Message arguments_;
    Tagging tagging_;
    Matrix centroids_;
    Matrix queries_;
    std::unique_ptr<kmeans::TileAssigner> assigner_;
    std::unique_ptr<Planes> planes_;
    std::unique_ptr<Calibrator> calibrator_;
};

const engine::JobType tag_job(kTagJob, engine::JobType::make<TagJob>);

}  // namespace
}  // namespace quarry::approximate
