// Counts memory against a limit.
#pragma once

#include <atomic>
#include <cstddef>
#include <optional>
#include <utility>

namespace quarry::engine {

class Budget {
public:
    // Gives its bytes back when it ends.
    class Lease {
    public:
        Lease() = default;
        Lease(Lease&& other) noexcept
            : budget_(std::exchange(other.budget_, nullptr)),
              bytes_(std::exchange(other.bytes_, 0)) {}
        Lease& operator=(Lease&& other) noexcept {
            std::swap(budget_, other.budget_);
            std::swap(bytes_, other.bytes_);
            return *this;
        }
        ~Lease() { shrink(0); }

        std::size_t bytes() const { return bytes_; }

        void shrink(std::size_t bytes) {
            for (Budget* budget = budget_; budget != nullptr; budget = budget->parent_) {
                budget->used_ -= bytes_ - bytes;
            }
            bytes_ = bytes;
        }

        // Takes over another lease from the same budget.
        void absorb(Lease&& other) {
            if (other.budget_ != nullptr) budget_ = other.budget_;
            bytes_ += std::exchange(other.bytes_, 0);
        }

    private:
        friend class Budget;
        Lease(Budget* budget, std::size_t bytes) : budget_(budget), bytes_(bytes) {}

        Budget* budget_ = nullptr;
        std::size_t bytes_ = 0;
    };

    // What is leased from a budget counts against its parent too.
    explicit Budget(Budget* parent = nullptr) : parent_(parent) {}

    void set_limit(std::size_t bytes) { limit_ = bytes; }
    std::size_t limit() const { return limit_; }
    std::size_t used() const { return used_; }
    std::size_t room() const {
        const std::size_t used = used_;
        const std::size_t limit = limit_;
        return used < limit ? limit - used : 0;
    }

    std::optional<Lease> lease(std::size_t bytes) {
        for (Budget* budget = this; budget != nullptr; budget = budget->parent_) {
            if (budget->take(bytes)) continue;
            for (Budget* taken = this; taken != budget; taken = taken->parent_) {
                taken->used_ -= bytes;
            }
            return std::nullopt;
        }
        return Lease(this, bytes);
    }

    // For what must exist even if it overdraws; the cache then shrinks to make up for it.
    Lease overdraw(std::size_t bytes) {
        for (Budget* budget = this; budget != nullptr; budget = budget->parent_) {
            budget->used_ += bytes;
        }
        return {this, bytes};
    }

private:
    bool take(std::size_t bytes) {
        std::size_t used = used_;
        while (used + bytes <= limit_) {
            if (used_.compare_exchange_weak(used, used + bytes)) return true;
        }
        return false;
    }

    Budget* parent_;
    std::atomic<std::size_t> limit_{0};
    std::atomic<std::size_t> used_{0};
};

using Lease = Budget::Lease;

}  // namespace quarry::engine
