#include <bit>
#include <chrono>

#include "kernels/kmeans/assigner.h"
#include "kernels/kmeans/pass.cuh"

namespace quarry::kmeans {
namespace {

using cuda::check;

// Each time slice uploads the centroids and downloads the sums, so it must not be short.
constexpr std::chrono::milliseconds kShortestTimeSlice{10};

// The multiply-adds between two checkpoints: about 5 ms on an H100.
constexpr std::size_t kBatchWork = std::size_t{1} << 40;

class GpuAssigner final : public Assigner {
public:
    GpuAssigner(const AssignerTask& task, const GpuAccess& access)
        : task_(task),
          access_(access),
          device_(static_cast<cuda::CudaDevice&>(access.device)),
          at_(cells_for(task.centring.centroids())),
          block_bytes_(fp16::block_bytes(fp16::steps(at_.dimensions))),
          centroid_blocks_(ceil_div<std::size_t>(at_.clusters, kBlockRows)) {
        // The centroids leave at least half of the workspace, and one block, to the rows.
        const std::size_t scratch = cuda::CudaDevice::scratch_bytes(access.workspace_bytes);
        const std::size_t state =
            centroid_blocks_ * block_bytes_ + at_.count() * sizeof(double) +
            (at_.clusters + 1) * (at_.dimensions * sizeof(float) + 2 * sizeof(double)) +
            2 * Sorting::buckets(at_.clusters) * sizeof(std::uint32_t) +
            10 * cuda::Carver::kAlignment;
        if (state + std::max(scratch / 2, 2 * block_bytes_) > scratch)
            own_ = access.more_memory(state);
    }

    void sum(const Tiles& tiles, Totals& totals) override {
        reduction::DeviceObject<double> sums;
        const auto begin = [&] {
            const std::uint64_t rows = std::min<std::uint64_t>(task_.rows, capacity_ * kBlockRows);
            sums = make_sums(cells_, at_, task_.strategy, rows, device_);
            sums.clear(device_.stream());
        };
        const auto run = [&](std::span<const Matrix> batch) {
            for_launches(batch, RowRanges::kMax, capacity_, [&](const RowRanges& /*ranges*/) {
                launch_rerank(pass_, device_.stream());
                launch_fold(pass_, sums, device_);
            });
        };
        in_turns(tiles.rows, begin, run, [&] { download(totals); });
    }

    void list(std::span<const EncodedRef> tiles, const Listener& listener) override {
        auto* found = reinterpret_cast<Assignment*>(device_.mailbox().data());
        constexpr std::size_t kMailboxBlocks = kMailboxBytes / sizeof(Assignment) / kBlockRows;
        BigVector<float> fetched;
        const auto report = [&](const RowRanges& ranges) {
            const RowRange& range = ranges.ranges[0];
            launch_list(pass_, found, device_.stream());
            device_.wait();
            listener({found, range.rows}, [&] {
                fetched.resize(range.rows * at_.dimensions);
                copy(fetched.data(), range.values, fetched.size());
                device_.wait();
                return Matrix{fetched, pass_.dimensions};
            });
        };
        const auto run = [&](std::span<const Matrix> batch) {
            for_launches(batch, 1, std::min(capacity_, kMailboxBlocks), report);
        };
        in_turns(
            tiles, [] {}, run, [] {});
    }

private:
    // Other jobs use the workspace between two time slices.
    template <typename Begin, typename Run, typename End>
    void in_turns(std::span<const EncodedRef> tiles, const Begin& begin, const Run& run,
                  const End& end) {
        const std::size_t batch_bytes =
            kBatchWork / (centroid_blocks_ * kBlockRows + 512) * sizeof(float);
        std::vector<Matrix> batch;
        while (!tiles.empty()) {
            const std::lock_guard time_slice(access_.time_slice);
            load();
            begin();
            const auto until = std::chrono::steady_clock::now() + kShortestTimeSlice;
            const std::unique_ptr<Feed> feed = device_.feed(tiles, batch_bytes);
            do {
                std::size_t rows = 0;
                batch.clear();
                for (const std::byte* tile : feed->next()) {
                    batch.push_back({{reinterpret_cast<const float*>(tile),
                                      tiles.front().bytes / sizeof(float)},
                                     pass_.dimensions});
                    rows += batch.back().rows();
                    tiles = tiles.subspan(1);
                }
                run(batch);
                device_.wait();
                task_.executor.credit(rows);
                task_.executor.checkpoint();
            } while (!tiles.empty() &&
                     (!access_.time_slice.contended() || std::chrono::steady_clock::now() < until));
            end();
        }
    }

    // Packs rows into launches, shortlists each launch's, and has `finish` rerank them.
    template <typename Finish>
    void for_launches(std::span<const Matrix> batch, std::uint32_t most_ranges,
                      std::size_t most_blocks, const Finish& finish) {
        RowRanges ranges{};
        std::uint32_t blocks = 0;
        const auto launch = [&] {
            pass_.queries = std::exchange(blocks, 0) * kBlockRows;
            launch_shortlist(pass_, ranges, product_, device_);
            finish(ranges);
            ranges.count = 0;
        };
        for (Matrix rest : batch) {
            while (rest.rows() > 0) {
                const auto rows = static_cast<std::uint32_t>(
                    std::min(rest.rows(), (most_blocks - blocks) * kBlockRows));
                ranges.ranges[ranges.count++] = {rest.values.data(), rows, blocks};
                blocks += ceil_div(rows, kBlockRows);
                rest = rest.slice(rows, rest.rows() - rows);
                if (blocks == most_blocks || ranges.count == most_ranges) launch();
            }
        }
        if (blocks > 0) launch();
    }

