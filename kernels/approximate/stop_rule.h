// Fits the rule for when to stop, at one depth, to the walks of trial queries along their routes.
#pragma once

#include <span>
#include <vector>

#include "kernels/approximate/calibration.h"

namespace quarry::approximate {

// A point at which a search could have stopped.
struct Step {
    Progress progress;
    std::uint32_t lists;
    float recall;
};

struct Walk {
    std::vector<Step> steps;
    std::uint32_t all_lists = 0;  // that it reads if it never stops
};

// Each set holds the walks of one kind of query. A bar is the highest at which every set
// reaches the target, the first by a standard error more.
Calibration::Fit fit_stop_rule(std::span<const std::vector<Walk>> sets);

}  // namespace quarry::approximate
