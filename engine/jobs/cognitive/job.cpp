// The engine's side of training.
#include "engine/jobs/job.h"

#include "engine/protocol/cognitive.h"

namespace quarry::cognitive {
namespace {

class Word2vecJob final : public engine::Job {
public:
    explicit Word2vecJob(protocol::Message&& arguments)
        : arguments_(std::move(arguments)),
          spec_(arguments_.get<Spec>()),
          bins_(arguments_.get_array<Adjacent>()),
          counts_(arguments_.get_array<std::uint32_t>()) {}

    std::uint64_t intensity() const override { return 0; }

    void fill(const engine::FillInput& input) override {
        Order order{};
        std::memcpy(&order, input.tile.data(), sizeof order);
        if (order.words > kMaxOrderWords) throw protocol::violation("an order outgrew its tile");
        const std::span records(reinterpret_cast<std::uint32_t*>(&input.tile[sizeof order]),
                                order.words);
        engine::Resources& executor = input.executor;
        if (!trainer_) {
            // A row of two tokens takes 12 bytes in an order, and 32 in the lists that shuffle it.
            const std::size_t sentences = 3 * std::min(kOrderBytes, 8 * spec_.occurrences);
            executor.hold(sentences + Trainer::bytes(spec_, counts_.size(), executor.width()));
            trainer_.emplace(spec_, counts_, executor);
        }
        if (order.kind == Order::Kind::learn) return trainer_->learn(records, executor);
        if (!std::exchange(finished_, true)) trainer_->finish(bins_, executor);
        trainer_->average(records,
                          {reinterpret_cast<float*>(&input.tile[kOrderBytes]), kMaxMeanFloats},
                          executor);
    }

private:
    protocol::Message arguments_;
    Spec spec_;
    std::span<const Adjacent> bins_;
    std::span<const std::uint32_t> counts_;
    std::optional<Trainer> trainer_;
    bool finished_ = false;
};

const engine::JobType word2vec_job(kWord2vecJob, engine::JobType::make<Word2vecJob>);

}  // namespace
}  // namespace quarry::cognitive
