// The engine's side of k-means.
#include "engine/jobs/iterative_job.h"
#include "engine/jobs/kmeans/assigning.h"
#include "engine/protocol/kmeans.h"
#include "engine/protocol/piped_rows.h"
#include "kernels/kmeans/fit.h"

namespace quarry::kmeans {
namespace {

// What a whole fit and a part of one share: the tiles, and the passes over them.
class PassingJob : public engine::IterativeJob {
public:
    explicit PassingJob(protocol::Message& arguments)
        : options_(arguments.get<Options>()), dimensions_(arguments.get<std::uint32_t>()) {}

    // A GPU's launches are paid for in every pass, so the number of passes does not count.
    std::uint64_t intensity() const override { return options_.k; }

    void pass_tiles(const engine::PassInput& input, engine::Resources& resources) override {
        std::vector<EncodedRef> rows;
        std::vector<std::span<Hint>> hints;
        for (const TileRef& tile_ref : input.tile_refs) {
            const std::span<std::byte> row_state = row_state_of(tile_ref);
            rows.push_back(tile_ref.copy);
            hints.emplace_back(reinterpret_cast<Hint*>(row_state.data()),
                               row_state.size() / sizeof(Hint));
        }
        Accumulation& own = accumulation();
        if (input.gpu == nullptr) return own.pass(own.cpu_assigner(resources), {rows, hints});
        own.pass(*gpus_.make(own.task(resources), *input.gpu, resources), {rows});
    }

    std::size_t row_state_bytes() const override { return sizeof(Hint); }

protected:
    virtual Accumulation& accumulation() = 0;

    // A GPU's assigner fetches the rows that a pass wants a tile at a time.
    static PassBytes bytes_for(const Accumulation& pass) {
        return pass.rows_wanted() > 0 ? PassBytes{kMaxCopyBytes, kMaxCopyBytes} : PassBytes{0, 0};
    }

    Matrix rows_of(const engine::OpaqueTile& tile) const {
        if (tile.bytes.size() != std::size_t{tile.rows} * dimensions_ * sizeof(float)) {
            throw protocol::violation("a ragged tile");
        }
        return {
            {reinterpret_cast<const float*>(tile.bytes.data()), tile.bytes.size() / sizeof(float)},
            dimensions_};
    }

    Options options_;
    std::uint32_t dimensions_;
    std::mutex admitting_;

private:
    GpuAssigners gpus_;
};

class FitJob final : public PassingJob {
public:
    explicit FitJob(protocol::Message&& arguments)
        : PassingJob(arguments),
          arguments_(std::move(arguments)),
          initial_(arguments_.get_array<float>()),
          fit_(options_, dimensions_, initial_, std::bind_front(&FitJob::seed, this)) {}

    void place(const engine::Placement& placement) override {
        if (placement.on_gpu()) seeding_gpu_ = placement.gpus.front();
    }

    void admit(const engine::OpaqueTile& tile, engine::Resources& resources) override {
        const Matrix rows = rows_of(tile);
        const std::vector<Sample::Candidate> candidates = fit_.sample().candidates(rows, resources);
        const std::lock_guard lock(admitting_);
        resources.hold(initial_.size_bytes() +
                       fit_.bytes(fit_.rows() + tile.rows, resources.width()));
        fit_.admit(rows, candidates);
    }

    bool next_pass(engine::Resources& resources) override {
        resources_ = &resources;
        return fit_.next_pass(resources);
    }
    PassBytes pass_bytes() const override { return bytes_for(fit_.accumulation()); }

    void put_result(protocol::Writer& out, Executor& /*executor*/) override {
        put_model(out, fit_.best());
    }

private:
    Accumulation& accumulation() override { return fit_.accumulation(); }

    // The sample needs memory of its own on a GPU. Without that, the CPU chooses the same seeds.
    BigVector<float> seed(const Options& options, std::uint32_t run, const WeightedRows& sample,
                          Executor& executor) {
        if (seeding_gpu_ == nullptr) return choose_seeds(options, run, sample, executor);
        const std::size_t bytes = gpu_seeding_bytes(sample.weights.size(), dimensions_);
        const auto memory = resources_->device_buffer(*seeding_gpu_, bytes);
        if (!memory) return choose_seeds(options, run, sample, executor);
        engine::GpuTimeSlice time_slice(*seeding_gpu_);
        const auto on_gpu = [&](const SeedingSample& own) {
            auto* factory =
                seeding_gpu_->library().function<GpuPotentialsFactory>(kGpuPotentialsFactory);
            return std::unique_ptr<Potentials>(
                factory(own, seeding_gpu_->device(), time_slice, memory->bytes()));
        };
        return choose_seeds_with(on_gpu, options, run, sample, executor);
    }

