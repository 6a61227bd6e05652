// The engine's side of k-means.
#include "engine/kmeans/arguments.h"
#include "engine/kmeans/assigning.h"
#include "engine/many_pass_job.h"
#include "engine/protocol/piped_rows.h"
#include "kernels/kmeans/fit.h"

namespace quarry::kmeans {
namespace {

class FitJob final : public engine::ManyPassJob {
public:
    explicit FitJob(protocol::Message&& arguments)
        : arguments_(std::move(arguments)),
          options_(arguments_.get<Options>()),
          dimensions_(arguments_.get<std::uint32_t>()),
          initial_(arguments_.get_array<float>()),
          fit_(options_, dimensions_, initial_) {}

    // A GPU's launches are paid for in every pass, so the number of passes does not count.
    std::uint64_t intensity() const override { return options_.k; }

    void admit(const engine::OpaqueTile& tile, engine::Resources& resources) override {
        const Matrix rows{
            {reinterpret_cast<const float*>(tile.bytes.data()), tile.bytes.size() / sizeof(float)},
            dimensions_};
        if (tile.bytes.size() != std::size_t{tile.rows} * dimensions_ * sizeof(float)) {
            throw protocol::violation("a ragged tile");
        }
        resources.hold(initial_.size_bytes() +
                       fit_.bytes(fit_.rows() + tile.rows, resources.width()));
        fit_.admit(rows, resources);
    }

    bool next_pass(engine::Resources& resources) override { return fit_.next_pass(resources); }

    void pass_tiles(const engine::PassInput& input, engine::Resources& resources) override {
        std::vector<CopyRef> rows;
        std::vector<std::span<Hint>> hints;
        for (const Piece& piece : input.pieces) {
            const std::span<std::byte> notes = notes_of(piece);
            rows.push_back(piece.copy);
            hints.emplace_back(reinterpret_cast<Hint*>(notes.data()), notes.size() / sizeof(Hint));
        }
        if (input.gpu == nullptr) return fit_.pass(fit_.cpu_assigner(resources), {rows, hints});
        fit_.pass(*gpus_.make(fit_.task(resources), *input.gpu, resources), {rows});
    }

    std::size_t note_bytes() const override { return sizeof(Hint); }

    PassBytes pass_bytes() const override {
        return fit_.reseeding() ? PassBytes{kMaxCopyBytes, kMaxCopyBytes} : PassBytes{0, 0};
    }

    void put_result(protocol::Writer& out, Executor& /*executor*/) override {
        put_model(out, fit_.best());
    }

private:
    protocol::Message arguments_;
    Options options_;
    std::uint32_t dimensions_;
    std::span<const float> initial_;
    Fit fit_;
    GpuAssigners gpus_;
};

class AssignJob final : public engine::Job {
public:
    explicit AssignJob(protocol::Message&& arguments)
        : arguments_(std::move(arguments)),
          metric_(arguments_.get<Metric>()),
          dimensions_(arguments_.get<std::uint32_t>()),
          centroids_(arguments_.get_array<float>()),
          assigner_(metric_, {centroids_, dimensions_}) {}

    std::size_t state_bytes() const override { return assigner_.bytes(); }
    std::uint64_t intensity() const override { return centroids_.size(); }

    void fill(const engine::FillInput& input) override {
        auto* out = reinterpret_cast<Assignment*>(&input.tile[protocol::kAnswersAt]);
        assigner_.assign({protocol::piped_values(input.tile, input.rows, dimensions_), dimensions_},
                         input, [&](std::span<const Assignment> found, const auto& /*rows*/) {
                             out = std::copy(found.begin(), found.end(), out);
                         });
    }

private:
    protocol::Message arguments_;
    Metric metric_;
    std::uint32_t dimensions_;
    std::span<const float> centroids_;
    TileAssigner assigner_;
};

const engine::JobType fit_job(kFitJob, engine::JobType::make<FitJob>);
const engine::JobType assign_job(kAssignJob, engine::JobType::make<AssignJob>);

}  // namespace
}  // namespace quarry::kmeans
