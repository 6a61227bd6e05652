#include "engine/jobs/batches.h"

#include <algorithm>
#include <array>

namespace quarry::engine {
namespace {

using namespace std::chrono_literals;

// Every member of a batch is searched for the largest k among them, and has its query copied.
constexpr std::uint32_t kMaxK = 256;
constexpr std::size_t kMaxQueryValues = kMaxDimensions;

// A pass on the CPU over less than this is too short to keep every thread busy.
constexpr std::size_t kMinCpuBytes = 8 * kMiB;

// A batch waits for those that it expects at most a third of the time that the last one took.
constexpr int kPatienceDivisor = 3;
constexpr auto kMaxPatience = 2ms;

// Fewer queries than this are rescored too soon to be worth a reading of their own meanwhile.
constexpr std::size_t kMinHalf = 6;

// How often a member that waits looks for a cancel.
constexpr auto kCheckEvery = 50ms;

// Both requests pin their tiles, so copies at the same address are the same.
bool same_tile_ref(const TileRef& a, const TileRef& b) {
    return a.copy.data == b.copy.data && a.tile.codes_only() == b.tile.codes_only() &&
           a.tile.removed() == b.tile.removed() && a.tile.rows() == b.tile.rows() &&
           (a.tile.rows() == 0 || a.tile.id(0) == b.tile.id(0));
}

bool same_work_list(const WorkList& a, const WorkList& b) {
    return a.gpu == b.gpu && a.origins == b.origins &&
           std::ranges::equal(a.tile_refs, b.tile_refs, same_tile_ref);
}

bool can_share(const Batches::Request& a, const Batches::Request& b) {
    search::Spec spec = a.ranking.spec();
    spec.k = b.ranking.spec().k;
    spec.with_payloads = b.ranking.spec().with_payloads;
    return spec == b.ranking.spec() && a.width == b.width &&
           (a.work_lists.data() == b.work_lists.data() ||
            std::ranges::equal(a.work_lists, b.work_lists, same_work_list));
}

}  // namespace

// On the CPU a search of tensors reads little of each copy, and many run side by side.
bool Batches::suits(const search::Ranking& ranking, std::span<const WorkList> work_lists) {
    if (work_lists.empty() || ranking.size() != 1 || ranking.spec().k > kMaxK ||
        ranking.queries().size() > kMaxQueryValues) {
        return false;
    }
    // A zero vector may have to score every row.
    if (ranking.spec().dimensions != kRagged && norm(ranking.queries()) == 0) return false;
    if (work_lists.front().gpu != nullptr) return true;
    std::size_t bytes = 0;
    return ranking.spec().dimensions != kRagged &&
           std::ranges::any_of(work_lists.front().tile_refs, [&](const TileRef& tile_ref) {
               return (bytes += tile_ref.copy.bytes) >= kMinCpuBytes;
           });
}

std::size_t Batches::waiting() const {
    const std::lock_guard lock(mutex_);
    std::size_t count = 0;
    for (const Line& line : lines_) count += line.waiting.size();
    return count;
}

Batches::Line& Batches::line_for(const Request& request) {
    const std::byte* first_copy = request.work_lists.front().tile_refs.front().copy.data;
    lines_.remove_if([now = Clock::now()](const Line& line) {
        return line.batches == 0 && line.waiting.empty() && line.expected_by < now;
    });
    const auto found = std::ranges::find(lines_, first_copy, &Line::first_copy);
    return found != lines_.end() ? *found : lines_.emplace_back(Line{first_copy});
}

Batches::Share Batches::run(const Request& request) {
    const auto member = std::make_shared<Member>(&request);
    const Clock::time_point came_at = Clock::now();
    std::unique_lock lock(mutex_);
    Line& line = line_for(request);
    line.waiting.push_back(member);
    if (line.runner == nullptr && line.waiting.size() == line.expected) {
        line.waiting.front()->changed.notify_one();
    }
    await_turn(lock, line, member);
    if (member->state == Member::State::waiting) {
        lead(lock, line, request);
    } else {
        lock.unlock();
    }
    thread_times().compute -= member->taken_at - came_at;
    thread_times().waiting += member->taken_at - came_at;
    if (!member->share.answers && member->state == Member::State::served) request.run_alone();
    return member->share;
}

// Returns when the member has been served, or is to lead. The line lasts only while it waits there.
void Batches::await_turn(std::unique_lock<std::mutex>& lock, Line& line, const MemberPtr& member) {
    for (auto check_at = Clock::now() + kCheckEvery; member->state != Member::State::served;) {
        const Clock::time_point now = Clock::now();
        const bool next = member->state == Member::State::waiting &&
                          line.waiting.front() == member &&
                          (line.runner == nullptr || now >= line.held_until);
        if (next && (line.waiting.size() >= line.expected || now >= line.expected_by)) return;
        if (now < check_at) {
            member->changed.wait_until(lock, next ? line.expected_by : check_at);
            continue;
        }
        lock.unlock();
        try {
            member->request->checkpoint();
        } catch (...) {
            lock.lock();
            if (std::exchange(member->state, Member::State::gone) == Member::State::waiting) {
                std::erase(line.waiting, member);
                if (!line.waiting.empty()) line.waiting.front()->changed.notify_one();
            }
            throw;
        }
        lock.lock();
        check_at = now + kCheckEvery;
    }
}

// Releases the lock. A leader without company runs its own pass here, and is then gone.
void Batches::lead(std::unique_lock<std::mutex>& lock, Line& line, const Request& request) {
    const Clock::time_point started = Clock::now();
    std::array<MemberPtr, kMaxQueries> places;
    std::size_t count = 0;
    std::erase_if(line.waiting, [&](const MemberPtr& member) {
        if (count == kMaxQueries || !can_share(request, *member->request)) return false;
        member->state = Member::State::taken;
        member->taken_at = started;
        places[count++] = member;
        return true;
    });
    const auto members = std::span(places).first(count);
    line.runner = members.front().get();
    line.held_until = started + most_hold_;
    ++line.batches;

    std::shared_ptr<const Answers> answers;
    std::exception_ptr error;  // the leader's own
    try {
        if (count > 1) {
            answers = run_together(lock, line, members, error);
        } else {
            members.front()->state = Member::State::gone;
            lock.unlock();
            request.run_alone();
        }
    } catch (const DeviceLost&) {
        error = std::current_exception();
    } catch (...) {
        if (count == 1) error = std::current_exception();
    }
    if (!lock.owns_lock()) lock.lock();

    --line.batches;
    if (line.runner == members.front().get()) {
        const Clock::time_point ended = Clock::now();
        const std::size_t clients = count + line.waiting.size();
        const bool halves = request.work_lists.front().gpu != nullptr && clients >= 2 * kMinHalf;
        line.expected = std::min(halves ? clients / 2 : clients, kMaxQueries);
        line.expected_by =
            ended + std::min<Clock::duration>((ended - started) / kPatienceDivisor, kMaxPatience);
        line.runner = nullptr;
        if (!line.waiting.empty()) line.waiting.front()->changed.notify_one();
    }
    for (std::size_t i = 0; i < count; ++i) {
        if (members[i]->state == Member::State::gone) continue;
        members[i]->state = Member::State::served;
        members[i]->share = {answers, i};
    }
    // So that those who wake do not queue for the lock.
    lock.unlock();
    for (const MemberPtr& member : members) member->changed.notify_one();
    if (error) std::rethrow_exception(error);
}

// The leader is the first member. Its cancel is kept for later, unless all the others have gone
// too.
std::shared_ptr<const Batches::Answers> Batches::run_together(std::unique_lock<std::mutex>& lock,
                                                              Line& line,
                                                              std::span<const MemberPtr> members,
                                                              std::exception_ptr& cancel) {
    const Request& leader = *members.front()->request;
    search::Spec spec = leader.ranking.spec();
    std::vector<float> values;
    std::vector<std::size_t> ends;
    std::vector<search::FilterPtr> filters;
    for (const MemberPtr& member : members) {
        const search::Ranking& ranking = member->request->ranking;
        spec.k = std::max(spec.k, ranking.spec().k);
        spec.with_payloads |= ranking.spec().with_payloads;
        values.insert(values.end(), ranking.queries().begin(), ranking.queries().end());
        ends.push_back(values.size());
        filters.push_back(ranking.filters().empty() ? nullptr : ranking.filters().front());
    }
    lock.unlock();
    const auto checkpoint = [&] {
        std::exception_ptr own;
        try {
            leader.checkpoint();
        } catch (...) {
            own = std::current_exception();
        }
        const std::lock_guard again(mutex_);
        if (own) cancel = own;
        const auto gone = [](const MemberPtr& other) {
            return other->state == Member::State::gone;
        };
        if (cancel && std::ranges::all_of(members.subspan(1), gone)) std::rethrow_exception(cancel);
    };
    const auto gpu_is_free = [&] {
        const std::lock_guard again(mutex_);
        if (line.runner != members.front().get()) return;
        if (line.waiting.size() < std::max(members.size() / 2, kMinHalf)) return;
        line.runner = nullptr;
        line.expected = 0;
        line.waiting.front()->changed.notify_one();
    };
    return std::make_shared<Answers>(
        leader.run_together(spec, {values, ends, std::move(filters)}, {checkpoint, gpu_is_free}));
}

}  // namespace quarry::engine
