// The ways that a reduction object lies in memory. Algorithms use them through reduction.h.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <span>
#include <thread>

#include "kernels/core/big_vector.h"
#include "kernels/core/reduction_strategy.h"

namespace quarry::reduction {

inline constexpr std::size_t kLineBytes = 64;

// Holds a lock of one byte, which is free when it is 0.
class SpinGuard {
public:
    explicit SpinGuard(std::uint8_t& lock) : lock_(lock) {
        while (lock_.exchange(1, std::memory_order_acquire) != 0) wait();
    }
    SpinGuard(const SpinGuard&) = delete;
    SpinGuard& operator=(const SpinGuard&) = delete;
    ~SpinGuard() { lock_.store(0, std::memory_order_release); }

private:
    // A lock is held for nanoseconds, so a long wait means that its holder has lost its core.
    void wait() const {
        for (unsigned spins = 1; lock_.load(std::memory_order_relaxed) != 0; ++spins) {
#ifdef __x86_64__
            __builtin_ia32_pause();
#endif
            if (spins % 1024 == 0) std::this_thread::yield();
        }
    }

    std::atomic_ref<std::uint8_t> lock_;
};

// Asks for a line in order to write it. GCC's builtin would ask for a shared copy, since baseline
// x86-64 lacks this instruction; the processors that lack it ignore it.
inline void prefetch_to_write(const void* address) {
#ifdef __x86_64__
    asm("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
    __builtin_prefetch(address, 1);
#endif
}

// A copy for each thread.
template <typename T>
class Replicas {
public:
    static std::size_t bytes(const Plan& plan) { return copies(plan) * lines(plan) * kLineBytes; }

    explicit Replicas(const Plan& plan)
        : stride_(lines(plan)), users_(copies(plan)), lines_(users_.size() * stride_) {}

    void clear(std::size_t first, std::size_t end) {
        for (std::size_t i = 0; i < users_.size(); ++i) {
            std::fill(copy(i) + first, copy(i) + end, T{});
        }
    }

    void read(std::size_t first, std::span<T> out) {
        std::copy_n(copy(0) + first, out.size(), out.data());
        for (std::size_t i = 1; i < users_.size(); ++i) {
            const T* cells = copy(i) + first;
            for (std::size_t j = 0; j < out.size(); ++j) out[j] += cells[j];
        }
    }

    // One thread's use of one copy.
    class Access {
    public:
        explicit Access(Replicas& all) : all_(all), index_(all.claim()), cells_(all.copy(index_)) {}
        Access(const Access&) = delete;
        Access& operator=(const Access&) = delete;
        ~Access() { all_.give_back(index_); }

        void fold(std::size_t cell, T value) { cells_[cell] += value; }

        template <typename Edit>
        void edit_run(std::size_t first, std::size_t count, const Edit& edit) {
            edit(std::span(cells_ + first, count), std::size_t{0});
        }

    private:
        Replicas& all_;
        std::size_t index_;
        T* cells_;
    };

private:
    struct alignas(kLineBytes) Line {
        std::array<T, kLineBytes / sizeof(T)> cells;
    };
    struct User {
        std::thread::id last;
        bool busy = false;
    };

    // Prefetchers reach some lines past the end of a copy, and would take them from its neighbour.
    static std::size_t lines(const Plan& plan) {
        constexpr std::size_t kGapBytes = 4 * kKiB;
        return ceil_div(plan.cells * sizeof(T) + (plan.threads > 1 ? kGapBytes : 1), kLineBytes);
    }
    static std::size_t copies(const Plan& plan) {
        const std::size_t fit = plan.memory_bytes / std::max(plan.cells * sizeof(T), sizeof(T));
        return std::clamp<std::size_t>(fit, 1, plan.threads);
    }

    T* copy(std::size_t index) { return reinterpret_cast<T*>(&lines_[index * stride_]); }

    // Best is the copy that is still in this core's cache, and next one that is in no other's.
    std::size_t claim() {
        const std::thread::id self = std::this_thread::get_id();
        const auto cost = [&](const User& user) {
            return user.busy ? 3 : user.last == self ? 0 : user.last == std::thread::id() ? 1 : 2;
        };
        std::unique_lock lock(mutex_);
        while (true) {
            const auto best = std::ranges::min_element(users_, {}, cost);
            if (!best->busy) {
                *best = {self, true};
                return static_cast<std::size_t>(best - users_.begin());
            }
            freed_.wait(lock);
        }
    }

    void give_back(std::size_t index) {
        const std::lock_guard lock(mutex_);
        users_[index].busy = false;
        freed_.notify_one();
    }

    std::size_t stride_;
    std::vector<User> users_;
    BigVector<Line> lines_;
    std::mutex mutex_;
    std::condition_variable freed_;
};

// One thread's use of cells that all threads share. Taking a lock waits for every earlier access,
// so each miss would be paid in full. Instead a fold asks for its line, and is made some folds
// later.
template <typename T, typename Layout>
class SharedAccess {
public:
    explicit SharedAccess(Layout& layout) : layout_(layout) {}
    SharedAccess(const SharedAccess&) = delete;
    SharedAccess& operator=(const SharedAccess&) = delete;
    ~SharedAccess() {
        for (std::size_t i = 0; i < std::min(folds_, kDelay); ++i) apply(waiting_[i]);
    }

    void fold(std::size_t cell, T value) {
        layout_.prefetch(cell);
        Fold& slot = waiting_[folds_ % kDelay];
        if (folds_++ >= kDelay) apply(slot);
        slot = {cell, value};
    }

    template <typename Edit>
    void edit_run(std::size_t first, std::size_t count, const Edit& edit) {
        // Every layout has at least this many cells in a line.
        constexpr std::size_t kStep = kLineBytes / 2 / sizeof(T);
        for (std::size_t i = 0; i < std::min(count, 2 * kDelay * kStep); i += kStep) {
            layout_.prefetch(first + i);
        }
        for (std::size_t done = 0; done < count;) {
            done += layout_.edit(first + done, count - done,
                                 [&](std::span<T> part) { edit(part, done); });
        }
    }

private:
    static constexpr std::size_t kDelay = 16;  // about the misses that a core can have under way

    struct Fold {
        std::size_t cell;
        T value;
    };

    void apply(const Fold& fold) {
        layout_.edit(fold.cell, 1, [&](std::span<T> part) { part[0] += fold.value; });
    }

    Layout& layout_;
    std::array<Fold, kDelay> waiting_{};
    std::size_t folds_ = 0;
};

// In each of the shared layouts, edit(first, most, change) lets `change` alone at some cells from
// `first` on, and returns how many.

// A lock for each cell, in an array of its own.
template <typename T>
class SeparateLocks {
public:
    using Access = SharedAccess<T, SeparateLocks>;

    static std::size_t bytes(const Plan& plan) { return plan.cells * (sizeof(T) + 1); }

    explicit SeparateLocks(const Plan& plan) : cells_(plan.cells), locks_(plan.cells) {}

    void clear(std::size_t first, std::size_t end) {
        std::fill(cells_.data() + first, cells_.data() + end, T{});
        std::fill(locks_.data() + first, locks_.data() + end, 0);
    }
    void read(std::size_t first, std::span<T> out) {
        std::copy_n(cells_.data() + first, out.size(), out.data());
    }
    void prefetch(std::size_t cell) const {
        prefetch_to_write(&locks_[cell]);
        prefetch_to_write(&cells_[cell]);
    }

    template <typename Change>
    std::size_t edit(std::size_t first, std::size_t /*most*/, const Change& change) {
        const SpinGuard guard(locks_[first]);
        change(std::span(&cells_[first], 1));
        return 1;
    }

private:
    BigVector<T> cells_;
    BigVector<std::uint8_t> locks_;
};

// Groups of GroupBytes, each a lock and the cells that fit beside it. None straddles a line.
template <typename T, std::size_t GroupBytes>
class InlineLocks {
public:
    using Access = SharedAccess<T, InlineLocks>;

    static std::size_t bytes(const Plan& plan) { return ceil_div(plan.cells, kCells) * GroupBytes; }

    explicit InlineLocks(const Plan& plan) : groups_(ceil_div(plan.cells, kCells)) {}

    // Clears the groups that begin in the range.
    void clear(std::size_t first, std::size_t end) {
        std::fill(groups_.data() + ceil_div(first, kCells), groups_.data() + ceil_div(end, kCells),
                  Group{});
    }
    void read(std::size_t first, std::span<T> out) {
        const Group* group = groups_.data() + first / kCells;
        for (std::size_t at = first % kCells; T & cell : out) {
            cell = group->cells[at];
            if (++at < kCells) continue;
            at = 0;
            ++group;
        }
    }
    void prefetch(std::size_t cell) const { prefetch_to_write(&groups_[cell / kCells]); }

    template <typename Change>
    std::size_t edit(std::size_t first, std::size_t most, const Change& change) {
        Group& group = groups_[first / kCells];
        const std::size_t count = std::min(most, kCells - first % kCells);
        const SpinGuard guard(group.lock);
        change(std::span(&group.cells[first % kCells], count));
        return count;
    }

private:
    static constexpr std::size_t kCells = GroupBytes / sizeof(T) - 1;

    struct alignas(GroupBytes) Group {
        std::array<T, kCells> cells;
        std::uint8_t lock;
    };
    static_assert(sizeof(Group) == GroupBytes);

    BigVector<Group> groups_;
};

// No locks: a change is made to a zero, and then added by one atomic instruction.
template <typename T>
class AtomicCells {
public:
    using Access = SharedAccess<T, AtomicCells>;

    static std::size_t bytes(const Plan& plan) { return plan.cells * sizeof(T); }

    explicit AtomicCells(const Plan& plan) : cells_(plan.cells) {}

    void clear(std::size_t first, std::size_t end) {
        std::fill(cells_.data() + first, cells_.data() + end, T{});
    }
    void read(std::size_t first, std::span<T> out) {
        std::copy_n(cells_.data() + first, out.size(), out.data());
    }
    void prefetch(std::size_t cell) const { prefetch_to_write(&cells_[cell]); }

    template <typename Change>
    std::size_t edit(std::size_t first, std::size_t /*most*/, const Change& change) {
        T value{};
        change(std::span(&value, 1));
        std::atomic_ref(cells_[first]).fetch_add(value, std::memory_order_relaxed);
        return 1;
    }

private:
    BigVector<T> cells_;
};

}  // namespace quarry::reduction
