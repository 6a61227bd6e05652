#include "extension/client/shared.h"

extern "C" {
#include <storage/lwlock.h>
#include <storage/shmem.h>
}

namespace quarry::client {

Shared& shared() {
    static Shared* state = nullptr;
    if (state != nullptr) return *state;
    state = pg::guard([] {
        bool found = false;
        LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
        // Sessions of another release may still run, so a new layout needs a new name.
        auto* attached = static_cast<Shared*>(ShmemInitStruct("quarry 2", sizeof(Shared), &found));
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
