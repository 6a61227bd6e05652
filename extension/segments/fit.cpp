// quarry.segment.
#include <numeric>

#include "extension/client/settings.h"
#include "extension/kmeans/local_fit.h"
#include "extension/kmeans/notices.h"
#include "extension/kmeans/point_sample.h"
#include "extension/segments/table.h"
#include "extension/source/arguments.h"
#include "kernels/kmeans/silhouette.h"

namespace quarry::segments {
namespace {

constexpr std::uint32_t kMaxSegments = 1000;
constexpr std::uint32_t kMaxChosen = 10;

void read_points(const Table& table, const std::function<void(Vector)>& receive) {
    std::vector<float> room;
    table.read([&](std::span<const Cell> row) { receive(table.model().encode(row, room)); });
}

// The largest first. They have only their centroids.
std::vector<Segment> segments_of(const kmeans::Model& clusters) {
    std::vector<std::size_t> order(clusters.sizes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(),
                             [&](std::size_t i) { return clusters.sizes[i]; });
    std::vector<Segment> segments;
    for (const std::size_t i : order) {
        const Vector centroid = clusters.matrix().row(i);
        segments.push_back({0, {centroid.begin(), centroid.end()}});
    }
    return segments;
}

// A clustering of the sample.
struct Trial {
    kmeans::Model clusters;
    std::optional<double> silhouette = std::nullopt;
};

// One for the given k, or else for each from 2 up that the sample has the points for.
std::vector<Trial> try_on_sample(const Table& table, kmeans::Options options) {
    constexpr std::size_t kSampleRows = 3000;
    kmeans::PointSample sample(kSampleRows, options.seed);
    read_points(table, [&](Vector point) { sample.add(point); });
    const std::vector<float> values = sample.values();
    const kmeans::Matrix points{values, table.model().dimensions()};
    kmeans::GroupRows rows(std::make_shared<pg::Spill>(work_mem * kKiB), points.dimensions);
    rows.add(values);

    std::vector<Trial> trials;
    std::vector<kmeans::Clustering> clusterings;
    const std::uint32_t last = options.k > 0 ? options.k : kMaxChosen;
    for (options.k = options.k > 0 ? options.k : 2; options.k <= last; ++options.k) {
        options.restarts = std::clamp(200 / options.k, 1U, 10U);
        protocol::JobStats stats;
        kmeans::Model clusters = kmeans::fit_here(options, {}, rows, stats);
        if (clusters.sizes.size() < options.k && !trials.empty()) break;
        const Model model{0, {}, segments_of(clusters)};
        kmeans::Clustering& nearest = clusterings.emplace_back();
        for (std::size_t i = 0; i < points.rows(); ++i) {
            pg::check_interrupts();
            nearest.push_back(model.nearest(points.row(i)));
        }
        trials.push_back({std::move(clusters)});
    }
    SerialExecutor executor(pg::check_interrupts);
    const auto scores = kmeans::silhouettes(Metric::l2, points, clusterings, executor);
    for (std::size_t i = 0; i < trials.size(); ++i) trials[i].silhouette = scores[i];
    return trials;
}

// From the centroids of a trial, if it found enough.
kmeans::Model fit_all(const Table& table, const kmeans::Options& options, const Trial& start,
                      client::Activity& activity, protocol::JobStats& stats) {
    const kmeans::Matrix initial =
        start.clusters.sizes.size() == options.k ? start.clusters.matrix() : kmeans::Matrix();
    const auto run = [&](auto&& fit) {
        read_points(table, [&](Vector point) { fit.add(point); });
        return fit.run(stats);
    };
    const auto in_engine = [&] { return run(kmeans::EngineFit(options, initial, activity)); };
    return client::with_fallback([&] { return client::retrying(in_engine); },
                                 [&] { return run(kmeans::LocalFit(options, initial)); });
}

// Gives each segment its size, and what its rows have in each column.
void profile(const Table& table, Model& model) {
    const std::size_t width = model.columns.size();
    // Around the mean of all, these have digits to spare.
    std::vector<long double> offsets(model.segments.size() * width);
    for (Segment& segment : model.segments) {
        for (const Column& column : model.columns)
            segment.columns.emplace_back().counts.resize(column.values.size());
    }
    std::vector<float> room;
    table.read([&](std::span<const Cell> row) {
        const std::uint32_t number = model.nearest(model.encode(row, room));
        Segment& segment = model.segments[number];
        ++segment.size;
        for (std::size_t i = 0; i < width; ++i) {
            if (std::isnan(row[i])) {
                ++segment.columns[i].missing;
            } else if (model.columns[i].type->ordered()) {
                offsets[number * width + i] += row[i] - model.columns[i].all.mean;
            } else if (row[i] != kOther) {
                ++segment.columns[i].counts[static_cast<std::size_t>(row[i])];
            }
        }
    });
    for (std::size_t at = 0; at < offsets.size(); ++at) {
        Segment& segment = model.segments[at / width];
        Distribution& own = segment.columns[at % width];
        const std::uint64_t present = std::max<std::uint64_t>(segment.size - own.missing, 1);
        own.mean = static_cast<double>(model.columns[at % width].all.mean + offsets[at] / present);
    }
}

pg::JsonText& write_score(const Trial& trial, pg::JsonText& out) {
    out.key("silhouette");
    return trial.silhouette ? out.number(*trial.silhouette) : out.raw("null");
}

}  // namespace

// (source, k, columns, seed)
QUARRY_FUNCTION(segment) {
    client::JobRecord record;
    const client::JobTimer timer(record);
    const Oid source = DatumGetObjectId(call.next_required("source"));
    const pg::Value k = call.next();
    kmeans::Options options{.k = k ? pg::Within{1, kMaxSegments}.check("k", DatumGetInt32(*k)) : 0,
                            .strategy = client::reduction_strategy()};
    const source::ColumnNames names = source::next_strings(call, "columns");
    options.seed = DatumGetUInt64(call.next_required("seed"));

    client::Activity activity("segment", "reading");
    const Table table(source, names, activity);
    activity.begin("sampling", 0);
    const std::vector<Trial> trials = try_on_sample(table, options);
    const Trial& best = *std::ranges::max_element(trials, {}, &Trial::silhouette);
    if (!k) options.k = std::max<std::uint32_t>(best.clusters.sizes.size(), 2);
    const kmeans::Model clusters = fit_all(table, options, best, activity, record.stats);
    activity.begin("profiling", 0);
    Model model = table.model();
    model.segments = segments_of(clusters);
    profile(table, model);

    table.left_out().report("columns");
    kmeans::Notices notices;
    notices.review(clusters, options.k, model.rows);
    notices.report();
    pg::JsonText out;
    write_model(model, out.open('{'));
    write_score(best, out.key("k").count(model.segments.size())).key("scores").open('[');
    for (const Trial& trial : trials)
        write_score(trial, out.open('{').key("k").count(trial.clusters.sizes.size())).close('}');
    return out.close(']').close('}').jsonb();
}

}  // namespace quarry::segments
