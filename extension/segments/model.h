// Segments of an ordinary table, and their form as jsonb, which docs/segments.md describes.
#pragma once

#include "extension/pg/json.h"
#include "extension/source/column_type.h"
#include "kernels/kmeans/model.h"

namespace quarry::segments {

// A column's value in one row: a number, or a place in Column::values. NaN if it is missing.
using Cell = double;
// The place of a category that is not among them.
inline constexpr Cell kOther = -1;

// Of an ordered type. What is infinite, or too large to square, counts as missing.
Cell cell_of(const source::ColumnType& type, Datum plain);

// What some rows have in one column.
struct Distribution {
    std::uint64_t missing = 0;
    double mean = 0;                         // of the others, if it is ordered
    std::vector<std::uint64_t> counts = {};  // and else of each of its values
};

// A number takes a dimension, and so does each category. Being missing takes one more, if any row
// was.
struct Column {
    std::string name;
    const source::ColumnType* type;
    Distribution all = {};
    double deviation = 0;
    std::vector<std::string> values = {};

    std::uint32_t dimensions() const {
        return (type->ordered() ? 1 : values.size()) + (all.missing > 0 ? 1 : 0);
    }
};

struct Segment {
    std::uint64_t size = 0;
    std::vector<float> centroid = {};
    std::vector<Distribution> columns = {};
};

struct Model {
    std::uint64_t rows = 0;
    std::vector<Column> columns;
    std::vector<Segment> segments;  // the largest first

    std::uint32_t dimensions() const;

    // The point that stands for a row, which lasts as long as `room` does.
    Vector encode(std::span<const Cell> row, std::vector<float>& room) const;

    // The place of the nearest segment, and of equally near ones the first.
    std::uint32_t nearest(Vector point) const;
};

// Adds the members that read_model() reads to an open object.
void write_model(const Model& model, pg::JsonText& out);

// Throws unless every part of it makes sense.
Model read_model(Datum jsonb);

}  // namespace quarry::segments
