// The engine's side of training an index's lists, and of lsh_hash.
#include "engine/jobs/job.h"
#include "engine/protocol/approximate.h"
#include "engine/protocol/piped_rows.h"
#include "kernels/approximate/signature.h"
#include "kernels/approximate/trainer.h"

namespace quarry::approximate {
namespace {

// A GpuTimeSlice binds its thread to the GPU's node for as long as it lives. A training outlasts a
// message and its thread, so it makes one for each turn.
class Turns final : public TimeSlice {
public:
    explicit Turns(engine::Gpu& gpu) : gpu_(gpu) {}

    void lock() override {
        turn_ = std::make_unique<engine::GpuTimeSlice>(gpu_);
        turn_->lock();
    }
    void unlock() override {
        turn_->unlock();
        turn_.reset();
    }

private:
    engine::Gpu& gpu_;
    std::unique_ptr<engine::GpuTimeSlice> turn_;
};

class TrainJob final : public engine::Job {
public:
    explicit TrainJob(protocol::Message&& arguments)
        : training_(arguments.get<Training>()),
          trainer_(training_, arguments.get_array<std::byte>()) {}

    std::size_t state_bytes() const override { return trainer_.bytes(); }
    // A small training has ended before a GPU has opened.
    std::uint64_t intensity() const override {
        return training_.lists < 1024 ? 0 : std::uint64_t{training_.lists} * training_.dimensions;
    }

    void fill(const engine::FillInput& input) override {
        if (input.rows > tile_rows(training_.dimensions))
            throw protocol::violation("a tile is too large");
        const CodeArray codes{input.tile.data(), input.rows, training_.dimensions};
        switch (static_cast<TrainingStep>(input.first_row)) {
            case TrainingStep::sample:
                return trainer_.add_sample(codes);
            case TrainingStep::label:
                if (!std::exchange(is_labelling_, true) && input.gpu != nullptr)
                    use(input.gpu->gpu(), input.executor);
                return trainer_.label(
                    codes,
                    reinterpret_cast<Labels*>(input.tile.subspan(protocol::kAnswersAt).data()),
                    input.executor);
            case TrainingStep::finish:
                model_ = trainer_.finish(input.executor);
        }
    }

    void put_result(protocol::Writer& out, Executor& /*executor*/) override {
        out.put_array<std::byte>(model_);
    }

private:
    // The training stays on this GPU, or on the CPU if it has no room.
    void use(engine::Gpu& gpu, engine::Resources& resources) {
        memory_ = resources.device_buffer(gpu, DeviceLabeller::bytes(trainer_.device_limits()));
        if (!memory_) return;
        turns_ = std::make_unique<Turns>(gpu);
        trainer_.set_gpu({gpu.device(), gpu.library().function<GpuLabeller>(kGpuLabeller), *turns_,
                          memory_->bytes().data()});
    }

    Training training_;
    std::shared_ptr<engine::DeviceBuffer> memory_;
    std::unique_ptr<Turns> turns_;
    Trainer trainer_;
    bool is_labelling_ = false;
    std::vector<std::byte> model_;
};

class SignJob final : public engine::Job {
public:
    explicit SignJob(protocol::Message&& arguments) : hashing_(arguments.get<Hashing>()) {}

    std::size_t state_bytes() const override { return Planes::bytes(hashing_); }
    std::uint64_t intensity() const override {
        return std::uint64_t{hashing_.bits} * hashing_.dimensions;
    }
    bool reads_piped_rows() const override { return true; }

    void fill(const engine::FillInput& input) override {
        const Matrix rows{protocol::piped_values(input.tile, input.rows, hashing_.dimensions),
                          hashing_.dimensions};
        auto* words = reinterpret_cast<Word*>(input.tile.subspan(protocol::kAnswersAt).data());
        if (!planes_) planes_ = std::make_unique<Planes>(hashing_, input.executor);
        if (input.gpu == nullptr) return planes_->sign(rows, words, input.executor);
        const std::lock_guard time_slice(*input.gpu);
        engine::Gpu& gpu = input.gpu->gpu();
        gpu.library().function<GpuSigner>(kGpuSigner)(gpu.device(), *planes_, rows, words);
    }

private:
    Hashing hashing_;
    std::unique_ptr<Planes> planes_;
};

const engine::JobType train_lists_job(kTrainJob, engine::JobType::make<TrainJob>);
const engine::JobType sign_job(kSignJob, engine::JobType::make<SignJob>);

}  // namespace
}  // namespace quarry::approximate
