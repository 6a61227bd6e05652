// A column's values as keys.
#pragma once

#include "extension/pg/text_cast.h"
#include "extension/source/column_type.h"
#include "kernels/trees/keys.h"

namespace quarry::trees {

using pg::TextCast;
using source::ColumnType;

Kind kind_of(const ColumnType& type);

// The words that nearly all of a column's keys fit in.
std::uint32_t usual_words(const ColumnType& type, std::int32_t typmod);

// Returns how many words the key of a plain value needs, and writes it if it has them. That number
// is one of a few, so the greatest is found in few tries. The value must not be NaN.
std::uint32_t encode(const ColumnType& type, Datum value, std::span<Word> key);
Datum decode(const ColumnType& type, KeyView key);

}  // namespace quarry::trees
