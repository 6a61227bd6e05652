// A fixture that runs a search on any processor, and compares its hits with those of a plain sort.
#pragma once

#include <deque>

#include "kernels/core/duplicates.h"
#include "kernels/core/testing.h"
#include "kernels/search/search.h"
#include "kernels/search/testing.h"

namespace quarry::search {

using quarry::testing::Vectors;

inline constexpr std::array kMetrics{Metric::cosine, Metric::l2, Metric::ip};

struct Problem {
    const Vectors& rows;
    const Vectors& queries;
    Metric metric = Metric::cosine;
    std::uint32_t k = 10;
    std::vector<Rank> after = {};
    std::uint32_t rows_per_tile = 1000;
    std::size_t host_bytes = 64 * kMiB;
    TimeSlice* time_slice = nullptr;
    std::vector<std::string> payloads = {};  // of the rows, if they have any
    std::vector<FilterPtr> filters = {};
    std::optional<double> max_distance = {};
    NanOrder nans = NanOrder::last;
    std::size_t removed_every = 0;  // if not 0, every row whose number is a multiple is removed
    bool finds_duplicates = false;

    bool is_removed(std::size_t row) const {
        return removed_every != 0 && row % removed_every == 0;
    }
    std::string_view payload(std::size_t row) const {
        return payloads.empty() ? std::string_view() : payloads[row];
    }
};

// Every distance, sorted.
inline std::vector<Rank> brute_force(const Problem& problem, std::size_t query) {
    std::vector<Rank> ranks;
    for (std::size_t row = 0; row < problem.rows.size(); ++row) {
        const FilterPtr filter =
            problem.filters.empty() ? nullptr : problem.filters[query % problem.filters.size()];
        if (problem.is_removed(row) || (filter && !filter->admits(row, problem.payload(row))))
            continue;
        Rank rank{distance(problem.metric, problem.rows[row], problem.queries[query]), row};
        if (std::isnan(rank.distance) && problem.nans == NanOrder::first) rank.distance = -HUGE_VAL;
        if (problem.max_distance &&
            (std::isnan(rank.distance) ? problem.nans == NanOrder::last
                                       : rank.distance > *problem.max_distance))
            continue;
        if (problem.after.empty() || problem.after[query] < rank) ranks.push_back(rank);
    }
    const std::size_t count = std::min<std::size_t>(problem.k, ranks.size());
    std::partial_sort(ranks.begin(), ranks.begin() + static_cast<std::ptrdiff_t>(count),
                      ranks.end());
    ranks.resize(count);
    return ranks;
}

struct Processor {
    const char* name;
    bool gpu;
    Precision precision;
};

// A problem's rows as encoded tiles. On a GPU, one in three is resident and the others stream.
class Tiles {
public:
    Tiles(const Problem& problem, Precision precision, Device* device) : device_(device) {
        SerialExecutor executor;
        const Vectors& rows = problem.rows;
        const std::uint32_t most = std::min(problem.rows_per_tile, tile_rows(rows.dimensions));
        for (std::size_t first = 0; first < rows.size(); first += most) {
            const auto count =
                static_cast<std::uint32_t>(std::min<std::size_t>(most, rows.size() - first));
            TileShape shape{rows.dimensions, count};
            for (std::size_t row = first; row < first + count; ++row) {
                shape.payload_bytes += static_cast<std::uint32_t>(problem.payload(row).size());
            }
            TileBuilder builder(buffers_.emplace_back(shape.bytes()), rows.dimensions, count);
            for (std::size_t row = first; row < first + count; ++row) {
                builder.add({row, 0, rows[row], problem.payload(row)});
            }
            if (!codes) codes = std::make_shared<Codes>(problem.metric, precision, builder.view());

            std::vector<std::byte>& copy = buffers_.emplace_back(codes->bytes(builder.view()));
            metadata_.push_back(codes->encode(builder.view(), copy, executor));
            const bool resident = device != nullptr && tile_refs.size() % 3 == 1;
            if (resident) uploaded_.push_back(device->upload(copy));
            tile_refs.push_back({builder.view(),
                                 {resident ? uploaded_.back() : copy.data(), copy.size(), resident},
                                 &metadata_.back()});
            TileView& tile = tile_refs.back().tile;
            std::vector<std::uint64_t>& removed = removed_.emplace_back(ceil_div(count, 64U));
            for (std::uint32_t row = 0; row < count; ++row)
                removed[row / 64] |= std::uint64_t{problem.is_removed(first + row)} << row % 64;
            if (problem.removed_every != 0) tile.set_removed(removed.data());
            if (problem.finds_duplicates)
                tile.set_duplicates(duplicates_.emplace_back(Duplicates::find(tile)).get());
        }
    }
    Tiles(const Tiles&) = delete;
    Tiles& operator=(const Tiles&) = delete;
    ~Tiles() {
        for (std::byte* copy : uploaded_) device_->release(copy);
    }

