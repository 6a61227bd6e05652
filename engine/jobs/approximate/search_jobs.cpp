// Approximate searches in the engine.
#include "engine/jobs/list_job.h"
#include "engine/jobs/search/search_job.h"
#include "engine/protocol/approximate.h"
#include "kernels/approximate/list_search.h"

namespace quarry::approximate {
namespace {

class ListsJob final : public search::RankingJob<engine::Job, search::Search>,
                       public engine::ListJob {
public:
    static std::unique_ptr<Job> open(protocol::Message&& message) {
        const auto effort = message.get<Effort>();
        const bool has_signatures = message.get<bool>();
        return std::make_unique<ListsJob>(effort, has_signatures && effort.probes == 0,
                                          std::move(message));
    }

    ListsJob(Effort effort, bool reads_every_row, protocol::Message&& message)
        : RankingJob(std::move(message)),
          reads_every_row_(reads_every_row),
          lists_(RankingJob::search().ranking(), effort) {}

    search::Ranking* plain_ranking() override { return nullptr; }

    std::size_t state_bytes() const override {
        return size() * search::state_bytes_per_query(spec()) + further_bytes() + lists_.bytes();
    }

    // A GPU multiplies a batch sooner than the CPU scans every signature for each query.
    bool yields_to_gpu() const override {
        return reads_every_row_ && size() > search::kMaxScanQueries;
    }

    RowMarks probe(const InvertedLists& lists, const IndexTiles& tiles, Executor& executor,
                   protocol::JobStats& stats) override {
        if (lists.quantizer().dimensions() != spec().dimensions ||
            lists.quantizer().metric() != spec().metric)
            throw protocol::violation("an index does not suit its job");
        RowMarks wanted = lists_.search(lists, tiles, executor);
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
    bool reads_every_row_;
    ListSearch lists_;
};

class ListsWarmJob final : public engine::Job, public engine::ListJob {
public:
    explicit ListsWarmJob(protocol::Message&& /*arguments*/) {}

    RowMarks probe(const InvertedLists& /*lists*/, const IndexTiles& tiles, Executor& /*executor*/,
                   protocol::JobStats& stats) override {
        stats.rows += tiles.rows;
        return {};
    }
};

const engine::JobType lists_job(kListsJob, ListsJob::open);
const engine::JobType lists_warm_job(kListsWarmJob, engine::JobType::make<ListsWarmJob>);

}  // namespace
}  // namespace quarry::approximate
