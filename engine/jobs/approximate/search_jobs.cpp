// Approximate searches in the engine.
#include "engine/jobs/list_job.h"
#include "engine/jobs/search/search_job.h"
#include "engine/protocol/approximate.h"
#include "kernels/approximate/list_search.h"

namespace quarry::approximate {
namespace {

// Below this many queries, the CPU's threads finish before a GPU's launch and copies would.
constexpr std::size_t kMinGpuQueries = 32;
// From this many on, an exact search on a GPU is faster than a search of the lists on the CPU.
constexpr std::size_t kMinExactQueries = 1024;

class ListsJob final : public search::RankingJob<engine::Job, search::Search>,
                       public engine::ListJob {
public:
    static std::unique_ptr<Job> open(protocol::Message&& message) {
        const auto effort = message.get<Effort>();
        const bool has_signatures = message.get<bool>();
        return std::make_unique<ListsJob>(effort, has_signatures, std::move(message));
    }

    ListsJob(Effort effort, bool has_signatures, protocol::Message&& message)
        : RankingJob(std::move(message)),
          has_signatures_(has_signatures),
          has_probes_(effort.probes != 0),
          lists_(RankingJob::search().ranking(), effort) {}

    search::Ranking* plain_ranking() override { return nullptr; }

    std::size_t state_bytes() const override {
        return size() * search::state_bytes_per_query(spec()) + further_bytes() + lists_.bytes();
    }

    // A GPU cannot search lsh, nor lists under a filter or with a large k. It answers a large batch
    // of those exactly, unless the user has fixed the probes.
    OnGpu on_gpu() const override {
        if (!has_signatures_ && lists_.suits_gpu())
            return size() >= kMinGpuQueries ? OnGpu::lists : OnGpu::nothing;
        const std::size_t least = has_signatures_ ? search::kMaxScanQueries + 1 : kMinExactQueries;
        return !has_probes_ && size() >= least ? OnGpu::tiles : OnGpu::nothing;
    }

    RowMarks probe(const Input& input) override {
        const auto& [lists, tiles, gpu, executor, stats] = input;
        if (lists.quantizer().dimensions() != spec().dimensions ||
            lists.quantizer().metric() != spec().metric)
            throw protocol::violation("an index does not suit its job");
        RowMarks wanted = lists_.search(lists, tiles, executor, gpu);
        stats.rows += std::min(lists_.rows_scanned(), tiles.rows);
        stats.lists_probed += lists_.lists_read();
        return wanted;
    }

    RowMarks pass(const engine::PassInput& input) override {
        check_tile_refs(input);
        for (const TileRef& tile_ref : input.tile_refs) lists_.score_fetched(tile_ref.tile);
        return {};
    }

private:
    bool has_signatures_;
    bool has_probes_;
    ListSearch lists_;
};

class ListsWarmJob final : public engine::Job, public engine::ListJob {
public:
    explicit ListsWarmJob(protocol::Message&& /*arguments*/) {}

    OnGpu on_gpu() const override { return OnGpu::lists; }

    RowMarks probe(const Input& input) override {
        input.stats.rows += input.tiles.rows;
        return {};
    }
};

const engine::JobType lists_job(kListsJob, ListsJob::open);
const engine::JobType lists_warm_job(kListsWarmJob, engine::JobType::make<ListsWarmJob>);

}  // namespace
}  // namespace quarry::approximate
