// Approximate searches in the engine.
#include "engine/jobs/list_job.h"
#include "engine/jobs/search/search_job.h"
#include "engine/protocol/approximate.h"

namespace quarry::approximate {
namespace {

using engine::LayoutId;
using engine::Placement;
using search::Precision;

// Both steps are exact searches: for the nearest centroids, and then within their lists and among
// the rows that have none.
class ListsJob final : public search::SearchJob, public engine::ListJob {
public:
    static std::unique_ptr<Job> open(protocol::Message&& message) {
        const auto probing = message.get<Probing>();
        return std::make_unique<ListsJob>(probing, std::move(message));
    }

    ListsJob(const Probing& probing, protocol::Message&& message)
        : SearchJob(std::move(message)),
          probing_(probing),
          router_(std::make_unique<search::Search>(
              search::Spec{spec().metric, spec().dimensions, probing.probes, false}, queries(),
              std::span<const Rank>())) {}

    search::Ranking* plain_ranking() override { return nullptr; }

    std::size_t state_bytes() const override {
        return SearchJob::state_bytes() + size() * probing_.query_bytes(spec().dimensions);
    }

    PassBytes pass_bytes() const override {
        return {search::Search::kMinPassBytes, (router_ ? *router_ : search()).pass_bytes()};
    }

    // Fetched rows are few, and each is for a few queries.
    std::optional<LayoutId> layout_for(const Placement& placement) const override {
        if (!placement.cached) return std::nullopt;
        return layout_id(spec().metric,
                         placement.on_gpu() && size() > 1 ? Precision::fp16 : Precision::int8);
    }

    std::optional<std::span<const std::uint32_t>> next_lists() override {
        phase_ = static_cast<Phase>(static_cast<int>(phase_) + 1);
        if (phase_ == Phase::centroids) return std::span(&kCentroids, 1);
        if (phase_ == Phase::unlisted) return std::span(&kNoList, 1);
        if (phase_ != Phase::lists) return std::nullopt;
        search().adopt_codes(*router_);
        routes_ = std::make_unique<search::Routes>(router_->ranking(), probing_.lists);
        router_ = nullptr;
        return routes_->lists();
    }

    RowMarks pass(const engine::PassInput& input) override {
        if (phase_ == Phase::unlisted || (phase_ == Phase::lists && size() == 1))
            return SearchJob::pass(input);
        check_tile_refs(input);
        if (input.layout)
            return router_ ? scan(*router_, input) : scan(search(), input, routes_.get());
        for (const TileRef& tile_ref : input.tile_refs) {
            if (router_) {
                router_->ranking().score_all(tile_ref.tile, 0, size(), input.executor);
                continue;
            }
            for (const std::uint32_t query : routes_->queries(tile_ref.tile.list())) {
                search().ranking().score_all(tile_ref.tile, query, query + 1, input.executor);
            }
        }
        return {};
    }

private:
    enum class Phase : std::uint8_t { opened, centroids, lists, unlisted, done };

    Probing probing_;
    Phase phase_ = Phase::opened;
    std::unique_ptr<search::Search> router_;
    std::unique_ptr<search::Routes> routes_;
};

// GPUs get the int8 copy too, if it all fits: it would be slower to stream than signs alone.
LayoutId signs_id(std::uint32_t bits, const Placement& placement) {
    std::uint64_t room = 0;
    for (engine::Gpu* gpu : placement.gpus) room += gpu->budget().limit();
    const std::uint64_t bytes = ceil_div<std::uint64_t>(placement.rows, kBlockRows) *
                                (block_bytes(Precision::int8, placement.dimensions) +
                                 search::signs::block_bytes(words_for(bits)));
    return {kLshJob, 2 * words_for(bits) + (bytes < room ? 1 : 0)};
}

std::shared_ptr<const Layout> fit_signs(LayoutId id, const TileView& sample) {
    const std::uint32_t words = id.variant / 2;
    return id.variant % 2 == 0 ? std::make_shared<SignLayout>(words)
                               : std::make_shared<SignLayout>(words, sample);
}

// A GPU multiplies a batch sooner than it counts the bits, so there a batch is searched exactly.
class LshJob final : public search::SearchJob {
public:
    static std::unique_ptr<Job> open(protocol::Message&& message) {
        const auto plan = message.get<HammingPlan>();
        const bool forced = message.get<bool>();
        const auto signatures = message.get_array<Word>();
        return std::make_unique<LshJob>(plan, forced, signatures, std::move(message));
    }

    LshJob(const HammingPlan& plan, bool forced, std::span<const Word> signatures,
           protocol::Message&& message)
        : SearchJob(std::move(message)),
          bits_(plan.reach.bits),
          forced_(forced),
          hamming_(search().ranking(), signatures, plan) {}

    search::Ranking* plain_ranking() override { return nullptr; }

    std::size_t state_bytes() const override {
        return SearchJob::state_bytes() + size() * HammingSearch::state_bytes(spec().k);
    }

    PassBytes pass_bytes() const override {
        return {HammingSearch::kMinPassBytes,
                std::max(HammingSearch::kPassBytes, search().pass_bytes())};
    }

    // The scan asks first, and that decides for the fetched rows too.
    std::optional<LayoutId> layout_for(const Placement& placement) const override {
        if (placement.cached)
            exact_ = !forced_ && placement.on_gpu() && size() > search::kMaxScanQueries;
        if (exact_) return SearchJob::layout_for(placement);
        return placement.cached ? std::optional(signs_id(bits_, placement)) : std::nullopt;
    }

    std::shared_ptr<const Layout> fit_layout(LayoutId id, const TileView& sample) const override {
        return exact_ ? SearchJob::fit_layout(id, sample) : fit_signs(id, sample);
    }

    RowMarks pass(const engine::PassInput& input) override {
        if (exact_) return SearchJob::pass(input);
        check_tile_refs(input);
        if (!input.layout) {
            for (const TileRef& tile_ref : input.tile_refs)
                hamming_.score_fetched(tile_ref, input.executor);
            return {};
        }
        search::JobCoarseScan coarse(input.gpu, input.executor);
        return hamming_.pass({static_cast<const SignLayout&>(*input.layout), input.tile_refs,
                              coarse.get(), coarse.time_slice(), input.executor, input.host_bytes});
    }

    void put_result(protocol::Writer& out, Executor& executor) override {
        hamming_.finish();
        SearchJob::put_result(out, executor);
    }

private:
    std::uint32_t bits_;
    bool forced_;
    mutable bool exact_ = false;
    HammingSearch hamming_;
};

class LshWarmJob final : public search::IdleJob<engine::Job> {
public:
    explicit LshWarmJob(protocol::Message&& arguments) : bits_(arguments.get<std::uint32_t>()) {}

    std::optional<LayoutId> layout_for(const Placement& placement) const override {
        return signs_id(bits_, placement);
    }
    std::shared_ptr<const Layout> fit_layout(LayoutId id, const TileView& sample) const override {
        return fit_signs(id, sample);
    }

private:
    std::uint32_t bits_;
};

const engine::JobType lists_job(kListsJob, ListsJob::open);
const engine::JobType lsh_job(kLshJob, LshJob::open);
const engine::JobType lsh_warm_job(kLshWarmJob, engine::JobType::make<LshWarmJob>);

}  // namespace
}  // namespace quarry::approximate
