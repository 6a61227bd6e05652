// What the jobs that search build on.
#pragma once

#include "engine/jobs/job.h"
#include "engine/protocol/search.h"
#include "kernels/search/search.h"

namespace quarry::search {

using engine::LayoutId;
using engine::Placement;

// Up to this many queries, one pass over the int8 copy waits on device memory and nothing else.
inline constexpr std::size_t kMaxScanQueries = 4;

// Quantizing a row costs about as much as scoring it this many times.
inline constexpr std::size_t kEncodingCost = 8;

class CodesJob : public engine::Job {
public:
    std::shared_ptr<const Layout> fit_layout(LayoutId id, const TileView& sample) const override {
        return std::make_shared<Codes>(static_cast<Metric>(id.variant / 2),
                                       static_cast<Precision>(id.variant % 2), sample);
    }

    std::shared_ptr<const Layout> layout_of_codes(
        LayoutId id, const CentringTransform& quantizer) const override {
        if (id != layout_id(quantizer.metric(), Precision::int8)) return nullptr;
        return std::make_shared<Codes>(quantizer, Precision::int8);
    }

protected:
    static LayoutId layout_id(Metric metric, Precision precision) {
        return {kSearchJob,
                2 * static_cast<std::uint32_t>(metric) + static_cast<std::uint32_t>(precision)};
    }
};

// A coarse scan on the processor of a pass: a GPU, or the CPU for null.
class JobCoarseScan {
public:
    JobCoarseScan(engine::GpuTimeSlice* gpu, Executor& executor) : gpu_(gpu) {
        if (gpu == nullptr) {
            coarse_ = make_cpu_coarse_scan(executor);
            return;
        }
        auto* factory = gpu->gpu().library().function<GpuCoarseScanFactory>(kGpuCoarseScanFactory);
        coarse_.reset(factory(gpu->gpu().device(), gpu->workspace_bytes()));
    }

    CoarseScan& get() { return *coarse_; }
    TimeSlice& time_slice() { return gpu_ != nullptr ? *gpu_ : cpu_; }

private:
    engine::GpuTimeSlice* gpu_;
    TimeSlice cpu_;
    std::unique_ptr<CoarseScan> coarse_;
};

// A scan caches whatever a job would read, so a job that reads nothing warms the cache.
template <typename Base>
class IdleJob : public Base {
public:
    RowMarks pass(const engine::PassInput& input) override {
        for (const TileRef& tile_ref : input.tile_refs) input.executor.credit(tile_ref.tile.rows());
        return {};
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
    std::uint64_t rows_to_rerank() const override { return size() > 1 ? size() * spec().k : 0; }
    std::uint64_t rows_rescored() const override { return search_.ranking().rows_scored(); }

    Ranking* plain_ranking() override {
        const bool is_plain = arguments_.after.empty() && queries().max_distances.empty();
        return is_plain ? &search_.ranking() : nullptr;
    }

    void put_result(protocol::Writer& out, Executor& executor) override {
        Hits(search_.ranking(), executor).put(out);
    }

protected:
    const Spec& spec() const { return arguments_.spec; }
    const QueryList& queries() const { return arguments_.queries; }
    std::size_t size() const { return search_.ranking().size(); }
    Kernel& search() { return search_; }
    const Kernel& search() const { return search_; }

    // Of long payloads, and of the filters both as they came and as they are used.
    std::size_t further_bytes() const {
        std::size_t bytes = search_.ranking().long_payload_bytes();
        for (const FilterPtr& filter : DistinctFilters(search_.ranking().filters()).filters)
            bytes += filter ? filter->bytes() : 0;
        return 2 * bytes;
    }

    bool worth_a_copy(const Placement& placement) const {
        return placement.cached || placement.on_gpu() || size() >= kEncodingCost;
    }

    void check_tile_refs(const engine::PassInput& input) const {
        for (const TileRef& tile_ref : input.tile_refs) {
            if (tile_ref.tile.dimensions() != spec().dimensions) {
                throw protocol::violation("a tile does not suit its job");
            }
        }
    }

    // Checks the tiles, and scores every row if they have no copies. Returns whether it did.
    bool scored_plainly(const engine::PassInput& input) {
        check_tile_refs(input);
        if (input.layout) return false;
        for (const TileRef& tile_ref : input.tile_refs) {
            search_.ranking().score_all(tile_ref.tile, 0, size(), input.executor);
            input.executor.credit(tile_ref.tile.rows() * size());
        }
        return true;
    }

private:
    protocol::Message message_;
    SearchArguments arguments_;
    Kernel search_;
};

class SearchJob : public RankingJob<CodesJob, Search> {
public:
    using RankingJob::RankingJob;

    std::size_t state_bytes() const override {
        return size() * state_bytes_per_query(spec()) + further_bytes();
    }

    PassBytes pass_bytes() const override { return {Search::kMinPassBytes, search().pass_bytes()}; }

    std::optional<LayoutId> layout_for(const Placement& placement) const override {
        if (!worth_a_copy(placement)) return std::nullopt;
        const bool batch = placement.on_gpu() && size() > kMaxScanQueries;
        return layout_id(spec().metric, batch ? Precision::fp16 : Precision::int8);
    }

    RowMarks pass(const engine::PassInput& input) override {
        if (scored_plainly(input)) return {};
        JobCoarseScan coarse(input.gpu, input.executor);
        return search().pass({std::static_pointer_cast<const Codes>(input.layout), input.tile_refs,
                              coarse.get(), coarse.time_slice(), input.executor, input.host_bytes});
    }
};

}  // namespace quarry::search
