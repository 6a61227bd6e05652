// The two passes of a training over an index's codes, which parallel workers may share.
#pragma once

#include <deque>

#include "engine/protocol/approximate.h"
#include "extension/job/job.h"
#include "kernels/approximate/trainer.h"

namespace quarry::approximate {

// A Trainer in the engine, which labels some segments while the next are read, or in this process.
class TrainerLink {
public:
    using Receive = std::function<void(std::span<const Labels>)>;

    TrainerLink(const Training& training, std::span<const std::byte> before)
        : here_(std::make_unique<Trainer>(training, before)) {}
    TrainerLink(const Training& training, std::span<const std::byte> before,
                client::Activity& activity);
    explicit TrainerLink(client::Worker& worker)
        : job_(std::make_unique<client::EngineJob>(worker)) {}

    // Null if the trainer is in this process.
    client::EngineJob* job() const { return job_.get(); }

    // Without `receive` the codes are for the sample.
    void send(CodeArray codes, Receive receive = nullptr);
    void await_answers();
    std::vector<std::byte> finish(protocol::JobStats& stats);

private:
    void order(TrainingStep step, CodeArray codes, Receive receive);
    void take();

    std::unique_ptr<Trainer> here_;
    SerialExecutor executor_{pg::check_interrupts};
    std::unique_ptr<client::EngineJob> job_;
    std::deque<std::pair<std::size_t, Receive>> waiting_;
};

struct TrainingPass {
    Training training;
    // The id to store the rows' labels under, or 0 for the pass that takes the sample.
    std::uint64_t model_id;

    void run(const index::Reader& reader, TrainerLink& trainer, bool may_use_workers,
             client::Activity& activity) const;
};

}  // namespace quarry::approximate
