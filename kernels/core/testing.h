// What the kernels' tests share.
#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <atomic>
#include <filesystem>
#include <memory>
#include <thread>
#include <vector>

#include "kernels/core/executor.h"
#include "kernels/core/gpu_library.h"
#include "kernels/core/time_slice.h"

namespace quarry::testing {

// Pretends that another job always waits.
struct AlwaysContended final : TimeSlice {
    int turns = 0;
    void lock() override { ++turns; }
    bool contended() const override { return true; }
};

class ThreadExecutor final : public Executor {
public:
    explicit ThreadExecutor(unsigned threads) : threads_(threads) {}

    unsigned width() const override { return threads_; }
    void checkpoint() override {}

    void run(std::size_t count, const std::function<void(std::size_t)>& task) override {
        std::atomic<std::size_t> next{0};
        const auto work = [&] {
            for (std::size_t i = next++; i < count; i = next++) task(i);
        };
        std::vector<std::jthread> others;
        for (std::size_t i = 1; i < std::min<std::size_t>(threads_, count); ++i) {
            others.emplace_back(work);
        }
        work();
    }

private:
    unsigned threads_;
};

// The first GPU, through the module beside the test program; or why there is none.
struct TestGpu {
    std::unique_ptr<GpuLibrary> library;
    std::unique_ptr<Device> device;
    std::string reason;

    static TestGpu& get() {
        static auto* gpu = new TestGpu();  // outlives the CUDA runtime's own exit handlers
        return *gpu;
    }

private:
    TestGpu() {
        try {
            library = std::make_unique<GpuLibrary>(
                std::filesystem::read_symlink("/proc/self/exe").parent_path() / "quarry-cuda.so");
            library->module().count();
            device = library->module().open(0);
        } catch (const Error& error) {
            // NOLINTNEXTLINE(concurrency-mt-unsafe): no test sets a variable
            if (std::getenv("QUARRY_REQUIRE_GPU") != nullptr) throw;
            reason = error.what();
        }
    }
};

// Runs `body` once with each instruction set that this processor has.
template <typename Body>
void on_each_instruction_set(const Body& body) {
    for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
        SCOPED_TRACE(hwy::TargetName(target));
        hwy::SetSupportedTargetsForTest(target);
        body();
    }
    hwy::SetSupportedTargetsForTest(0);
}

}  // namespace quarry::testing
