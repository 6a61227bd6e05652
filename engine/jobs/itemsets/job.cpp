// The engine's side of the search for frequent itemsets.
#include "engine/jobs/iterative_job.h"
#include "engine/protocol/itemsets.h"
#include "kernels/itemsets/apriori.h"
#include "kernels/itemsets/eclat.h"

namespace quarry::itemsets {
namespace {

using engine::OpaqueTile;
using engine::Resources;

std::unique_ptr<GpuCounter> counter_on(const engine::Gpu& gpu, std::size_t workspace_bytes) {
    auto* factory = gpu.library().function<GpuCounterFactory>(kGpuCounterFactory);
    return std::unique_ptr<GpuCounter>(factory(gpu.device(), workspace_bytes));
}

class ItemsetsJob final : public engine::IterativeJob {
public:
    explicit ItemsetsJob(protocol::Message&& /*arguments*/) {}

    std::size_t state_bytes() const override { return held_; }

    // Opening a GPU pays from about 400,000 baskets of ten items, and sooner for longer ones.
    std::uint64_t intensity() const override {
        return 1 + static_cast<std::uint64_t>(spec_.basket_length / 16);
    }

    bool recodes() const override { return true; }

    void prepare(protocol::Message&& arguments, Resources& resources) override {
        arguments_ = std::move(arguments);
        spec_ = arguments_.get<Spec>();
        counts_ = arguments_.get_array<std::uint32_t>();
        while (!arguments_.exhausted()) ranks_.push_back(arguments_.get_array<Rank>());
        const std::size_t own = arguments_.bytes().size();
        resources.hold(held_ = own);
        hold_ = [this, own, &resources](std::size_t bytes, Apriori::Need need) {
            // If so little cannot be had, other jobs are the cause, and not min_support.
            if (need == Apriori::Need::least && bytes <= spec_.memory_bytes / 4) {
                resources.hold(own + bytes);
            } else if (!resources.try_hold(own + bytes)) {
                return false;
            }
            held_ = own + bytes;
            return true;
        };
        apriori_.emplace(spec_, counts_, hold_);
    }

    OpaqueTile recode(const OpaqueTile& tile, std::span<std::byte> out) override {
        const std::size_t bytes = itemsets::recode(tile.bytes.data(), ranks_.at(tile.reader), out);
        return {out.first(bytes), Baskets<Rank>(out.data()).size()};
    }

    void place(const engine::Placement& placement) override {
        for (const engine::Gpu* gpu : placement.gpus) {
            gpus_.push_back(counter_on(*gpu, gpu->workspace_bytes())->profile());
        }
    }

    // If the depth-first search runs short of memory, Apriori tells which size of itemset would
    // fit.
    bool next_pass(Resources& resources) override {
        Apriori& by_levels = apriori();
        if (std::exchange(fresh_, false) && gpus_.empty() && Eclat::suits(spec_, counts_) &&
            may_hold(0)) {
            eclat_.emplace(spec_, counts_);
            return true;
        }
        if (eclat_) {
            found_ = eclat_->search([&](std::size_t count) { return may_hold(count); }, resources);
            eclat_.reset();
        }
        return !found_ && by_levels.next_level(gpus_, resources);
    }

    void pass_tiles(const engine::PassInput& input, Resources& /*resources*/) override {
        std::vector<EncodedRef> tiles;
        for (const TileRef& tile_ref : input.tile_refs) tiles.push_back(tile_ref.copy);
        if (eclat_) {
            for (const EncodedRef& tile : tiles) eclat_->add(Baskets<Rank>(tile.data));
        } else if (input.gpu == nullptr) {
            apriori().count(tiles, input.executor);
        } else {
            apriori().count(tiles, *counter_on(input.gpu->gpu(), input.gpu->workspace_bytes()),
                            *input.gpu, input.executor);
        }
        for (const TileRef& tile_ref : input.tile_refs) input.executor.credit(tile_ref.tile.rows());
    }

    void put_result(protocol::Writer& out, Executor& /*executor*/) override {
        put_lattice(out, found_ ? *found_ : apriori().lattice());
    }

private:
    Apriori& apriori() {
        if (!apriori_) throw protocol::violation("a job was not prepared");
        return *apriori_;
    }

    // For Eclat's itemsets, in arrays that may be doubling, and a message that holds them.
    bool may_hold(std::size_t itemsets) const {
        const std::size_t result = itemsets * Level::kNodeBytes;
        const std::size_t bytes = Eclat::bytes(spec_, counts_.size()) + 4 * result;
        return itemsets <= kMaxItemsets && result <= spec_.result_bytes &&
               bytes <= spec_.memory_bytes && hold_(bytes, Apriori::Need::ideal);
    }

    protocol::Message arguments_;
    Spec spec_;
    std::span<const std::uint32_t> counts_;     // by rank
    std::vector<std::span<const Rank>> ranks_;  // by reader
    std::vector<Profile> gpus_;
    std::optional<Apriori> apriori_;
    std::optional<Eclat> eclat_;
    std::optional<Lattice> found_;  // by Eclat
    bool fresh_ = true;
    Apriori::Hold hold_;
    std::size_t held_ = 0;
};

const engine::JobType itemsets_job(kItemsetsJob, engine::JobType::make<ItemsetsJob>);

}  // namespace
}  // namespace quarry::itemsets
