#include "extension/client/activity.h"

#include <span>

#include "extension/client/shared.h"

extern "C" {
#include <storage/lwlock.h>
#include <storage/proc.h>
}

namespace quarry::client {
namespace {

// One for each backend, in a dynamic segment: there may be too many for the fixed one's slack.
struct Slot {
    slock_t lock;
    ActivityRow row;
};

std::span<Slot> slots;
std::vector<const Activity*> alive;
std::optional<JobRecord> last;
bool used_gpu = false;

void show(const ActivityRow& row) {
    const auto number = static_cast<std::size_t>(MyProc - ProcGlobal->allProcs);
    if (number >= slots.size()) return;
    SpinLockAcquire(&slots[number].lock);
    slots[number].row = row;
    SpinLockRelease(&slots[number].lock);
}

void on_detach(dsm_segment* /*segment*/, Datum /*argument*/) {
    show({});
    slots = {};
}

void attach() {
    if (!slots.empty()) return;
    dsm_handle& handle = client::shared().activity;
    pg::guard([&] {
        const auto count = static_cast<std::size_t>(MaxBackends);
        LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
        const bool fresh = handle == 0;
        dsm_segment* segment = fresh ? dsm_create(count * sizeof(Slot), 0) : dsm_attach(handle);
        if (segment == nullptr) elog(ERROR, "quarry's shared memory has vanished");
        const std::span found(static_cast<Slot*>(dsm_segment_address(segment)), count);
        if (fresh) {
            for (Slot& slot : found) {
                slot = {};
                SpinLockInit(&slot.lock);
            }
            dsm_pin_segment(segment);
            handle = dsm_segment_handle(segment);
        }
        LWLockRelease(AddinShmemInitLock);
        on_dsm_detach(segment, on_detach, 0);
        dsm_pin_mapping(segment);
        slots = found;
    });
}

}  // namespace

Activity::Activity(const char* job, const char* phase) : job_(job), phase_(phase) {
    attach();
    alive.push_back(this);
    publish();
}

Activity::~Activity() {
    std::erase(alive, this);
    if (alive.empty()) {
        show({});
    } else {
        alive.back()->publish();
    }
}

void Activity::publish() const {
    if (alive.back() != this) return;
    ActivityRow row{MyProcPid, GetSessionUserId(), {}, {}, done_, total_};
    strlcpy(row.job.data(), job_, row.job.size());
    strlcpy(row.phase.data(), phase_, row.phase.size());
    show(row);
}

void Activity::begin(const char* phase, std::uint64_t total) {
    phase_ = phase;
    total_ = total;
    reach(steps_ = 0);
}

void Activity::advance(std::uint64_t work) { reach(done_ + work); }

// A total may be an estimate, and a round may have to be repeated.
void Activity::reach(std::uint64_t done) {
    done_ = done;
    if (total_ != 0) total_ = std::max(total_, done_);
    publish();
}

Activity::Phase::Phase(Activity& activity, const char* phase)
    : activity_(activity), outer_(std::exchange(activity.phase_, phase)) {
    activity_.publish();
}

Activity::Phase::~Phase() {
    activity_.phase_ = outer_;
    activity_.publish();
}

std::vector<ActivityRow> all_activity() {
    attach();
    std::vector<ActivityRow> rows;
    for (Slot& slot : slots) {
        SpinLockAcquire(&slot.lock);
        const ActivityRow row = slot.row;
        SpinLockRelease(&slot.lock);
        if (row.pid != 0) rows.push_back(row);
    }
    return rows;
}

JobTimer::~JobTimer() {
    record_.time += std::chrono::steady_clock::now() - started_;
    record_.role = GetUserId();
    if (std::uncaught_exceptions() == 0) last = record_;
    used_gpu |= record_.stats.used_gpu;
}

const std::optional<JobRecord>& last_job() { return last; }
bool has_used_gpu() { return used_gpu; }

}  // namespace quarry::client
