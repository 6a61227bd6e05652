// One iteration in SQL: quarry.kmeans_step, quarry.kmeans_merge and quarry.kmeans_update.
#include "extension/kmeans/notices.h"
#include "extension/kmeans/state.h"
#include "extension/pg/vectors.h"

namespace quarry::kmeans {

// (state, vector, model). An aggregate's state is its own, and so is changed in place.
QUARRY_FUNCTION(kmeans_step_transition) {
    pg::group_context(call);
    const pg::Value before = call.next();
    const pg::Value vector = call.next();
    const pg::Value given = call.next();
    if (!given) {
        call.info()->isnull = !before;
        return before.value_or(0);
    }
    LocalModel& model = LocalModel::cached(call, *given);
    State state = before ? State(*before) : State(model);
    if (const std::optional<Vector> row =
            vector ? pg::complete_real_vector(*vector) : std::nullopt) {
        state.add(model, *row);
    } else {
        ++state.header().nulls;
    }
    return state.datum();
}

// (state): reports the skipped rows.
QUARRY_FUNCTION(kmeans_step_final) {
    const State state(call[0]);
    Notices& notices = Notices::of_aggregate(call);
    notices.skip_null(state.header().nulls);
    notices.skip_zero(state.header().zeros);
    call.info()->isnull = !state.has_rows();
    return state.datum();
}

// (state, state): both the transition of kmeans_merge and the combination of parallel workers'
// states.
QUARRY_FUNCTION(kmeans_combine) {
    pg::group_context(call);
    State state(call[0]);
    state.merge(State::checked(call[1]));
    return state.datum();
}

// quarry.kmeans_update(state, tolerance)
QUARRY_FUNCTION(kmeans_update) {
    const State state = State::checked(call.next_required("state"));
    const double tolerance = next_tolerance(call);
    if (!state.has_rows()) return return_model(call, {});
    const Step step = state.step();
    Model model{{step.metric, step.centroids.dimensions, state.header().iterations + 1}};
    model.centroids.resize(step.centroids.values.size());
    SerialExecutor executor(pg::check_interrupts);
    model.converged =
        update(step, state.farthest().rows(), tolerance, model.centroids, executor).converged;
    if (!all_finite(model.centroids)) throw not_a_state();
    step.describe(model);
    return return_model(call, model);
}

}  // namespace quarry::kmeans
