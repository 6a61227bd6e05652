// The engine's side of exact search.
#include "engine/job.h"
#include "engine/search/arguments.h"
#include "kernels/search/search.h"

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

class SearchJob final : public CodesJob {
public:
    explicit SearchJob(protocol::Message&& arguments)
        : arguments_(std::move(arguments)),
          spec_(arguments_.get<Spec>()),
          after_(arguments_.get_array<Rank>()),
          search_(spec_, arguments_.get_array<float>(), after_) {}

    std::size_t state_bytes() const override {
        const Ranking& ranking = search_.ranking();
        std::size_t bytes = ranking.size() * state_bytes_per_query(spec_);
        for (std::size_t i = 0; i < ranking.size(); ++i) {
            bytes += 2 * ranking.best(i).long_extra_bytes();
        }
        return bytes;
    }

    PassBytes pass_bytes() const override { return {Search::kMinPassBytes, search_.pass_bytes()}; }
    std::uint64_t intensity() const override { return search_.ranking().size(); }

    std::optional<LayoutId> layout_for(const Placement& placement) const override {
        const std::size_t queries = search_.ranking().size();
        if (!placement.cached && !placement.on_gpu() && queries < kEncodingCost) {
            return std::nullopt;
        }
        const bool batch = placement.on_gpu() && queries > kMostScanQueries;
        return layout_id(spec_.metric, batch ? Precision::fp16 : Precision::int8);
    }

    RowMarks pass(const engine::PassInput& input) override {
        for (const Piece& piece : input.pieces) {
            if (piece.tile.dimensions() != spec_.dimensions) {
                throw protocol::violation("a ragged tile");
            }
            if (input.layout) continue;
            search_.ranking().score_all(piece.tile, 0, search_.ranking().size(), input.executor);
            input.executor.credit(piece.tile.rows() * search_.ranking().size());
        }
        if (!input.layout) return {};
        const std::unique_ptr<Sieve> sieve = make_sieve(input);
        Turn cpu;
        return search_.pass({std::static_pointer_cast<const Codes>(input.layout), input.pieces,
                             *sieve, input.gpu != nullptr ? *input.gpu : cpu, input.executor,
                             input.host_bytes});
    }

    std::uint64_t rows_rescored() const override { return search_.ranking().rows_scored(); }

    void put_result(protocol::Writer& out, Executor& executor) override {
        Hits(search_.ranking(), executor).put(out);
    }

private:
    static std::unique_ptr<Sieve> make_sieve(const engine::PassInput& input) {
        if (input.gpu == nullptr) return make_cpu_sieve(input.executor);
        const engine::Gpu& gpu = input.gpu->gpu();
        auto* factory = gpu.library().function<GpuSieveFactory>(kGpuSieveFactory);
        return std::unique_ptr<Sieve>(factory(gpu.device(), input.gpu->workspace_bytes()));
    }

    protocol::Message arguments_;
    Spec spec_;
    std::span<const Rank> after_;
    Search search_;
};

// A scan caches whatever a job would read, so a job that reads nothing warms the cache.
class WarmJob final : public CodesJob {
public:
    explicit WarmJob(protocol::Message&& arguments) : warming_(arguments.get<Warming>()) {}

    RowMarks pass(const engine::PassInput& input) override {
        for (const Piece& piece : input.pieces) input.executor.credit(piece.tile.rows());
        return {};
    }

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
const engine::JobType warm_job(kWarmJob, engine::JobType::make<WarmJob>);

}  // namespace
}  // namespace quarry::search
