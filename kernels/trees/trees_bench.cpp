// Feeds a chessboard straight to the kernels, for bench/cases/trees.py.
//
//   trees_bench fit|pass gpu|THREADS ROWS SQUARES NOISE FEATURES SEED
//
// `fit` evolves a tree with the default options. `pass` times passes for 64 trees of nine leaves
// that have no test in common, so that nothing is shared or skipped. Both print one line of JSON,
// and check the counts of a tree against a row-by-row walk.
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <atomic>
#include <filesystem>
#include <iostream>

#include "kernels/core/big_vector.h"
#include "kernels/core/gpu_library.h"
#include "kernels/trees/boards.h"
#include "kernels/trees/evolution.h"

namespace quarry::trees {
namespace {

using Clock = Evolution::Clock;
constexpr std::size_t kGrain = 8192;

class Cores final : public Executor {
public:
    explicit Cores(int threads) : arena_(threads) {}

    unsigned width() const override { return arena_.max_concurrency(); }
    void checkpoint() override {}
    void run(std::size_t count, const std::function<void(std::size_t)>& task) override {
        arena_.execute(
            [&] { tbb::parallel_for(std::size_t{0}, count, task, tbb::simple_partitioner()); });
    }

private:
    tbb::task_arena arena_;
};

double seconds_since(Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
}

class Bench {
public:
    explicit Bench(std::span<const std::string> words)
        : cores_(words[0] == "gpu" ? int{tbb::task_arena::automatic} : std::stoi(words[0])),
          rows_(std::stoull(words[1])),
          board_{{std::stoull(words[5]), std::stoull(words[2]), std::stod(words[3])},
                 static_cast<std::uint32_t>(std::stoul(words[4]))} {
        if (words[0] == "gpu") {
            library_ = std::make_unique<GpuLibrary>(
                std::filesystem::read_symlink("/proc/self/exe").parent_path() / "quarry-cuda.so");
            device_ = library_->module().open(0);
            device_->resize_workspace(kMaxWorkspaceBytes);
            gpu_.reset(library_->function<GpuCounterFactory>(kGpuCounterFactory)(*device_));
        }
        load();
    }

    void fit() {
        const Clock::time_point start = Clock::now();
        Evolution evolution(*sample_, {}, start, [](std::size_t) {});
        double passing = 0;
        while (CountingPass* counting_pass = evolution.next_pass(cores_))
            passing += count(*counting_pass);
        const double seconds = seconds_since(start);
        const auto [tree, effort, complexity, fitness] = evolution.outcome();
        check(tree);

        constexpr std::uint64_t kFreshRows = 1'000'000;
        std::uint64_t right = 0;
        Board clean = board_;
        clean.points.noise = 0;
        std::vector<Word> row(board_.features + 1);
        for (std::uint64_t i = 0; i < kFreshRows; ++i) {
            clean.write(rows_ + i, row.data());
            right +=
                tree[leaf_of(tree, problem_, row.data())].summary->majority().label == row.back()
                    ? 1
                    : 0;
        }
        std::cout << concat(
            R"({"loading": )", loading_, R"(, "evolving": )", seconds, R"(, "passing": )", passing,
            R"(, "leaves": )", leaves_of(tree), R"(, "fresh_errors": )", kFreshRows - right,
            R"(, "generations": )", effort.generations, R"(, "offspring": )", effort.offspring,
            R"(, "counted": )", effort.counted, R"(, "passes": )", effort.passes, "}\n");
    }

