// What the jobs that search build on.
#pragma once

#include "engine/job.h"
#include "engine/search/arguments.h"
#include "kernels/search/search.h"

namespace quarry::search {

using engine::LayoutId;
using engine::Placement;

// Up to this many queries, one pass over the int8 copy waits on device memory and nothing else.
inline constexpr std::size_t kMostScanQueries = 4;

// Rounding a row costs about as much as scoring it this many times.
inline constexpr std::size_t kEncodingCost = 8;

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

// A sieve on the processor of a pass: a GPU, or the CPU for null.
class JobSieve {
public:
    JobSieve(engine::GpuTurn* gpu, Executor& executor) : gpu_(gpu) {
        if (gpu == nullptr) {
            sieve_ = make_cpu_sieve(executor);
            return;
        }
        auto* factory = gpu->gpu().library().function<GpuSieveFactory>(kGpuSieveFactory);
        sieve_.reset(factory(gpu->gpu().device(), gpu->workspace_bytes()));
    }

    Sieve& get() { return *sieve_; }
    Turn& turn() { return gpu_ != nullptr ? *gpu_ : cpu_; }

private:
    engine::GpuTurn* gpu_;
    Turn cpu_;
    std::unique_ptr<Sieve> sieve_;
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

    Ranking* plain_ranking() override {
        return arguments_.after.empty() && arguments_.label.empty() ? &search_.ranking() : nullptr;
    }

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

    void check_pieces(const engine::PassInput& input) const {
        for (const Piece& piece : input.pieces) {
            if (piece.tile.dimensions() != spec().dimensions) {
                throw protocol::violation("a tile does not suit its job");
            }
        }
    }

    // Checks the pieces, and scores every row if they have no copies. Returns whether it did.
    bool scored_plainly(const engine::PassInput& input) {
        check_pieces(input);
        if (input.layout) return false;
        for (const Piece& piece : input.pieces) {
            search_.ranking().score_all(piece.tile, 0, size(), input.executor);
            input.executor.credit(piece.tile.rows() * size());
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
        return scored_plainly(input) ? RowMarks() : sift(search(), input);
    }

protected:
    static RowMarks sift(Search& search, const engine::PassInput& input,
                         const Routes* routes = nullptr) {
        JobSieve sieve(input.gpu, input.executor);
        return search.pass({std::static_pointer_cast<const Codes>(input.layout), input.pieces,
                            sieve.get(), sieve.turn(), input.executor, input.host_bytes, routes});
    }
};

}  // namespace quarry::search