    engine::Gpu* seeding_gpu_ = nullptr;
    engine::Resources* resources_ = nullptr;
    protocol::Message arguments_;
    std::span<const float> initial_;
    Fit fit_;
};

class PartJob final : public PassingJob {
public:
    explicit PartJob(protocol::Message&& arguments)
        : PassingJob(arguments),
          sample_(options_, dimensions_, arguments.get<std::size_t>()),
          accumulation_(options_) {}

    bool is_led() const override { return true; }

    void admit(const engine::OpaqueTile& tile, engine::Resources& resources) override {
        const Matrix rows = rows_of(tile);
        const std::vector<Sample::Candidate> candidates = sample_.candidates(rows, resources);
        const std::lock_guard lock(admitting_);
        accumulation_.expect(tile.rows);
        resources.hold(sample_.bytes(accumulation_.rows()));
        sample_.add(rows, candidates);
    }

    void prepare(protocol::Message&& step, engine::Resources& resources) override {
        order_ = step.get<Order>();
        sampled_ = {};
        switch (order_.kind) {
            case Order::Kind::hash_counts:
                return;
            case Order::Kind::sample:
                sampled_ = sample_.take(resources);
                return;
            case Order::Kind::sums:
                return begin_sums(std::move(step), resources);
            case Order::Kind::farthest:
                if (clusters_ == 0) throw protocol::violation("rows were wanted before any sums");
                accumulation_.begin_farthest(order_.count);
                pass_due_ = true;
        }
    }

    bool next_pass(engine::Resources& /*resources*/) override {
        accumulation_.end_pass();
        return std::exchange(pass_due_, false);
    }
    PassBytes pass_bytes() const override { return bytes_for(accumulation_); }

    void put_partial_result(protocol::Writer& out) override {
        std::vector<Sample::HashCount> hash_counts;
        Accumulation::Found found;
        if (order_.kind == Order::Kind::hash_counts) {
            hash_counts = sample_.hash_counts();
        } else if (order_.kind == Order::Kind::sample) {
            const std::size_t rows = std::min<std::size_t>(order_.count, sampled_.weights.size());
            found.rows = Matrix{sampled_.values, dimensions_}.slice(0, rows).values;
        } else {
            found = accumulation_.found();
        }
        out.put_array<Sample::HashCount>(hash_counts)
            .put_array(found.numbers)
            .lend_array(found.rows);
    }

private:
    Accumulation& accumulation() override { return accumulation_; }

    // The hints name clusters of the pass before, so they are good only if there are as many now.
    // The centroids are held twice while the next come in, and the cells while they go out.
    void begin_sums(protocol::Message&& step, engine::Resources& resources) {
        step_ = std::move(step);
        const Matrix centroids{step_.get_array<float>(), dimensions_};
        const Cells at = cells_for(centroids);
        resources.hold(2 * centroids.values.size_bytes() + at.count() * sizeof(double) +
                       accumulation_.bytes(at, resources.width()));
        const bool same = std::exchange(clusters_, at.clusters) == at.clusters;
        accumulation_.begin_sums(centroids, same ? order_.shift : CentroidShift{}, resources);
        pass_due_ = true;
    }

    Sample sample_;
    WeightedRows sampled_;
    Accumulation accumulation_;
    Order order_;
    protocol::Message step_;  // holds the centroids
    std::size_t clusters_ = 0;
    bool pass_due_ = false;
};

class SeedJob final : public engine::IterativeJob {
public:
    explicit SeedJob(protocol::Message&& arguments)
        : options_(arguments.get<Options>()), run_(arguments.get<std::uint32_t>()) {
        const auto weights = arguments.get_array<float>();
        sample_.weights.assign(weights.begin(), weights.end());
        append(sample_.values, arguments.get_array<float>());
    }

    // The sample is held as it came and side by side, and the seeds are some of it.
    bool next_pass(engine::Resources& resources) override {
        const std::size_t rows = sample_.weights.size();
        resources.hold((2 * rows + options_.k) * (sample_.values.size() / rows + 4) *
                       sizeof(float));
        seeds_ = choose_seeds(options_, run_, sample_, resources);
        return false;
    }
    void pass_tiles(const engine::PassInput& /*input*/, engine::Resources& /*resources*/) override {
    }

    void put_result(protocol::Writer& out, Executor& /*executor*/) override {
        out.lend_array<float>(seeds_);
    }

private:
    Options options_;
    std::uint32_t run_;
    WeightedRows sample_;
    BigVector<float> seeds_;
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

    bool reads_piped_rows() const override { return true; }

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
const engine::JobType part_job(kPartJob, engine::JobType::make<PartJob>);
const engine::JobType seed_job(kSeedJob, engine::JobType::make<SeedJob>);
const engine::JobType assign_job(kAssignJob, engine::JobType::make<AssignJob>);

}  // namespace
}  // namespace quarry::kmeans
