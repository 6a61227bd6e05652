// Builds an index of lists or of signatures: samples, then one scan whose rows the engine tags.
#pragma once

#include "extension/index/builder.h"
#include "extension/index/options.h"
#include "extension/index/table_scan.h"

namespace quarry::approximate {

// With fewer rows an exact search is as fast, and lists are made only if their number is given.
inline constexpr std::uint64_t kLeastListedRows = 1000;

struct Build {
    index::Options options;
    Metric metric;
    index::TableScan& scan;
    index::Builder& builder;
    status::Activity& activity;
};

// Finishes the builder.
void build(const Build& build);

}  // namespace quarry::approximate
