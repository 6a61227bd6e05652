// A phase of an activity whose steps are too small to report one by one.
#pragma once

#include "extension/status/activity.h"

namespace quarry::itemsets {

class Progress {
public:
    Progress(status::Activity& activity, const char* phase, std::uint64_t total)
        : activity_(activity) {
        activity.begin(phase, total);
    }

    void step() {
        if (++done_ % 256 == 0) activity_.reach(done_);
    }

private:
    status::Activity& activity_;
    std::uint64_t done_ = 0;
};

}  // namespace quarry::itemsets
