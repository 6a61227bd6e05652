// The reduction object: cells that many threads fold values into, by adding them.
//
//     reduction::Object<std::uint32_t> counts({.cells = n, .threads = executor.width()}, executor);
//     counts.run(executor, rows, 4096, [&](std::size_t begin, std::size_t end, auto& cells) {
//         for (std::size_t row = begin; row < end; ++row) cells.fold(cell_of(row), 1);
//     });
//     counts.collect(executor, totals);
#pragma once

#include <chrono>
#include <variant>

#include "kernels/core/executor.h"
#include "kernels/core/reduction_layouts.h"

namespace quarry::reduction {

// What a task folds through. Cells count from 0, and are not checked.
template <typename T, typename Layout>
class Cells : private Layout::Access {
public:
    explicit Cells(Layout& layout) : Layout::Access(layout) {}

    // fold(cell, value)
    using Layout::Access::fold;

    // edit_run(first, count, edit) is for vector code. It calls edit(part, offset) for parts that
    // together make the run: a std::span<T> to fold into, and its place in the run. Under
    // replication there is one part. What a part held before means nothing.
    using Layout::Access::edit_run;

    // Folds values[i] into cell first + i.
    template <typename Value>
    void fold_run(std::size_t first, std::span<const Value> values) {
        edit_run(first, values.size(), [&](std::span<T> part, std::size_t offset) {
            for (std::size_t i = 0; i < part.size(); ++i) {
                part[i] += static_cast<T>(values[offset + i]);
            }
        });
    }
};

template <typename T>
class Object {
public:
    // What an object of this plan allocates.
    static std::size_t bytes(const Plan& plan) {
        return with_layout(
            choose(plan, sizeof(T)),
            [&]<typename Layout>(std::in_place_type_t<Layout>) { return Layout::bytes(plan); });
    }

    // Every cell starts as zero.
    Object(const Plan& plan, Executor& executor)
        : size_(plan.cells),
          strategy_(choose(plan, sizeof(T))),
          step_cells_(std::max<std::size_t>(kStepBytes / (bytes(plan) / (size_ + 1) + 1), 1)),
          layout_(with_layout(strategy_, [&](auto layout) { return Layouts(layout, plan); })) {
        clear(executor);
    }

    std::size_t size() const { return size_; }
    Strategy strategy() const { return strategy_; }

    // Calls body(cells). Any number of threads may be in here at once, but none of them twice.
    template <typename Body>
    void with_cells(const Body& body) {
        std::visit(
            [&]<typename Layout>(Layout& layout) {
                Cells<T, Layout> cells(layout);
                body(cells);
            },
            layout_);
    }

    // Calls task(begin, end, cells) over [0, count) in ranges of `grain`.
    template <typename Task>
    void run(Executor& executor, std::size_t count, std::size_t grain, const Task& task) {
        executor.run_ranges(count, grain, [&](std::size_t begin, std::size_t end) {
            with_cells([&](auto& cells) { task(begin, end, cells); });
        });
    }

    // For work of any length: calls task(unit, thread, cells) for each unit, and the executor's
    // checkpoint every few milliseconds. Calls that overlap differ in `thread`, which is less than
    // `threads`, so it can choose scratch memory.
    template <typename Task>
    void run_units(Executor& executor, std::size_t units, std::size_t threads, const Task& task) {
        using Clock = std::chrono::steady_clock;
        for (std::atomic<std::size_t> next{0}; next < units; executor.checkpoint()) {
            const Clock::time_point end = Clock::now() + kTimeSlice;
            executor.run(std::min(threads, units - next), [&](std::size_t thread) {
                with_cells([&](auto& cells) {
                    for (std::size_t unit = next++; unit < units; unit = next++) {
                        task(unit, thread, cells);
                        if (Clock::now() >= end) break;
                    }
                });
            });
        }
    }

    // The rest must not overlap a fold.

    void clear(Executor& executor) {
        in_steps(executor, [&](std::size_t first, std::size_t end) {
            std::visit([&](auto& layout) { layout.clear(first, end); }, layout_);
        });
    }

    // The values of some cells, from `first` on.
    void read(std::size_t first, std::span<T> out) {
        std::visit([&](auto& layout) { layout.read(first, out); }, layout_);
    }

    // The values of all cells.
    void collect(Executor& executor, std::span<T> out) {
        in_steps(executor, [&](std::size_t first, std::size_t end) {
            read(first, out.subspan(first, end - first));
        });
    }

private:
    using CellLocks = InlineLocks<T, 2 * sizeof(T)>;
    using LineLocks = InlineLocks<T, kLineBytes>;
    using Layouts =
        std::variant<Replicas<T>, SeparateLocks<T>, CellLocks, LineLocks, AtomicCells<T>>;

    static constexpr std::chrono::milliseconds kTimeSlice{20};
    static constexpr std::size_t kStepBytes = kMiB;
    static constexpr std::size_t kStepsPerCheckpoint = 128;

    template <typename Function>
    static auto with_layout(Strategy strategy, const Function& function) {
        switch (strategy) {
            case Strategy::full_locking:
                return function(std::in_place_type<SeparateLocks<T>>);
            case Strategy::optimized_locking:
                return function(std::in_place_type<CellLocks>);
            case Strategy::cache_locking:
                return function(std::in_place_type<LineLocks>);
            case Strategy::atomics:
                return function(std::in_place_type<AtomicCells<T>>);
            default:
                return function(std::in_place_type<Replicas<T>>);
        }
    }

    template <typename Step>
    void in_steps(Executor& executor, const Step& step) {
        const std::size_t batch = step_cells_ * kStepsPerCheckpoint;
        for (std::size_t first = 0; first < size_; first += batch) {
            if (first > 0) executor.checkpoint();
            executor.run_ranges(
                std::min(batch, size_ - first), step_cells_,
                [&](std::size_t begin, std::size_t end) { step(first + begin, first + end); });
        }
    }

    std::size_t size_;
    Strategy strategy_;
    std::size_t step_cells_;
    Layouts layout_;
};

}  // namespace quarry::reduction
