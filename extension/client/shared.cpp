#include "extension/client/shared.h"

extern "C" {
#include <storage/lwlock.h>
#include <storage/shmem.h>
}

namespace quarry::client {

Shared& shared() {
    // Sessions of another release may still run, so a new layout needs a new name.
    constexpr const char* kName = "quarry 2";
    static Shared* state = nullptr;
    if (state != nullptr) return *state;
    state = pg::guard([] {
        bool found = false;
        LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
        auto* attached = static_cast<Shared*>(ShmemInitStruct(kName, sizeof(Shared), &found));
        if (!found) {
            *attached = {};
            SpinLockInit(&attached->lock);
        }
        LWLockRelease(AddinShmemInitLock);
        return attached;
    });
    return *state;
}

}  // namespace quarry::client
