// quarry.tree_fit.
#include <numeric>

#include "engine/protocol/trees.h"
#include "extension/client/settings.h"
#include "extension/trees/table.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/array.h>
#include <utils/builtins.h>
#include <utils/float.h>
#include <utils/timestamp.h>
}

namespace quarry::trees {
namespace {

using Clock = std::chrono::steady_clock;

std::optional<std::vector<std::string>> next_features(pg::Call& call) {
    const pg::Value given = call.next();
    if (!given) return std::nullopt;
    Datum* elements = nullptr;
    bool* nulls = nullptr;
    int count = 0;
    pg::guard([&] {
        deconstruct_array(DatumGetArrayTypeP(*given), NAMEOID, NAMEDATALEN, false, TYPALIGN_CHAR,
                          &elements, &nulls, &count);
    });
    std::vector<std::string> names;
    for (int i = 0; i < count; ++i) {
        if (nulls[i])
            throw Error(sqlstate::null_value_not_allowed, {"features must not contain a NULL"});
        names.emplace_back(NameStr(*DatumGetName(elements[i])));
    }
    return names;
}

std::optional<double> next_complexity(pg::Call& call) {
    const pg::Value given = call.next();
    if (!given) return std::nullopt;
    const double complexity = DatumGetFloat8(*given);
    if (complexity >= 0 && complexity <= 1) return complexity + 0.0;
    throw Error(
        sqlstate::invalid_parameter_value,
        {.message = concat("complexity must be from 0 to 1, but is ",
                           pg::call(float8out_internal, complexity)),
         .hint = "It is the accuracy that a leaf must add: 0.001 means a tenth of a percent."});
}

std::optional<double> next_seconds(pg::Call& call) {
    const pg::Value given = call.next();
    if (!given) return std::nullopt;
    const Interval& limit = *DatumGetIntervalP(*given);
    const double days = static_cast<double>(limit.month) * DAYS_PER_MONTH + limit.day;
    const double seconds = days * SECS_PER_DAY + static_cast<double>(limit.time) / USECS_PER_SEC;
    if (seconds > 0) return seconds;
    throw Error(sqlstate::invalid_parameter_value,
                {.message = concat("time_limit must be more than 0, but is ",
                                   TextCast(INTERVALOID)(*given)),
                 .hint = "NULL means no limit."});
}

// Appends a subtree to the model. Where the rows had no missing value to learn from, those to come
// go with the greater part of them. A subset is turned so that its listed values go left.
std::uint32_t add_nodes(TreeView tree, const Survey& survey, Model& model) {
    const auto number = static_cast<std::uint32_t>(model.nodes.size());
    model.nodes.emplace_back();
    if (!tree[0].test) {
        model.nodes.back() = {std::nullopt, tree[0].label, *tree[0].histogram};
        return number;
    }
    const Split& split = *tree[0].test;
    const Feature& feature = survey.problem.features[split.feature];
    TreeView left = left_of(tree);
    TreeView right = right_of(tree);
    Model::Test test{split.feature};
    test.missing_left = !feature.has_missing ? rows_under(left) > rows_under(right)
                        : feature.ordered()  ? split.missing_left
                                             : split.has(0);
    if (!feature.ordered()) {
        for (Word key = 1; key < feature.categories; ++key) {
            if (split.has(key) != test.missing_left)
                test.values.push_back(survey.categories[split.feature][key - 1]);
        }
        if (std::exchange(test.missing_left, false)) std::swap(left, right);
    } else if (!is_any_value(split.words)) {
        const FeatureType& type = *model.features[split.feature].type;
        test.threshold = type.text(type.decode(split.words));
    }
    test.left = add_nodes(left, survey, model);
    test.right = add_nodes(right, survey, model);
    model.nodes[number].test = std::move(test);
    return number;
}

Datum model_of(const Outcome& outcome, Survey& survey) {
    constexpr std::array kStops{"optimal", "patience", "max_generations", "time_limit"};
    const Tree& tree = outcome.tree;
    add_nodes(tree, survey, survey.model);
    std::uint64_t right = 0;
    std::uint32_t depth = 0;
    for (std::size_t node = 0; node < tree.size(); ++node) {
        right += tree[node].test ? 0 : tree[node].histogram->majority().rows;
        depth = std::max(depth, depth_of(tree, node));
    }
    const double accuracy = static_cast<double>(right) / static_cast<double>(rows_under(tree));

    JsonText out;
    write_model(survey.model, out.open('{'));
    out.key("rows")
        .count(rows_under(tree))
        .key("leaves")
        .count(leaves_of(tree))
        .key("depth")
        .count(depth);
    out.key("accuracy").number(accuracy).key("complexity").number(outcome.complexity);
    out.key("fitness").number(accuracy - outcome.complexity * leaves_of(tree));
    out.key("generations").count(outcome.effort.generations);
    out.key("stopped").string(kStops.at(static_cast<std::size_t>(outcome.effort.stop)));
    return out.close('}').jsonb();
}

double seconds_since(Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
}

struct Request {
    Clock::time_point start = Clock::now();
    Options options = {};
    std::uint64_t seed = 0;
};

Datum fit_once(TrainingTable& table, const Request& request, client::Activity& activity,
               protocol::JobStats& stats) {
    client::IterativeJob job(
        kTreeJob, [](protocol::Writer&) {}, activity);
    Survey survey = table.send(job, activity);
    const double read = seconds_since(request.start);

    survey.problem.seed = request.seed;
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
    table.report(survey);
    return model_of(outcome, survey);
}

}  // namespace

// (source, target, features, complexity, max_depth, population, max_generations, patience,
//  time_limit, seed)
QUARRY_FUNCTION(tree_fit) {
    client::JobRecord record;
    const client::JobTimer timer(record);
    Request request;
    const Oid source = DatumGetObjectId(call.next_required("source"));
    const std::string target = NameStr(*DatumGetName(call.next_required("target")));
    TrainingTable table(source, target, next_features(call));
    Options& options = request.options;
    options.complexity = next_complexity(call);
    options.max_depth = std::min(call.next_limit("max_depth", {0}), kMaxDepth);
    options.population = call.next_count("population", {1, kMaxPopulation});
    options.max_generations = call.next_count("max_generations", {0});
    options.patience = call.next_count("patience", {1});
    options.seconds = next_seconds(call);
    options.strategy = client::reduction_strategy();
    request.seed = DatumGetUInt64(call.next_required("seed"));

    client::Activity activity("tree_fit", "reading");
    while (true) {
        try {
            return client::retrying(
                [&] { return fit_once(table, request, activity, record.stats); });
        } catch (const KeysWidened&) {
            pg::check_interrupts();
        }
    }
}

}  // namespace quarry::trees
