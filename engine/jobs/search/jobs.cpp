// The engine's side of exact search, over vectors and over tensors.
#include "engine/jobs/search/search_job.h"
#include "kernels/tensor/corpus.h"

namespace quarry::search {
namespace {

// One copy of an index of tensors serves every search.
class KeysJob : public engine::Job {
public:
    std::optional<LayoutId> layout_for(const Placement& /*placement*/) const override {
        return LayoutId{kTensorSearchJob};
    }
    std::shared_ptr<const Layout> fit_layout(LayoutId /*id*/,
                                             const TileView& /*sample*/) const override {
        return std::make_shared<tensor::KeyLayout>();
    }
};

class TensorSearchJob final : public RankingJob<KeysJob, tensor::CorpusSearch> {
public:
    using RankingJob::RankingJob;

    std::size_t state_bytes() const override {
        return size() * tensor::state_bytes_per_query(queries().values.size() / size(), spec().k) +
               further_bytes();
    }

    PassBytes pass_bytes() const override {
        return {tensor::CorpusSearch::kPassBytes, tensor::CorpusSearch::kPassBytes};
    }

    std::optional<LayoutId> layout_for(const Placement& placement) const override {
        return worth_a_copy(placement) ? KeysJob::layout_for(placement) : std::nullopt;
    }

    RowMarks pass(const engine::PassInput& input) override {
        if (scored_plainly(input)) return {};
        const std::unique_ptr<tensor::KeyScan> coarse = make_coarse_scan(input);
        TimeSlice cpu;
        search().pass(
            {input.tile_refs, *coarse, input.gpu != nullptr ? *input.gpu : cpu, input.executor});
        return {};
    }

private:
    static std::unique_ptr<tensor::KeyScan> make_coarse_scan(const engine::PassInput& input) {
        if (input.gpu == nullptr) return tensor::make_cpu_key_scan(input.executor);
        const engine::Gpu& gpu = input.gpu->gpu();
        auto* factory =
            gpu.library().function<tensor::GpuKeyScanFactory>(tensor::kGpuKeyScanFactory);
        return std::unique_ptr<tensor::KeyScan>(factory(gpu.device()));
    }
};

class TensorWarmJob final : public IdleJob<KeysJob> {
public:
    explicit TensorWarmJob(protocol::Message&& /*arguments*/) {}
};

class WarmJob final : public IdleJob<CodesJob> {
public:
    explicit WarmJob(protocol::Message&& arguments) : warming_(arguments.get<Warming>()) {}

    std::optional<LayoutId> layout_for(const Placement& placement) const override {
        if (!warming_.for_batches) return layout_id(warming_.metric, Precision::int8);
        std::uint64_t room = 0;
        for (engine::Gpu* gpu : placement.gpus) room += gpu->budget().room();
        const std::uint64_t bytes = ceil_div<std::uint64_t>(placement.rows, kBlockRows) *
                                    block_bytes(Precision::fp16, placement.dimensions);
        if (!placement.on_gpu() || bytes > room) return std::nullopt;
        return layout_id(warming_.metric, Precision::fp16);
    }

private:
    Warming warming_;
};

const engine::JobType search_job(kSearchJob, engine::JobType::make<SearchJob>);
const engine::JobType tensor_search_job(kTensorSearchJob, engine::JobType::make<TensorSearchJob>);
const engine::JobType tensor_warm_job(kTensorWarmJob, engine::JobType::make<TensorWarmJob>);
const engine::JobType warm_job(kWarmJob, engine::JobType::make<WarmJob>);

}  // namespace
}  // namespace quarry::search
