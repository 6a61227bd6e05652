// Shares a load among the leader and parallel workers. Each generates a range of rows, forms its
// pages and writes them. They extend the table in turn, so that it keeps the order of the rows.
#pragma once

#include "extension/populate/rows.h"
#include "extension/populate/write/page_loader.h"

namespace quarry::populate {

// Takes over after the loader has had a block, if the rest is large and workers can make it. They
// stop at any range that needs the leader, such as one with a value to toast or a wrong one. `rows`
// then goes on from there.
void load_in_parallel(const Job& job, Rows& rows, PageLoader& loader);

}  // namespace quarry::populate
