#include "engine/jobs/batches.h"

#include <gtest/gtest.h>

#include <future>
#include <thread>

namespace quarry::engine {
namespace {

using Answer = std::future<double>;

// A client's query is its number, and the right answer is that number again. Passes wait for the
// gate, so that a test decides who meets whom.
class BatchesTest : public ::testing::Test {
protected:
    static constexpr int kClients = 40;

    explicit BatchesTest(std::chrono::milliseconds most_hold = std::chrono::hours(1))
        : batches_(most_hold) {}

    struct Client {
        std::atomic<bool> cancelled{false};
        std::atomic<bool> frees_gpu{false};
        std::uint32_t k = 1;
        Metric metric = Metric::l2;
        std::uint64_t id_base = 0;
    };

    Client& client(int number) { return clients_.at(number); }

    // Returns when the client is waiting in line, or in a pass.
    Answer ask(int number) {
        const std::size_t before = batches_.waiting() + passes().size();
        Answer answer = std::async(std::launch::async, [this, number] { return run(number); });
        while (batches_.waiting() + passes().size() == before) std::this_thread::yield();
        return answer;
    }

    void allow(std::size_t passes) { allowed_ = passes; }
    void fail_batches() { failing_ = true; }
    void await_passes(std::size_t count) {
        while (passes().size() < count) std::this_thread::yield();
    }

    // The queries of each pass that has begun.
    using Passes = std::vector<std::vector<float>>;
    Passes passes() {
        const std::lock_guard lock(mutex_);
        return passes_;
    }

private:
    void pass(std::span<const float> queries, const std::function<void()>& checkpoint) {
        std::unique_lock lock(mutex_);
        passes_.emplace_back(queries.begin(), queries.end());
        const std::size_t number = passes_.size();
        lock.unlock();
        do {
            std::this_thread::yield();
            checkpoint();
        } while (allowed_ < number);
    }

    double run(int number) {
        const Client& own = client(number);
        const std::array query{static_cast<float>(number)};
        const search::Ranking ranking({own.metric, 1, own.k}, {query}, {});
        TileView tile({1, 1, 1}, nullptr, copy_.data());
        tile.set_id_base(own.id_base);
        const WorkList work_list{nullptr, {{tile, {copy_.data(), copy_.size()}}}, {0}};
        const std::function<void()> checkpoint = [&] {
            if (own.cancelled) throw std::domain_error("cancelled");
        };
        const auto together = [&](const search::Spec& spec, const search::QueryList& queries,
                                  const Batches::Hooks& hooks) {
            pass(queries.values, [&] {
                hooks.checkpoint();
                if (own.frees_gpu) hooks.gpu_is_free();
            });
            if (failing_) throw std::bad_alloc();
            Batches::Answers answers;
            for (const float each : queries.values)
                answers.hits.emplace_back(spec.k, Hit{{each}, ""});
            return answers;
        };
        const auto [answers, place] =
            batches_.run({ranking, std::span(&work_list, 1), 1, checkpoint,
                          [&] { pass(query, checkpoint); }, together});
        if (!answers) return number;
        return answers->hits.at(place).at(own.k - 1).rank.distance;
    }

    Batches batches_;
    std::array<Client, kClients> clients_;
    alignas(8) std::array<std::byte, 16> copy_{};
    std::atomic<std::size_t> allowed_{0};
    std::atomic<bool> failing_{false};
    std::mutex mutex_;
    Passes passes_;
};

TEST_F(BatchesTest, ThoseWhoWaitRunTogetherAndGetTheirOwnAnswers) {
    client(2).k = 7;
    std::vector<Answer> answers;
    answers.reserve(kClients);
    for (int i = 0; i < kClients; ++i) answers.push_back(ask(i));
    allow(SIZE_MAX);
    for (int i = 0; i < kClients; ++i) EXPECT_EQ(answers[i].get(), i);
    const Passes all = passes();
    ASSERT_EQ(all.size(), 3U);
    EXPECT_EQ(all[1].size(), Batches::kMaxQueries);
    EXPECT_EQ(all[2], (std::vector<float>{33, 34, 35, 36, 37, 38, 39}));
}

TEST_F(BatchesTest, TheNextBatchStartsWhenTheGpuIsFree) {
    std::vector<Answer> answers;
    answers.reserve(12);
    for (int i = 0; i < 3; ++i) answers.push_back(ask(i));
    allow(1);
    await_passes(2);
    for (int i = 3; i < 12; ++i) answers.push_back(ask(i));
    client(1).frees_gpu = true;
    await_passes(3);
    EXPECT_EQ(passes().back().size(), 9U);
    allow(SIZE_MAX);
    for (int i = 0; i < 12; ++i) EXPECT_EQ(answers[i].get(), i);
}

TEST_F(BatchesTest, OnlyTheSameMetricAndIdsShareAPass) {
    client(2).metric = client(4).metric = Metric::ip;
    client(3).id_base = 1000;
    const std::array answers{ask(0), ask(1), ask(2), ask(3), ask(4), ask(5)};
    allow(SIZE_MAX);
    for (const Answer& answer : answers) answer.wait();
    EXPECT_EQ(passes(), (Passes{{0}, {1, 5}, {2, 4}, {3}}));
}

TEST_F(BatchesTest, ACancelInLineOrInAPassHurtsNobodyElse) {
    std::array answers{ask(0), ask(1), ask(2), ask(3), ask(4)};
    client(1).cancelled = true;
    EXPECT_THROW(answers[1].get(), std::domain_error);
    client(0).cancelled = true;
    EXPECT_THROW(answers[0].get(), std::domain_error);

    await_passes(2);
    client(2).cancelled = client(3).cancelled = true;  // the first of them leads
    EXPECT_THROW(answers[3].get(), std::domain_error);
    allow(SIZE_MAX);
    EXPECT_THROW(answers[2].get(), std::domain_error);
    EXPECT_EQ(answers[4].get(), 4);
    EXPECT_EQ(passes(), (Passes{{0}, {2, 3, 4}}));
}

TEST_F(BatchesTest, ABatchThatNobodyWantsStops) {
    std::array answers{ask(0), ask(1), ask(2)};
    allow(1);
    await_passes(2);
    client(1).cancelled = client(2).cancelled = true;
    EXPECT_THROW(answers[1].get(), std::domain_error);
    EXPECT_THROW(answers[2].get(), std::domain_error);
}

class ImpatientBatchesTest : public BatchesTest {
protected:
    ImpatientBatchesTest() : BatchesTest(std::chrono::milliseconds(1)) {}
};

TEST_F(ImpatientBatchesTest, ASlowPassDoesNotHoldUpTheNext) {
    std::array answers{ask(0), ask(1)};
    await_passes(2);
    allow(SIZE_MAX);
    for (int i = 0; i < 2; ++i) EXPECT_EQ(answers.at(i).get(), i);
}

TEST_F(BatchesTest, WhenABatchFailsEachRunsAlone) {
    fail_batches();
    std::array answers{ask(0), ask(1), ask(2)};
    allow(SIZE_MAX);
    for (int i = 0; i < 3; ++i) EXPECT_EQ(answers.at(i).get(), i);
    EXPECT_EQ(passes().size(), 4U);
}

}  // namespace
}  // namespace quarry::engine
