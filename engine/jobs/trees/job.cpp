// The engine's side of the evolution of a tree.
#include "engine/jobs/iterative_job.h"
#include "engine/protocol/trees.h"
#include "kernels/trees/evolution.h"

namespace quarry::trees {
namespace {

using engine::OpaqueTile;
using engine::Resources;

class TreeJob final : public engine::IterativeJob {
public:
    explicit TreeJob(protocol::Message&& /*arguments*/) {}

    std::size_t state_bytes() const override { return held_; }

    // A GPU's launches are paid for in every pass, so the number of passes does not count.
    std::uint64_t intensity() const override { return 3; }

    bool recodes() const override { return true; }

    void prepare(protocol::Message&& arguments, Resources& resources) override {
        start_ = Evolution::Clock::now();
        options_ = arguments.get<Options>();
        problem_ = get_problem(arguments);
        while (!arguments.exhausted()) recodings_.push_back(get_recoding(arguments));
        sent_row_bytes_ = (recodings_.at(0).sent_words + 1) * sizeof(Word);
        resources.hold(held_ = Sampler::bytes(problem_));
        sampler_.emplace(problem_);
    }

    OpaqueTile recode(const OpaqueTile& tile, std::span<std::byte> out) override {
        if (!sampler_ || tile.bytes.size() != tile.rows * sent_row_bytes_ ||
            tile.rows > sent_tile_rows(problem_.row_words())) {
            throw protocol::violation("a tile does not suit its job");
        }
        const std::span sent(reinterpret_cast<const Word*>(tile.bytes.data()),
                             tile.bytes.size() / sizeof(Word));
        return {out.first(sampler_->make_tile(sent, recodings_.at(tile.reader), out)), tile.rows};
    }

    bool next_pass(Resources& resources) override {
        if (sampler_) {
            const Sample& sample = sample_.emplace(sampler_->finish(resources));
            sampler_.reset();
            evolution_.emplace(sample, options_, start_,
                               [this, &resources, own = sample.bytes()](std::size_t bytes) {
                                   resources.hold(held_ = own + bytes);
                               });
        }
        counting_pass_ = evolution().next_pass(resources);
        return counting_pass_ != nullptr;
    }

    void pass_tiles(const engine::PassInput& input, Resources& /*resources*/) override {
        if (counting_pass_ == nullptr) throw protocol::violation("a tile came between passes");
        std::vector<EncodedRef> tiles;
        for (const TileRef& tile_ref : input.tile_refs) tiles.push_back(tile_ref.copy);
        if (input.gpu == nullptr) return counting_pass_->count(tiles, input.executor);
        const engine::Gpu& gpu = input.gpu->gpu();
        const std::unique_ptr<GpuCounter> counter(
            gpu.library().function<GpuCounterFactory>(kGpuCounterFactory)(gpu.device()));
        counting_pass_->count(tiles, *counter, *input.gpu, input.executor);
    }

    void put_result(protocol::Writer& out, Executor& /*executor*/) override {
        put_outcome(out, evolution().outcome());
    }

private:
    Evolution& evolution() {
        if (!evolution_) throw protocol::violation("a job was not prepared");
        return *evolution_;
    }

    Evolution::Clock::time_point start_;
    Options options_;
    Problem problem_;
    std::vector<Recoding> recodings_;  // by reader
    std::size_t sent_row_bytes_ = 0;
    std::optional<Sampler> sampler_;
    std::optional<Sample> sample_;
    std::optional<Evolution> evolution_;
    CountingPass* counting_pass_ = nullptr;
    std::size_t held_ = 0;
};

const engine::JobType tree_job(kTreeJob, engine::JobType::make<TreeJob>);

}  // namespace
}  // namespace quarry::trees
