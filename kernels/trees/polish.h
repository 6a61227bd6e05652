// Tests that do the same for the rows at hand can differ for those to come, and for a reader.
#pragma once

#include "kernels/trees/sample.h"

namespace quarry::trees {

// What a node's test might be instead, the most wanted first. Each sends the sample's rows where
// the test does. A threshold is a round number in the middle of its gap, and what the node has not
// seen goes with the greater part of its rows.
std::vector<TestPtr> polished_tests(const Sample& sample, TreeView tree, std::size_t node);

}  // namespace quarry::trees
