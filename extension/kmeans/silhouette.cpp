// quarry.silhouette.
#include "kernels/kmeans/silhouette.h"

#include "extension/kmeans/model.h"
#include "extension/kmeans/notices.h"
#include "extension/kmeans/point_sample.h"
#include "extension/kmeans/points.h"

namespace quarry::kmeans {

// (source, model, vector_column)
QUARRY_FUNCTION(silhouette) {
    // The work grows as the square of the rows, and as their length.
    constexpr std::size_t kMaxRows = 5000;
    constexpr std::size_t kMaxValues = 4 * kMiB;
    source::Source source(DatumGetObjectId(call.next_required("source")));
    const pg::Value given = call.next();
    const PointColumns columns{
        point_column(source.relation(), {"vector_column", call.next_name()})};
    source.select(columns.numbers());
    call.info()->isnull = true;
    if (!given) return 0;
    LocalModel local(*given);
    const Model& model = local.model();

    client::Activity activity("silhouette", "reading");
    activity.begin("reading", source.estimated_rows());
    Notices notices;
    PointSample sample(std::min(kMaxRows, kMaxValues / model.dimensions), 0);
    const auto take = [&](Vector point) {
        activity.step();
        if (point.size() != model.dimensions)
            throw pg::length_mismatch("vector", point.size(), "the model", model.dimensions);
        if (model.metric == Metric::cosine && norm(point) == 0) return notices.skip_zero();
        sample.add(point);
    };
    notices.skip_null(read_points(source, columns, take).skipped);
    notices.report();

    activity.begin("scoring", 0);
    const std::vector<float> values = sample.values();
    const Matrix points{values, model.dimensions};
    std::array<Clustering, 1> clusters;
    for (std::size_t i = 0; i < points.rows(); ++i) {
        pg::check_interrupts();
        clusters[0].push_back(local.assign(points.row(i)).cluster);
    }
    SerialExecutor executor(pg::check_interrupts);
    const std::optional<double> score = silhouettes(model.metric, points, clusters, executor)[0];
    call.info()->isnull = !score;
    return Float8GetDatum(score.value_or(0));
}

}  // namespace quarry::kmeans
