// A tree's tests as SQL conditions.
#pragma once

#include "extension/trees/model.h"

namespace quarry::trees {

enum class Reader : std::uint8_t {
    person,  // bare numbers, and long lists cut short
    query,   // SQL for the rows that the tree was fitted to
    server   // SQL for any rows: it has casts, and every missing value
};

// Throws past what a value holds, since a model that was edited could take any amount of memory.
void append(std::string& text, std::string_view more);

// A feature's column in an expression.
std::string operand(const Model::Feature& feature, Reader reader);

// What sends a row left.
std::string question(const Model& model, const Model::Test& test, Reader reader);

struct Step {
    const Model::Test* test;
    bool left;
};

// One condition for each feature, in the order that the path first tests them.
std::string rule_for(const Model& model, std::span<const Step> path);

}  // namespace quarry::trees
