// Single queries that wait at the same moment for the same tiles run as one batch, whatever their
// filters.
//
// One batch runs over those tiles at a time, and whoever comes meanwhile waits for the next. The
// first in line leads it, on its own thread. A batch works on copies of the queries, so any other
// member may leave at any time; the leader stays for as long as someone wants the answers.
//
// On a GPU many clients form two batches that take turns, so that one is rescored, and its clients
// ask again, while the other has the GPU.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "engine/runtime/work_list.h"
#include "kernels/search/ranking.h"

namespace quarry::engine {

class Batches {
public:
    // A batch that takes longer than `most_hold`, as ties can make it, no longer holds up the next.
    explicit Batches(std::chrono::milliseconds most_hold = std::chrono::milliseconds(100))
        : most_hold_(most_hold) {}

    // As many as a GPU serves in one reading of the tiles.
    static constexpr std::size_t kMaxQueries = kMaxMarkedQueries;

    // What a batch's pass leaves, for all its members.
    struct Answers {
        std::vector<std::vector<Hit>> hits;  // of each query
        RowMarks wanted;                     // by each of them
        std::uint64_t rows_scored = 0;
    };

    // What the pass of a batch calls.
    struct Hooks {
        std::function<void()> checkpoint;  // in place of its leader's
        std::function<void()> gpu_is_free;
    };

    struct Request {
        const search::Ranking& ranking;  // of one query
        std::span<const WorkList> work_lists;
        unsigned width;

        // Throws if the job was cancelled.
        std::function<void()> checkpoint;
        // The job's own pass.
        std::function<void()> run_alone;
        // A pass for several.
        std::function<Answers(const search::Spec&, const search::QueryList&, const Hooks&)>
            run_together;
    };

    // Whether such a pass gains by company, and holds up no others by it.
    static bool suits(const search::Ranking& ranking, std::span<const WorkList> work_lists);

    struct Share {
        std::shared_ptr<const Answers> answers;  // null if it ran alone
        std::size_t query = 0;
    };

    // If a batch fails, each of its members runs alone, and so meets only its own errors.
    Share run(const Request& request);

    // The requests that no batch has taken up yet.
    std::size_t waiting() const;

private:
    using Clock = std::chrono::steady_clock;

    struct Member {
        enum class State : std::uint8_t { waiting, taken, served, gone };

        const Request* request;  // valid until it is gone
        State state = State::waiting;
        Share share = {};
        Clock::time_point taken_at = {};
        std::condition_variable changed = {};
    };
    using MemberPtr = std::shared_ptr<Member>;

    // The requests for one index, as far as the address of its first copy tells.
    struct Line {
        const std::byte* first_copy;
        std::deque<MemberPtr> waiting = {};
        const Member* runner = nullptr;  // the leader that the next batch waits for
        unsigned batches = 0;            // that have not ended
        Clock::time_point held_until = {};
        // Clients that were just served are likely to ask again at once.
        std::size_t expected = 0;
        Clock::time_point expected_by = {};
    };

    Line& line_for(const Request& request);
    static void await_turn(std::unique_lock<std::mutex>& lock, Line& line, const MemberPtr& member);
    void lead(std::unique_lock<std::mutex>& lock, Line& line, const Request& request);
    std::shared_ptr<const Answers> run_together(std::unique_lock<std::mutex>& lock, Line& line,
                                                std::span<const MemberPtr> members,
                                                std::exception_ptr& cancel);

    std::chrono::milliseconds most_hold_;
    mutable std::mutex mutex_;
    std::list<Line> lines_;
};

}  // namespace quarry::engine
