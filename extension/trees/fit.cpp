// quarry.tree_fit.
#include "engine/protocol/trees.h"
#include "extension/client/settings.h"
#include "extension/source/arguments.h"
#include "extension/trees/fitted.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/builtins.h>
#include <utils/float.h>
#include <utils/timestamp.h>
}

namespace quarry::trees {
namespace {

using Clock = std::chrono::steady_clock;

std::optional<double> next_complexity(pg::Call& call) {
    const pg::Value given = call.next();
    if (!given) return std::nullopt;
    const double complexity = DatumGetFloat8(*given);
    if (complexity >= 0 && complexity <= 1) return complexity + 0.0;
    throw Error(
        sqlstate::invalid_parameter_value,
        {.message = concat("complexity must be from 0 to 1, but is ",
                           pg::call(float8out_internal, complexity)),
         .hint = "It is what a leaf must gain in mean log loss, in accuracy or in R squared."});
}

std::optional<double> next_seconds(pg::Call& call) {
    const pg::Value given = call.next();
    if (!given) return std::nullopt;
    const double seconds = ColumnType::of(INTERVALOID)->position(*given) / USECS_PER_SEC;
    if (seconds > 0) return seconds;
    throw Error(sqlstate::invalid_parameter_value,
                {.message = concat("time_limit must be more than 0, but is ",
                                   TextCast(INTERVALOID)(*given)),
                 .hint = "NULL means no limit."});
}

double seconds_since(Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
}

struct Request {
    Clock::time_point start = Clock::now();
    Options options = {};
    TableRequest table = {};
    std::optional<Criterion> criterion = std::nullopt;
};

double next_holdout(pg::Call& call) {
    const double share = DatumGetFloat8(call.next().value_or(Float8GetDatum(0)));
    if (share >= 0 && share < 1) return share;
    throw Error(sqlstate::invalid_parameter_value,
                {.message = concat("holdout must be at least 0 and less than 1, but is ",
                                   pg::call(float8out_internal, share)),
                 .hint = "It is a fraction: 0.2 keeps a fifth of the rows out."});
}

// (task, criterion, leaf_model, weight, holdout). The first three must agree on the task.
void read_task(pg::Call& call, Request& request) {
    std::optional<bool>& regression = request.table.regression;
    std::string said_by;
    const auto imply = [&](bool implied, const std::string& argument) {
        if (regression && *regression != implied) {
            throw Error(sqlstate::invalid_parameter_value,
                        {concat(argument, " is for ", implied ? "regression" : "classification",
                                ", but ", said_by, " is not")});
        }
        regression = implied;
        said_by = argument;
    };
    constexpr std::array kTasks{"classification", "regression"};
    if (const auto task = source::next_choice(call, "task", kTasks))
        imply(*task == 1, concat("task ", kTasks.at(*task)));
    if (const auto criterion = source::next_choice(call, "criterion", kCriteria)) {
        request.criterion = static_cast<Criterion>(*criterion);
        imply(request.criterion == Criterion::squared_error,
              concat("criterion ", kCriteria.at(*criterion)));
    }
    request.table.linear =
        source::next_choice(call, "leaf_model", std::array{"constant", "linear"}) == 1;
    if (request.table.linear) imply(true, "leaf_model linear");
    request.table.weight = call.next_name();
    request.table.holdout = next_holdout(call);
}

Datum fit_once(TrainingTable& table, const Request& request, client::Activity& activity,
               protocol::JobStats& stats) {
    client::IterativeJob job(
        kTreeJob, [](protocol::Writer&) {}, activity);
    Survey survey = table.send(job, activity);
    const double read = seconds_since(request.start);

    survey.problem.seed = request.table.seed;
    survey.problem.criterion = request.criterion.value_or(
        survey.model.regression ? Criterion::squared_error : Criterion::log_loss);
    survey.model.smoothing = 1;
    Options options = request.options;
    if (options.seconds) *options.seconds -= read;
    activity.begin("sampling", 0);
    job.prepare([&](protocol::Writer& out) {
        put_problem(out.put(options), survey.problem);
        for (const Recoding& recoding : survey.recodings) put_recoding(out, recoding);
    });
    const double sampled = seconds_since(request.start);

    activity.begin("evolving", options.max_generations);
    protocol::Message result = job.run(stats);
    const Outcome outcome = get_outcome(result);
    const std::string effort = concat(
        "tree_fit: reading ", read, " s, sampling ", sampled - read, " s, evolving ",
        seconds_since(request.start) - sampled, " s; ", outcome.effort.offspring, " offspring, ",
        outcome.effort.counted, " counted, in ", outcome.effort.passes, " passes");
    pg::guard([&] { ereport(DEBUG1, errmsg_internal("%s", effort.c_str())); });
    add_tree(outcome.tree, survey);
    const Datum tree = describe_fit(outcome, survey, table.score_holdout(survey.model));
    table.report(survey);
    return tree;
}

}  // namespace

// (source, target, features, complexity, max_depth, population, max_generations, patience,
//  time_limit, seed, task, criterion, leaf_model, weight, holdout)
QUARRY_FUNCTION(tree_fit) {
    client::JobRecord record;
    const client::JobTimer timer(record);
    Request request;
    request.table.relation = DatumGetObjectId(call.next_required("source"));
    request.table.target = NameStr(*DatumGetName(call.next_required("target")));
    request.table.features = source::next_strings(call, "features");
    Options& options = request.options;
    options.complexity = next_complexity(call);
    options.max_depth = std::min(call.next_limit("max_depth", {0}), kMaxDepth);
    options.population = call.next_count("population", {1, kMaxPopulation});
    options.max_generations = call.next_count("max_generations", {0});
    options.patience = call.next_count("patience", {1});
    options.seconds = next_seconds(call);
    options.strategy = client::reduction_strategy();
    request.table.seed = DatumGetUInt64(call.next_required("seed"));
    // Until ALTER EXTENSION UPDATE, the function is declared without the rest.
    if (call.info()->nargs > 10) read_task(call, request);
    TrainingTable table(request.table);

    client::Activity activity("tree_fit", "reading");
    while (true) {
        try {
            return client::retrying(
                [&] { return fit_once(table, request, activity, record.stats); });
        } catch (const FormatChanged&) {
            pg::check_interrupts();
        }
    }
}

}  // namespace quarry::trees