    void pass() {
        constexpr std::uint32_t kTrees = 64;
        std::vector<Tree> trees;
        for (std::uint32_t i = 0; i < kTrees; ++i) {
            RandomGenerator rng(0, 0, i);
            trees.push_back(random_board(rng));
        }
        std::cout << R"({"trees": )" << kTrees << R"(, "seconds": [)";
        for (int run = 0; run < 7; ++run) {
            CountCache count_cache(*sample_, reduction::Strategy::automatic);
            for (Tree& tree : trees) count_cache.ask(tree);
            double seconds = 0;
            while (CountingPass* counting_pass = count_cache.next_counting_pass(cores_))
                seconds += count(*counting_pass);
            std::cout << (run == 0 ? "" : ", ") << seconds;
        }
        check(trees.back());
        std::cout << "]}\n";
    }

private:
    // The classes are counted first, as a backend would have while it read.
    void load() {
        const Clock::time_point start = Clock::now();
        std::atomic<std::uint64_t> ones{0};
        cores_.run_ranges(rows_, kGrain, [&](std::uint64_t row, std::uint64_t end) {
            std::uint64_t own = 0;
            for (; row < end; ++row) own += static_cast<std::uint64_t>(board_.points(row).label);
            ones += own;
        });
        problem_ = board_.problem({rows_ - ones, ones}, board_.points.seed);
        Sampler sampler(problem_);
        const Recoding recoding = no_recoding(problem_);
        const std::size_t stride = board_.features + 1;
        const std::uint64_t most = sent_tile_rows(board_.features);
        BigVector<Word> sent;
        BigVector<std::byte> tile(kMaxCopyBytes);
        if (device_) device_->pin(tile);
        for (std::uint64_t first = 0; first < rows_; first += most) {
            sent.resize(std::min(most, rows_ - first) * stride);
            cores_.run_ranges(sent.size() / stride, kGrain, [&](std::size_t i, std::size_t end) {
                for (; i < end; ++i) board_.write(first + i, &sent[i * stride]);
            });
            const std::span bytes(tile.data(), sampler.make_tile(sent, recoding, tile));
            const std::byte* kept = device_ ? device_->upload(bytes)
                                            : host_.emplace_back(bytes.begin(), bytes.end()).data();
            if (kept == nullptr) throw std::bad_alloc();
            tiles_.push_back({kept, bytes.size(), device_ != nullptr});
        }
        if (device_) device_->unpin(tile);
        sample_ = std::make_unique<Sample>(sampler.finish(cores_));
        loading_ = seconds_since(start);
    }

    double count(CountingPass& counting_pass) {
        const Clock::time_point start = Clock::now();
        TimeSlice time_slice;
        gpu_ ? counting_pass.count(tiles_, *gpu_, time_slice, cores_)
             : counting_pass.count(tiles_, cores_);
        return seconds_since(start);
    }

    // Three bands of three fields, with random edges.
    Tree random_board(RandomGenerator& rng) const {
        const auto thirds = [&](std::uint32_t feature, const auto& part) {
            const auto edge = [&](double least) {
                Split split{feature, Key(1)};
                encode_float(static_cast<float>(least + 0.3 * rng.share()), split.words);
                return sample_->make_test(std::move(split));
            };
            const std::array tests{edge(0.15), edge(0.55)};
            const std::array parts{part(), part(), part()};
            return join(tests[0], parts[0], join(tests[1], parts[1], parts[2]));
        };
        return thirds(0, [&] { return thirds(1, [] { return Tree{{}}; }); });
    }

    void check(const Tree& tree) {
        std::vector<std::atomic<std::uint64_t>> walked(2 * tree.size());
        cores_.run_ranges(rows_, 64 * kGrain, [&](std::uint64_t i, std::uint64_t end) {
            std::vector<Word> row(board_.features + 1);
            std::vector<std::uint64_t> own(walked.size());
            for (; i < end; ++i) {
                board_.write(i, row.data());
                ++own[2 * leaf_of(tree, problem_, row.data()) + row.back()];
            }
            for (std::size_t cell = 0; cell < own.size(); ++cell) walked[cell] += own[cell];
        });
        for (std::size_t node = 0; node < tree.size(); ++node) {
            if (tree[node].test) continue;
            for (const auto [label, rows, weight] : tree[node].summary->counts)
                walked[2 * node + label] -= rows;
        }
        if (std::ranges::any_of(walked, [](const auto& rest) { return rest != 0; })) {
            throw std::logic_error("a count is wrong");
        }
    }

    Cores cores_;
    std::uint64_t rows_;
    Board board_;
    std::unique_ptr<GpuLibrary> library_;
    std::unique_ptr<Device> device_;
    std::unique_ptr<GpuCounter> gpu_;
    Problem problem_;
    std::unique_ptr<Sample> sample_;
    std::vector<std::vector<std::byte>> host_;
    std::vector<EncodedRef> tiles_;
    double loading_ = 0;
};

}  // namespace
}  // namespace quarry::trees

int main(int argc, char** argv) {
    try {
        const std::vector<std::string> words(argv + 1, argv + argc);
        if (words.size() != 7) throw std::invalid_argument("it takes seven arguments");
        quarry::trees::Bench bench({words.begin() + 1, words.end()});
        words[0] == "fit" ? bench.fit() : bench.pass();
    } catch (const std::exception& error) {
        std::cerr << "trees_bench: " << error.what() << '\n';
        return 1;
    }
}
