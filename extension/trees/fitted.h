// The model that an evolution's tree makes.
#pragma once

#include "extension/trees/table.h"
#include "kernels/trees/outcome.h"

namespace quarry::trees {

// By Criterion.
inline constexpr std::array kCriteria{"accuracy", "log_loss", "squared_error"};

// Gives the survey's model its nodes.
void add_tree(const Tree& tree, Survey& survey);

// That model as jsonb, with how it was found and how well it does.
Datum describe_fit(const Outcome& outcome, const Survey& survey,
                   const std::optional<Scores>& holdout);

}  // namespace quarry::trees
