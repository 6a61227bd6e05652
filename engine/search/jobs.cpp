// The engine's side of exact search, over vectors and over tensors.
#include "engine/job.h"
#include "engine/search/arguments.h"
#include "kernels/search/search.h"
#include "kernels/tensor/corpus.h"

namespace quarry::search {
namespace {

using engine::LayoutId;
using engine::Placement;

// Up to this many queries, one pass over the int8 copy waits on device memory and nothing else.
constexpr std::size_t kMostScanQueries = 4;

// Rounding a row costs about as much as scoring it this many times.
constexpr std::size_t kEncodingCost = 8;

class CodesJob : public engine::Job {
public:
    std::shared_ptr<const Layout> fit_layout(LayoutId id, const TileView& sample) const override {
        return std::make_shared<Codes>(static_cast<Metric>(id.variant / 2),
                                       static_cast<Precision>(id.variant % 2), sample);
    }

protected:
    static LayoutId layout_id(Metric metric, Precision precision) {
        return {kSearchJob,
                2 * static_cast<std::uint32_t>(metric) + static_cast<std::uint32_t>(precision)};
    }
};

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

// What a search of vectors and one of tensors have in common.
template <typename Base, typename Kernel>
class RankingJob : public Base {
public:
    explicit RankingJob(protocol::Message&& message)
        : message_(std::move(message)),
          arguments_(SearchArguments::get(message_)),
          search_(arguments_.spec, arguments_.queries, arguments_.after) {}

    std::uint64_t intensity() const override { return search_.ranking().size(); }
    std::uint64_t rows_rescored() const override { return search_.ranking().rows_scored(); }

    void put_result(protocol::Writer& out, Executor& executor) override {
        Hits(search_.ranking(), executor).put(out);
    }

protected:
    const Spec& spec() const { return arguments_.spec; }
    const QueryList& queries() const { return arguments_.queries; }
    std::string_view label() const { return arguments_.label; }
    std::size_t size() const { return search_.ranking().size(); }
    Kernel& search() { return search_; }
    const Kernel& search() const { return search_; }

    bool worth_a_copy(const Placement& placement) const {
        return placement.cached || placement.on_gpu() || size() >= kEncodingCost;
    }

    // Checks the pieces, and scores every row if they have no copies. Returns whether it did.
    bool scored_plainly(const engine::PassInput& input) {
        for (const Piece& piece : input.pieces) {
            if (piece.tile.dimensions() != spec().dimensions) {
                throw protocol::violation("a tile does not suit its job");
            }
            if (input.layout) continue;
            search_.ranking().score_all(piece.tile, 0, size(), input.executor);
            input.executor.credit(piece.tile.rows() * size());
        }
        return !input.layout;
    }

private:
    protocol::Message message_;
    SearchArguments arguments_;
    Kernel search_;
};

class SearchJob final : public RankingJob<CodesJob, Search> {
public:
    explicit SearchJob(protocol::Message&& message) : RankingJob(std::move(message)) {
        search().ranking().restrict_to(label());
    }

    std::size_t state_bytes() const override {
        return size() * state_bytes_per_query(spec()) + 2 * search().ranking().long_extra_bytes();
    }

    PassBytes pass_bytes() const override { return {Search::kMinPassBytes, search().pass_bytes()}; }

    std::optional<LayoutId> layout_for(const Placement& placement) const override {
        if (!worth_a_copy(placement)) return std::nullopt;
        const bool batch = placement.on_gpu() && size() > kMostScanQueries;
        return layout_id(spec().metric, batch ? Precision::fp16 : Precision::int8);
    }

    RowMarks pass(const engine::PassInput& input) override {
        if (scored_plainly(input)) return {};
        const std::unique_ptr<Sieve> sieve = make_sieve(input);
        Turn cpu;
        return search().pass({std::static_pointer_cast<const Codes>(input.layout), input.pieces,
                              *sieve, input.gpu != nullptr ? *input.gpu : cpu, input.executor,
                              input.host_bytes});
    }

private:
    static std::unique_ptr<Sieve> make_sieve(const engine::PassInput& input) {
        if (input.gpu == nullptr) return make_cpu_sieve(input.executor);
        const engine::Gpu& gpu = input.gpu->gpu();
        auto* factory = gpu.library().function<GpuSieveFactory>(kGpuSieveFactory);
        return std::unique_ptr<Sieve>(factory(gpu.device(), input.gpu->workspace_bytes()));
    }
};

class TensorSearchJob final : public RankingJob<KeysJob, tensor::CorpusSearch> {
public:
    using RankingJob::RankingJob;

    std::size_t state_bytes() const override {
        return size() * tensor::state_bytes_per_query(queries().values.size() / size(), spec().k) +
               2 * search().ranking().long_extra_bytes();
    }

    PassBytes pass_bytes() const override {
        return {tensor::CorpusSearch::kPassBytes, tensor::CorpusSearch::kPassBytes};
    }

    std::optional<LayoutId> layout_for(const Placement& placement) const override {
        return worth_a_copy(placement) ? KeysJob::layout_for(placement) : std::nullopt;
    }

    RowMarks pass(const engine::PassInput& input) override {
        if (scored_plainly(input)) return {};
        const std::unique_ptr<tensor::KeySieve> sieve = make_sieve(input);
        Turn cpu;
        search().pass(
            {input.pieces, *sieve, input.gpu != nullptr ? *input.gpu : cpu, input.executor});
        return {};
    }

private:
    static std::unique_ptr<tensor::KeySieve> make_sieve(const engine::PassInput& input) {
        if (input.gpu == nullptr) return tensor::make_cpu_key_sieve(input.executor);
        const engine::Gpu& gpu = input.gpu->gpu();
        auto* factory =
            gpu.library().function<tensor::GpuKeySieveFactory>(tensor::kGpuKeySieveFactory);
        return std::unique_ptr<tensor::KeySieve>(factory(gpu.device()));
    }
};

// A scan caches whatever a job would read, so a job that reads nothing warms the cache.
template <typename Base>
class IdleJob : public Base {
public:
    RowMarks pass(const engine::PassInput& input) override {
        for (const Piece& piece : input.pieces) input.executor.credit(piece.tile.rows());
        return {};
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
