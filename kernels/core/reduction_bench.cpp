// Times each strategy of the reduction object over a range of sizes, for bench/cases/reduction.py.
//
// The argument is the memory limit in bytes. A pass clears the object, folds into uniformly random
// cells, and reads every cell back. Each line of output is a workload, the bytes of the cells, the
// folds in a pass, a strategy, the one that it came to, and the milliseconds of each pass.
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <chrono>
#include <deque>
#include <iostream>
#include <numeric>

#include "kernels/core/error.h"
#include "kernels/core/reduction.h"

namespace quarry::reduction {
namespace {

class AllCores final : public Executor {
public:
    unsigned width() const override { return tbb::this_task_arena::max_concurrency(); }
    void checkpoint() override {}
    void run(std::size_t count, const std::function<void(std::size_t)>& task) override {
        tbb::parallel_for(std::size_t{0}, count, task, tbb::simple_partitioner());
    }
};

// Returns the sum of all cells.
template <typename T, std::size_t RunCells>
double pass(Object<T>& object, std::size_t folds, Executor& executor) {
    constexpr std::size_t kGrain = 64 * kKiB;
    std::array<float, RunCells> ones{};
    ones.fill(1);
    const std::size_t places = object.size() / RunCells;

    object.clear(executor);
    object.run(executor, folds / RunCells, kGrain / RunCells,
               [&](std::uint64_t i, std::uint64_t end, auto& cells) {
                   for (; i < end; ++i) {
                       const std::uint64_t mixed = i * 0x9e3779b97f4a7c15;
                       const std::size_t place =
                           ((mixed ^ mixed >> 32) * 0xd6e8feb86659fd93 >> 32) * places >> 32;
                       if constexpr (RunCells == 1) {
                           cells.fold(place, 1);
                       } else {
                           cells.fold_run(place * RunCells, std::span<const float>(ones));
                       }
                   }
               });

    std::atomic<double> total = 0;
    executor.run_ranges(object.size(), kGrain, [&](std::size_t first, std::size_t end) {
        std::array<T, 2048> part;
        T sum = 0;
        for (; first < end; first += part.size()) {
            const auto cells = std::span(part).first(std::min(part.size(), end - first));
            object.read(first, cells);
            sum += std::reduce(cells.begin(), cells.end());
        }
        total += sum;
    });
    return total;
}

// The strategies take turns, so that a change in the machine's speed favours none.
template <typename T, std::size_t RunCells>
void compare(const char* workload, Plan plan, Executor& executor) {
    using Milliseconds = std::chrono::duration<double, std::milli>;
    constexpr double kEnoughMilliseconds = 150;
    constexpr int kMaxPasses = 101;

    std::deque<Object<T>> objects;
    for (const Strategy strategy : kStrategies) {
        plan.strategy = strategy;
        objects.emplace_back(plan, executor);
    }
    std::vector<std::vector<double>> times(objects.size());
    for (int round = 0; round < kMaxPasses; ++round) {
        for (std::size_t i = 0; i < objects.size(); ++i) {
            if (std::reduce(times[i].begin(), times[i].end()) > kEnoughMilliseconds) continue;
            const auto start = std::chrono::steady_clock::now();
            if (pass<T, RunCells>(objects[i], plan.folds, executor) !=
                static_cast<double>(plan.folds)) {
                throw std::logic_error(concat(name_of(kStrategies[i]), " lost a fold"));
            }
            times[i].push_back(Milliseconds(std::chrono::steady_clock::now() - start).count());
        }
    }
    for (std::size_t i = 0; i < objects.size(); ++i) {
        std::cout << workload << ' ' << plan.cells * sizeof(T) << ' ' << plan.folds << ' '
                  << name_of(kStrategies[i]) << ' ' << name_of(objects[i].strategy());
        for (const double time : times[i]) std::cout << ' ' << time;
        std::cout << '\n' << std::flush;
    }
}

template <typename T, std::size_t RunCells>
void sweep(const char* workload, std::size_t memory_bytes) {
    AllCores executor;
    for (std::size_t bytes = kKiB; bytes <= 1024 * kMiB; bytes *= 4) {
        // Fewer on small objects, where the number changes no rate and locks take seconds.
        const std::size_t folds = std::clamp(32 * bytes, 8 * kMiB, 128 * kMiB);
        compare<T, RunCells>(
            workload, {bytes / sizeof(T), {}, executor.width(), memory_bytes, folds, RunCells},
            executor);
    }
}

}  // namespace
}  // namespace quarry::reduction

int main(int count, char** arguments) try {
    if (count != 2) throw std::invalid_argument("usage: reduction_bench MEMORY_BYTES");
    const std::size_t memory_bytes = std::stoull(arguments[1]);
    quarry::reduction::sweep<std::uint32_t, 1>("counts", memory_bytes);
    quarry::reduction::sweep<double, 32>("runs", memory_bytes);
    return 0;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
