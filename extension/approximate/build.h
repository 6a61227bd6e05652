// Builds an index of lists or of signatures: samples, then one scan whose rows the engine tags.
#pragma once

#include "extension/source/index_rows.h"
#include "extension/storage/builder.h"
#include "extension/storage/options.h"

namespace quarry::approximate {

// With fewer rows an exact search is as fast, and lists are made only if their number is given.
inline constexpr std::uint64_t kMinListedRows = 1000;

struct Build {
    index::Options options;
    Metric metric;
    index::IndexRows& scan;
    index::Builder& builder;
    client::Activity& activity;
};

// Finishes the builder.
void build(const Build& build);

}  // namespace quarry::approximate
