// A value that is reached only under its own reader-writer lock.
#pragma once

#include <pthread.h>

#include <memory>

namespace quarry {

// Writers go first, so that readers cannot starve them, which std::shared_mutex does not promise.
// So a thread that reads the value may not call read() again.
template <typename T>
class Guarded {
public:
    Guarded() = default;
    Guarded(const Guarded&) = delete;
    Guarded& operator=(const Guarded&) = delete;
    ~Guarded() { pthread_rwlock_destroy(&lock_); }

    struct Unlock {
        pthread_rwlock_t* lock;

        void operator()(const T* /*value*/) const { pthread_rwlock_unlock(lock); }
    };

    // Each holds the lock for as long as its result lives.
    std::unique_ptr<const T, Unlock> read() const {
        pthread_rwlock_rdlock(&lock_);
        return {&value_, {&lock_}};
    }
    std::unique_ptr<T, Unlock> write() {
        pthread_rwlock_wrlock(&lock_);
        return {&value_, {&lock_}};
    }

private:
    mutable pthread_rwlock_t lock_ = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    T value_;
};

}  // namespace quarry