    void load() {
        device_.select();
        cuda::Carver scratch(device_.scratch());
        cuda::Carver own(own_);
        load_centroids(own_.empty() ? scratch : own);
        make_room_for_rows(scratch);
    }

    void load_centroids(cuda::Carver& state) {
        const CentringTransform& centring = task_.centring;
        pass_.dimensions = centring.centroids().dimensions;
        pass_.blocks = {0, static_cast<std::uint32_t>(centroid_blocks_)};
        pass_.cosine = centring.metric() == Metric::cosine;
        pass_.clusters = static_cast<std::uint32_t>(at_.clusters);
        pass_.centroids = upload(state, centring.centroids().values);
        pass_.factors = upload(state, centring.factors());
        pass_.squares = upload(state, centring.squares());
        pass_.origin = upload(state, centring.origin());
        pass_.centroid_codes = state.take<std::byte>(centroid_blocks_ * block_bytes_);
        pass_.scale = centring.scale();
        pass_.bound = centring.float16_bound();
        cells_ = state.take<double>(at_.count());
        launch_encode_centroids(pass_, device_.stream());

        const std::uint32_t buckets = Sorting::buckets(pass_.clusters);
        pass_.sorting.counts = state.take<std::uint32_t>(buckets);
        pass_.sorting.starts = state.take<std::uint32_t>(buckets + 1);
        check(cudaMemsetAsync(pass_.sorting.counts, 0, buckets * sizeof(std::uint32_t),
                              device_.stream()),
              "clear GPU memory");
    }

    // In whole waves of thread blocks, which take two blocks of rows each.
    void make_room_for_rows(cuda::Carver& scratch) {
        constexpr std::size_t kLists = kBlockRows * Shortlists::kPerRow;
        constexpr std::size_t kBlockBytes =
            sizeof(RowRange) + kLists * sizeof(std::uint64_t) +
            kBlockRows * (sizeof(double) + sizeof(Sorting::Ticket) + sizeof(Sorting::Entry));
        product_ = choose_product(pass_.dimensions, device_);
        const std::size_t code_bytes = product_ == Product::fused ? 0 : block_bytes_;
        const std::size_t wave = 2 * device_.properties().multiProcessorCount;
        capacity_ =
            (scratch.room<std::byte>() - 6 * cuda::Carver::kAlignment) / (code_bytes + kBlockBytes);
        if (capacity_ > wave) capacity_ -= capacity_ % wave;
        pass_.query_codes = scratch.take<std::byte>(capacity_ * code_bytes);
        pass_.row_blocks = scratch.take<RowRange>(capacity_);
        pass_.row_factors = scratch.take<double>(capacity_ * kBlockRows);
        pass_.sorting.tickets = scratch.take<Sorting::Ticket>(capacity_ * kBlockRows);
        pass_.sorting.entries = scratch.take<Sorting::Entry>(capacity_ * kBlockRows);
        pass_.shortlists = {scratch.take<std::uint64_t>(capacity_ * kLists),
                            static_cast<unsigned>(std::bit_width(
                                centroid_blocks_ * kBlockRows / Shortlists::kPerRow - 1))};
    }

    void download(Totals& totals) {
        auto* mail = reinterpret_cast<double*>(device_.mailbox().data());
        for (std::size_t first = 0; first < at_.count(); first += kMailboxBytes / sizeof(double)) {
            const std::size_t count = std::min(kMailboxBytes / sizeof(double), at_.count() - first);
            copy(mail, cells_ + first, count);
            device_.wait();
            totals.add(first, {mail, count});
        }
    }

    template <typename T>
    void copy(T* to, const T* from, std::size_t count) {
        check(cudaMemcpyAsync(to, from, count * sizeof(T), cudaMemcpyDefault, device_.stream()),
              "copy to or from the GPU");
    }

    template <typename T>
    T* upload(cuda::Carver& memory, std::span<const T> from) {
        T* to = memory.take<T>(from.size());
        copy(to, from.data(), from.size());
        return to;
    }

    AssignerTask task_;
    GpuAccess access_;
    cuda::CudaDevice& device_;
    Cells at_;
    std::size_t block_bytes_;
    std::size_t centroid_blocks_;
    std::span<std::byte> own_;  // empty if the centroids are in the workspace

    GpuPass pass_{};
    double* cells_ = nullptr;
    std::size_t capacity_ = 0;  // blocks of rows in a launch
    Product product_ = Product::portable;
};

}  // namespace

QUARRY_GPU_EXPORT Assigner* quarry_gpu_assigner(const AssignerTask& task, const GpuAccess& access) {
    return new GpuAssigner(task, access);
}

}  // namespace quarry::kmeans
