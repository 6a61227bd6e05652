// The engine's side of training.
#include "engine/jobs/iterative_job.h"
#include "engine/protocol/cognitive.h"

namespace quarry::cognitive {
namespace {

class Word2vecJob final : public engine::IterativeJob {
public:
    explicit Word2vecJob(protocol::Message&& arguments)
        : arguments_(std::move(arguments)),
          spec_(arguments_.get<Spec>()),
          bins_(arguments_.get_array<Adjacent>()),
          counts_(arguments_.get_array<std::uint32_t>()) {}

    std::uint64_t intensity() const override { return 0; }

    bool runs_on_gpus() const override { return false; }

    // The vectors come first, so that rows are spooled if there is no room for both.
    void admit(const engine::OpaqueTile& /*tile*/, engine::Resources& resources) override {
        trainer(resources);
    }

    bool next_pass(engine::Resources& resources) override {
        if (epoch_++ < spec_.epochs && spec_.occurrences > 0) return true;
        trainer(resources).finish(bins_, resources);
        return false;
    }

    // The Trainer reorders a long row, so it gets a copy.
    void pass_tiles(const engine::PassInput& input, engine::Resources& resources) override {
        for (const TileRef& tile : input.tile_refs) {
            rows_.resize(tile.copy.bytes / sizeof(std::uint32_t));
            std::memcpy(rows_.data(), tile.copy.data, tile.copy.bytes);
            trainer(resources).learn(rows_, resources);
        }
    }

    void fill(const engine::FillInput& input) override {
        if (input.rows * sizeof(TokenId) > kMeansAt)
            throw protocol::violation("a tile is too large");
        trainer(input.executor)
            .average({reinterpret_cast<const std::uint32_t*>(input.tile.data()), input.rows},
                     {reinterpret_cast<float*>(&input.tile[kMeansAt]), kMaxMeanFloats},
                     input.executor);
    }

private:
    Trainer& trainer(engine::Resources& resources) {
        if (trainer_) return *trainer_;
        // A row of two tokens takes 12 bytes in a tile, and 32 in the lists that shuffle it.
        const std::size_t rows = 4 * std::min(kMaxCopyBytes, 8 * spec_.occurrences);
        resources.hold(rows + Trainer::bytes(spec_, counts_.size(), resources.width()));
        return trainer_.emplace(spec_, counts_, resources);
    }

    protocol::Message arguments_;
    Spec spec_;
    std::span<const Adjacent> bins_;
    std::span<const std::uint32_t> counts_;
    std::optional<Trainer> trainer_;
    std::vector<std::uint32_t> rows_;
    std::uint32_t epoch_ = 0;
};

const engine::JobType word2vec_job(kWord2vecJob, engine::JobType::make<Word2vecJob>);

}  // namespace
}  // namespace quarry::cognitive
