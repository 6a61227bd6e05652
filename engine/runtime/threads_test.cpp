#include "engine/runtime/threads.h"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

namespace quarry::engine {
namespace {

TEST(Threads, RunEveryTaskOnceAndNeverExceedTheirNumber) {
    Threads threads;
    threads.resize(3);
    std::atomic<int> working{0};
    std::atomic<bool> exceeded{false};
    std::vector<std::atomic<int>> runs(std::size_t{6} * 200);
    {
        std::vector<std::jthread> jobs;
        jobs.reserve(6);
        for (std::size_t job = 0; job < 6; ++job) {
            jobs.emplace_back([&, job] {
                threads.run(3, 200, [&](std::size_t task) {
                    if (++working > 3) exceeded = true;
                    std::this_thread::sleep_for(std::chrono::microseconds(50));
                    ++runs[job * 200 + task];
                    --working;
                });
            });
        }
    }
    EXPECT_FALSE(exceeded);
    for (const std::atomic<int>& count : runs) ASSERT_EQ(count, 1);
}

// The long job's tasks end only when the short one has run, or after a minute in all.
TEST(Threads, LetAShortJobPastALongOne) {
    Threads threads;
    threads.resize(2);
    std::atomic<int> long_tasks{0};
    std::atomic<bool> short_done{false};
    constexpr int kLongTasks = 120'000;
    const std::jthread long_job([&] {
        threads.run(2, kLongTasks, [&](std::size_t) {
            ++long_tasks;
            if (!short_done) std::this_thread::sleep_for(std::chrono::milliseconds(1));
        });
    });
    while (long_tasks == 0) std::this_thread::yield();
    threads.run(2, 2, [](std::size_t) {});
    EXPECT_LT(long_tasks, kLongTasks);
    short_done = true;
}

TEST(Threads, PassOnAnExceptionAndStayUsable) {
    Threads threads;
    threads.resize(2);
    EXPECT_THROW(threads.run(2, 10, [](std::size_t) { throw std::bad_alloc(); }), std::bad_alloc);
    std::atomic<int> runs{0};
    threads.run(2, 10, [&](std::size_t) { ++runs; });
    EXPECT_EQ(runs, 10);
}

}  // namespace
}  // namespace quarry::engine