    std::shared_ptr<const Codes> codes;
    std::vector<TileRef> tile_refs;

private:
    Device* device_;
    std::deque<std::vector<std::byte>> buffers_;
    std::deque<std::any> metadata_;
    std::deque<std::vector<std::uint64_t>> removed_;
    std::vector<std::shared_ptr<const Duplicates>> duplicates_;
    std::vector<std::byte*> uploaded_;
};

class SearchTest : public ::testing::TestWithParam<Processor> {
protected:
    void SetUp() override {
        if (!GetParam().gpu) {
            coarse_ = make_cpu_coarse_scan(executor_);
            return;
        }
        const auto& gpu = quarry::testing::TestGpu::get();
        if (!gpu.device) GTEST_SKIP() << gpu.reason;
        device_ = gpu.device.get();
        device_->resize_workspace(kMinWorkspaceBytes);
        coarse_.reset(gpu.library->function<GpuCoarseScanFactory>(kGpuCoarseScanFactory)(
            *device_, kMinWorkspaceBytes));
    }

    RowMarks pass(Search& search, const Tiles& tiles, const Problem& problem) {
        TimeSlice free;
        return search.pass({tiles.codes, tiles.tile_refs, *coarse_,
                            problem.time_slice != nullptr ? *problem.time_slice : free, executor_,
                            problem.host_bytes});
    }

    Tiles tiles_of(const Problem& problem) const {
        return {problem, GetParam().precision, device_};
    }

    // Returns the rows scored for each query.
    double expect_exact(const Problem& problem) {
        SCOPED_TRACE(concat("metric ", static_cast<int>(problem.metric), ", ", problem.rows.size(),
                            " x ", problem.rows.dimensions, ", ", problem.queries.size(),
                            " queries, k ", problem.k));
        Search search({problem.metric, problem.rows.dimensions, problem.k, true,
                       problem.max_distance, problem.nans},
                      {problem.queries.values, {}, problem.filters}, problem.after);
        pass(search, tiles_of(problem), problem);
        search.ranking().sort(executor_);
        const auto scored = static_cast<double>(search.ranking().rows_scored());
        for (std::size_t query = 0; query < problem.queries.size() && !HasFailure(); ++query) {
            const std::span<const Hit> hits = search.ranking().best(query).hits();
            const std::vector<Rank> expected = brute_force(problem, query);
            EXPECT_EQ(hits.size(), expected.size()) << "query " << query;
            for (std::size_t i = 0; i < expected.size() && !HasFailure(); ++i) {
                const Rank& found = hits[i].rank;
                EXPECT_EQ(found.id, expected[i].id) << "query " << query << ", rank " << i;
                EXPECT_EQ(bits_as<std::uint64_t>(found.distance),
                          bits_as<std::uint64_t>(expected[i].distance));
            }
        }
        return scored / static_cast<double>(problem.queries.size());
    }

    void expect_exact_in_every_metric(Problem problem) {
        for (const Metric metric : kMetrics) {
            problem.metric = metric;
            expect_exact(problem);
        }
    }

private:
    quarry::testing::ThreadExecutor executor_{3};
    Device* device_ = nullptr;
    std::unique_ptr<CoarseScan> coarse_;
};

}  // namespace quarry::search
