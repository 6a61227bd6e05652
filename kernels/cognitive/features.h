// A row's vector is the mean of its tokens' word2vec vectors, followed by its features: a dimension
// for each number and each common token, and a hashed direction for each rare token. One constant
// dimension makes the cosine follow the Euclidean distance of the others, so magnitude counts.
//
// A value's vector has zeros for the features, and so relates to other values as word2vec has it.
#pragma once

#include "kernels/cognitive/profile.h"

namespace quarry::cognitive {

// Gives out the dimensions, of which word2vec keeps at least a quarter. Tables share the width, and
// no dimension of their own.
void lay_out_features(std::span<TableProfile> tables, std::uint32_t dimensions);

enum class Meaning : std::uint8_t {
    of_values,  // word2vec's part is the mean of the row's tokens
    of_key      // it is that of the row's key, which has learnt from the rows that refer to it
};

// Fills the end of a vector that has its word2vec part, and scales it to suit that.
void add_features(const TableProfile& table, RowValues row, Meaning meaning,
                  std::span<float> vector);

}  // namespace quarry::cognitive
