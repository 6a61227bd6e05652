// quarry.kmeans_fit.
#include "extension/client/settings.h"
#include "extension/kmeans/local_fit.h"
#include "extension/kmeans/model.h"
#include "extension/kmeans/notices.h"
#include "extension/kmeans/shards.h"
#include "extension/kmeans/source.h"

namespace quarry::kmeans {
namespace {

Matrix next_initial(pg::Call& call, const Options& options) {
    const pg::Value given = call.next();
    if (!given) return {};
    const Matrix initial = read_centroids(*given, options.metric, "initial");
    if (initial.rows() == options.k) return initial;
    throw Error(sqlstate::invalid_parameter_value,
                {.message = concat("k is ", options.k, ", but initial has ",
                                   counted(initial.rows(), "row")),
                 .hint = "initial holds one centroid for each cluster."});
}

}  // namespace

// quarry.kmeans_fit(source, k, vector_column, metric, max_iterations, tolerance, restarts, seed,
//                   initial)
QUARRY_FUNCTION(kmeans_fit) {
    client::JobRecord record;
    const client::JobTimer timer(record);
    const Oid oid = DatumGetObjectId(call.next_required("source"));
    Options options{.k = next_k(call), .strategy = client::reduction_strategy()};
    const Source source({oid, {"vector_column", call.next_name()}});
    options.metric = next_metric(call);
    options.max_iterations = call.next_count("max_iterations", {0});
    options.tolerance = next_tolerance(call);
    options.restarts = call.next_count("restarts", {1});
    options.seed = DatumGetUInt64(call.next_required("seed"));
    const Matrix initial = next_initial(call, options);

    client::Activity activity("kmeans_fit", "reading rows");
    const auto in_engine = [&] {
        activity.begin("reading rows", source.estimated_rows());
        if (!source.shards().empty())
            return shards::fit(source, options, initial, activity, record.stats);
        EngineFit fit(options, initial, activity);
        const Losses losses = source.read(fit);
        Model model = fit.run(record.stats);
        return Outcome{std::move(model), fit.rows(), losses};
    };
    const auto here = [&] {
        LocalFit fit(options, initial);
        const Losses losses = source.scan([&](Vector row) { fit.add(row); });
        return Outcome{fit.run(record.stats), fit.rows(), losses};
    };
    const Outcome outcome =
        client::with_fallback([&] { return client::retrying(in_engine); }, here);
    check_precision(outcome.model, outcome.losses.rounding, source.vector());
    Notices notices;
    notices.skip_null(outcome.losses.skipped);
    notices.review(outcome.model, options.k, outcome.rows);
    notices.report();
    return return_model(call, outcome.model);
}

}  // namespace quarry::kmeans
