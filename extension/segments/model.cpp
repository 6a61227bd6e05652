#include "extension/segments/model.h"

#include <cmath>
#include <functional>
#include <numeric>

#include "extension/pg/excerpt.h"
#include "extension/pg/memory.h"

namespace quarry::segments {
namespace {

using pg::Json;

constexpr std::uint64_t kFormat = 1;

void write_distribution(const Distribution& found, const Column& column, pg::JsonText& out) {
    out.key("missing").count(found.missing);
    if (column.type->ordered()) {
        out.key("mean").number(found.mean);
        return;
    }
    out.key("counts").open('[');
    for (const std::uint64_t count : found.counts) out.count(count);
    out.close(']');
}

void expect_size(const Json& array, std::size_t size) {
    if (array.size() != size) throw array.error(concat("must have ", counted(size, "element")));
}

Distribution read_distribution(const Json& json, const Column& column, std::uint64_t rows) {
    const auto part = [&](const Json& count) {
        if (count.count() > rows) throw count.error("is more than its rows");
        return count.count();
    };
    Distribution found{part(json["missing"])};
    if (column.type->ordered()) {
        found.mean = json["mean"].number<double>();
        return found;
    }
    expect_size(json["counts"], column.values.size());
    json["counts"].for_each_element(
        [&](const Json& count) { found.counts.push_back(part(count)); });
    return found;
}

Column read_column(const Json& json, std::uint64_t rows) {
    Column column{json["name"].string(), source::ColumnType::named(json["type"].string())};
    if (column.type == nullptr)
        throw json["type"].error(concat("is the unknown ", pg::excerpt(json["type"].string())));
    if (column.type->ordered()) {
        column.deviation = json["deviation"].number<double>();
        if (column.deviation < 0) throw json["deviation"].error("is negative");
    } else {
        json["values"].for_each_element(
            [&](const Json& value) { column.values.push_back(value.string()); });
    }
    column.all = read_distribution(json, column, rows);
    return column;
}

Segment read_segment(const Json& json, const Model& model) {
    Segment segment{json["size"].count()};
    expect_size(json["centroid"], model.dimensions());
    json["centroid"].for_each_element(
        [&](const Json& value) { segment.centroid.push_back(value.number<float>()); });
    expect_size(json["columns"], model.columns.size());
    json["columns"].for_each_element([&](const Json& own) {
        const Column& column = model.columns[segment.columns.size()];
        segment.columns.push_back(read_distribution(own, column, segment.size));
    });
    return segment;
}

}  // namespace

Cell cell_of(const source::ColumnType& type, Datum plain) {
    const double number = type.number(plain);
    return std::abs(number) <= 1e100 ? number : NAN;
}

std::uint32_t Model::dimensions() const {
    return std::transform_reduce(columns.begin(), columns.end(), 0U, std::plus{},
                                 std::mem_fn(&Column::dimensions));
}

// Two rows that differ in a category are as far apart as two random ones are in a number. A number
// is held within some deviations, or one wild value would take a segment for itself.
Vector Model::encode(std::span<const Cell> row, std::vector<float>& room) const {
    constexpr double kMaxDeviations = 5;
    room.clear();
    for (std::size_t i = 0; const Column& column : columns) {
        const Cell cell = row[i++];
        const std::size_t first = room.size();
        room.resize(first + column.dimensions());
        if (std::isnan(cell)) {
            if (column.all.missing > 0) room.back() = 1;
        } else if (!column.type->ordered()) {
            if (cell != kOther) room[first + static_cast<std::size_t>(cell)] = 1;
        } else if (column.deviation > 0) {
            room[first] = static_cast<float>(std::clamp((cell - column.all.mean) / column.deviation,
                                                        -kMaxDeviations, kMaxDeviations));
        }
    }
    return room;
}

std::uint32_t Model::nearest(Vector point) const {
    const auto distance = [&](const Segment& one) { return l2_distance(point, one.centroid); };
    std::uint32_t best = 0;
    double least = distance(segments[0]);
    for (std::uint32_t i = 1; i < segments.size(); ++i) {
        if (const double own = distance(segments[i]); own < least)
            std::tie(best, least) = std::pair(i, own);
    }
    return best;
}

void write_model(const Model& model, pg::JsonText& out) {
    out.key("format").count(kFormat).key("rows").count(model.rows).key("columns").open('[');
    for (const Column& column : model.columns) {
        out.open('{').key("name").string(column.name).key("type").string(column.type->name);
        if (column.type->ordered()) {
            out.key("deviation").number(column.deviation);
        } else {
            out.key("values").open('[');
            for (const std::string& value : column.values) out.string(value);
            out.close(']');
        }
        write_distribution(column.all, column, out);
        out.close('}');
    }
    out.close(']').key("segments").open('[');
    for (const Segment& segment : model.segments) {
        pg::check_interrupts();
        out.open('{').key("size").count(segment.size).key("centroid").open('[');
        for (const float value : segment.centroid) out.number(value);
        out.close(']').key("columns").open('[');
        for (std::size_t i = 0; i < model.columns.size(); ++i) {
            write_distribution(segment.columns[i], model.columns[i], out.open('{'));
            out.close('}');
        }
        out.close(']').close('}');
    }
    out.close(']');
}

Model read_model(Datum jsonb) {
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    const Json json(jsonb, [](const std::string& fault) {
        return Error(sqlstate::invalid_parameter_value,
                     {"the model of segments is malformed", fault,
                      "Pass one that quarry.segment returned."});
    });
    const Json segments = json["segments"];
    if (const std::uint64_t format = json["format"].count(); format != kFormat) {
        throw Error(sqlstate::feature_not_supported,
                    {.message = concat("the model of segments has format ", format,
                                       ", but this quarry reads format ", kFormat),
                     .hint = "Upgrade quarry, or fit the model again."});
    }
    Model model{json["rows"].count(), {}, {}};
    json["columns"].for_each_element(
        [&](const Json& column) { model.columns.push_back(read_column(column, model.rows)); });
    if (model.dimensions() == 0) throw json["columns"].error("is empty");
    if (segments.size() == 0) throw segments.error("is empty");
    segments.for_each_element(
        [&](const Json& segment) { model.segments.push_back(read_segment(segment, model)); });
    return model;
}

}  // namespace quarry::segments
