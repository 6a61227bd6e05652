// The engine's side of k-means.
#include "engine/kmeans/arguments.h"
#include "engine/many_pass_job.h"
#include "kernels/kmeans/fit.h"

namespace quarry::kmeans {
namespace {

// Makes assigners for GPUs, and keeps the memory that they need beyond the workspace.
class GpuAssigners {
public:
    std::unique_ptr<Assigner> make(const AssignerTask& task, engine::GpuTurn& turn,
                                   engine::Resources& resources) {
        engine::Gpu& gpu = turn.gpu();
        const GpuAccess access{gpu.device(), turn, turn.workspace_bytes(),
                               [&](std::size_t bytes) { return memory(gpu, bytes, resources); }};
        auto* factory = gpu.library().function<GpuAssignerFactory>(kGpuAssignerFactory);
        return std::unique_ptr<Assigner>(factory(task, access));
    }

private:
    std::span<std::byte> memory(engine::Gpu& gpu, std::size_t bytes, engine::Resources& resources) {
        const std::lock_guard lock(mutex_);
        std::shared_ptr<engine::DeviceBuffer>& buffer = buffers_[&gpu];
        if (!buffer || buffer->bytes().size() < bytes) buffer = resources.device_buffer(gpu, bytes);
        if (buffer) return buffer->bytes();
        throw Error(sqlstate::out_of_memory,
                    {"the GPU has no room for the centroids",
                     concat("They need ", ceil_div(bytes, kMiB), " MB beside the rows."),
                     "Raise quarry.device_memory, or set quarry.processor to cpu."});
    }

    std::mutex mutex_;
    std::map<engine::Gpu*, std::shared_ptr<engine::DeviceBuffer>> buffers_;
};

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
        : arguments_(std::move(arguments)), metric_(arguments_.get<Metric>()) {
        centroids_.dimensions = arguments_.get<std::uint32_t>();
        centroids_.values = arguments_.get_array<float>();
    }

    // The centroids as they came and side by side, and a few numbers for each.
    std::size_t state_bytes() const override {
        return (2 * centroids_.rows() + 16) * (centroids_.dimensions + 3) * sizeof(float) + kMiB;
    }
    std::uint64_t intensity() const override { return centroids_.values.size(); }

    void fill(const engine::FillInput& input) override {
        if (input.rows > assigned_tile_rows(centroids_.dimensions)) {
            throw protocol::violation("a tile is too large");
        }
        if (!frame_) frame_.emplace(metric_, centroids_, input.executor);
        const AssignerTask task{*frame_, input.executor};
        const CopyRef tile{input.tile.data(), input.rows * sizeof(float) * centroids_.dimensions};
        auto* out = reinterpret_cast<Assignment*>(&input.tile[kAssignmentsAt]);
        const Listener write = [&](std::span<const Assignment> found, const auto& /*rows*/) {
            out = std::copy(found.begin(), found.end(), out);
        };
        if (input.gpu != nullptr) {
            return gpus_.make(task, *input.gpu, input.executor)->list({&tile, 1}, write);
        }
        if (!cpu_) cpu_ = make_cpu_assigner(task);
        cpu_->list({&tile, 1}, write);
    }

private:
    protocol::Message arguments_;
    Metric metric_;
    Matrix centroids_;
    std::optional<Frame> frame_;
    std::unique_ptr<Assigner> cpu_;
    GpuAssigners gpus_;
};

const engine::JobType fit_job(kFitJob, engine::JobType::make<FitJob>);
const engine::JobType assign_job(kAssignJob, engine::JobType::make<AssignJob>);

}  // namespace
}  // namespace quarry::kmeans
