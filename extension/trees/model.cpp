#include "extension/trees/model.h"

#include <cfloat>
#include <cmath>
#include <map>

#include "extension/pg/excerpt.h"
#include "extension/pg/memory.h"

extern "C" {
#include <catalog/pg_type.h>
}

namespace quarry::trees {
namespace {

constexpr std::uint64_t kFormat = 2;  // 1 has only classes, and no smoothing

// A client that holds JSON's numbers as float8 keeps this many digits.
constexpr std::size_t kSafeDigits = 15;

void write_test(const Model& model, const Model::Test& test, JsonText& out) {
    const Model::Feature& feature = model.features[test.feature];
    out.key("feature").string(feature.name);
    if (!feature.type->ordered()) {
        out.key("values").open('[');
        for (const std::string& value : test.values) out.string(value);
        out.close(']');
    } else if (!test.threshold) {
        out.key("threshold").raw("null");
    } else {
        const std::string& text = *test.threshold;
        const bool as_number = feature.type->is_number() && !text.ends_with("Infinity") &&
                               (feature.type->is_float() || text.size() <= kSafeDigits);
        as_number ? out.key("threshold").raw(text) : out.key("threshold").string(text);
    }
    out.key("missing").string(test.missing_left ? "left" : "right");
    out.key("left").count(test.left).key("right").count(test.right);
}

void write_counts(const Model& model, const Model::Node& leaf, JsonText& out) {
    out.key("class").string(model.classes[leaf.label]).key("counts").open('{');
    for (const ClassCount& count : leaf.summary.counts)
        out.key(model.classes[count.label]).count(count.rows);
    out.close('}');
    if (!model.weight) return;
    out.key("weights").open('{');
    for (const ClassCount& count : leaf.summary.counts)
        out.key(model.classes[count.label]).number(count.weight);
    out.close('}');
}

void write_fit(const Model& model, const Model::Fit& fit, JsonText& out) {
    out.key("value").number(fit.value).key("rows").count(fit.rows).key("rmse").number(fit.rmse);
    if (fit.mean != fit.value) out.key("mean").number(fit.mean);
    if (model.weight) out.key("weight").number(fit.weight);
    if (fit.terms.empty()) return;
    out.key("intercept").number(fit.intercept).key("terms").open('[');
    for (const Model::Term& term : fit.terms) {
        out.open('{').key("feature").string(model.features[term.feature].name);
        out.key("coefficient").number(term.coefficient).key("explained").number(term.explained);
        out.close('}');
    }
    out.close(']');
}

// Numbers the names of one list.
class Names {
public:
    explicit Names(const char* list) : list_(list) {}

    std::string add(const Json& name) {
        if (!numbers_.try_emplace(name.string(), numbers_.size()).second) {
            throw name.error(concat("repeats ", pg::excerpt(name.string())));
        }
        return name.string();
    }

    std::uint32_t number(const Json& name) const {
        const auto found = numbers_.find(name.string());
        if (found != numbers_.end()) return found->second;
        throw name.error(concat("is ", pg::excerpt(name.string()), ", which is not in ", list_));
    }

private:
    const char* list_;
    std::map<std::string, std::uint32_t> numbers_;
};

class ModelReader {
public:
    Model read(const Json& json) {
        if (const std::uint64_t format = json["format"].count(); format < 1 || format > kFormat) {
            throw Error(sqlstate::feature_not_supported,
                        {.message = concat("the tree has format ", format,
                                           ", but this quarry reads formats 1 to ", kFormat),
                         .hint = "Upgrade quarry, or fit the tree again."});
        }
        model_.target = json["target"].string();
        read_task(json);
        json["features"].for_each_element([&](const Json& feature) { read_feature(feature); });
        const Json nodes = json["nodes"];
        if (nodes.size() == 0) throw nodes.error("is empty");
        depths_.resize(nodes.size());
        nodes.for_each_element([&](const Json& node) { read_node(node); });
        model_.add_up();
        return std::move(model_);
    }

private:
    // Sums of these stay finite.
    static double size_in(const Json& json, double most = kMaxNumber) {
        const auto size = json.number<double>();
        if (size >= 0 && size <= most) return size;
        throw json.error(size < 0 ? "is negative" : "is too large");
    }

    void read_task(const Json& json) {
        if (const std::optional<Json> task = json.find("task")) {
            model_.regression = task->string() == "regression";
            if (!model_.regression && task->string() != "classification")
                throw task->error(R"(is neither "classification" nor "regression")");
        }
        if (!model_.regression) {
            json["classes"].for_each_element(
                [&](const Json& name) { model_.classes.push_back(classes_.add(name)); });
        }
        if (const std::optional<Json> smoothing = json.find("smoothing"))
            model_.smoothing = size_in(*smoothing);
        if (const std::optional<Json> range = json.find("range")) {
            model_.range = {(*range)["min"].number<double>(), (*range)["max"].number<double>()};
            if (model_.range[0] > model_.range[1]) throw range->error("is empty");
        }
    }

    void read_feature(const Json& json) {
        const auto count = [&](const char* key) {
            const std::optional<Json> found = json.find(key);
            return found ? found->count() : 0;
        };
        const ColumnType* type = ColumnType::named(json["type"].string());
        if (type == nullptr)
            throw json["type"].error(concat("is the unknown ", pg::excerpt(json["type"].string())));
        model_.features.push_back({features_.add(json["name"]), type, count("nulls"),
                                   type->has_nan() ? count("nans") : 0});
        if (const std::optional<Json> mean = json.find("mean"))
            model_.features.back().mean = mean->number<double>();
    }

    // Since each child comes later and has one parent, the nodes make a tree.
    std::uint32_t read_child(const Json& json) {
        const std::size_t parent = model_.nodes.size();
        const std::uint64_t child = json.count();
        if (child <= parent || child >= depths_.size())
            throw json.error(concat("is ", child, ", which is no later node"));
        if (depths_[child] != 0)
            throw json.error(concat("is ", child, ", which has a parent already"));
        depths_[child] = depths_[parent] + 1;
        if (depths_[child] > Model::kMaxNesting) {
            throw Error(sqlstate::program_limit_exceeded,
                        {concat("the tree is more than ", Model::kMaxNesting, " levels deep")});
        }
        return static_cast<std::uint32_t>(child);
    }

    // A date in any other form could mean something else tomorrow, or in another session.
    static std::string read_threshold(const Json& json, const ColumnType& type) {
        const std::string given = json.string_or_number();
        Datum value = 0;
        try {
            value = type.parse(type.family == ColumnType::Family::integer
                                   ? std::string(pg::without_trailing_zeros(given))
                                   : given);
        } catch (const pg::ServerError&) {
            pg::name_subject("a threshold of the tree");
            throw;
        }
        if (type.is_nan(value)) throw json.error("is NaN");
        std::string text = type.text(value);
        if (type.is_number() || text == given) return text;
        throw json.error(
            concat("is ", pg::excerpt(given), ", but must be written like \"", text, "\""));
    }

    Model::Test read_test(const Json& json) {
        Model::Test test{features_.number(json["feature"])};
        const ColumnType& type = *model_.features[test.feature].type;
        const std::string missing = json["missing"].string();
        if (missing != "left" && missing != "right")
            throw json["missing"].error(R"(is neither "left" nor "right")");
        test.missing_left = missing == "left";
        if (!type.ordered()) {
            json["values"].for_each_element([&](const Json& value) {
                const std::string& text = test.values.emplace_back(value.string());
                if (type.oid == BOOLOID && text != "true" && text != "false") {
                    throw value.error(R"(is neither "true" nor "false")");
                }
            });
            if (test.values.empty()) throw json["values"].error("is empty");
            std::ranges::sort(test.values);
            test.values.erase(std::ranges::unique(test.values).begin(), test.values.end());
        } else if (!json["threshold"].is_null()) {
            test.threshold = read_threshold(json["threshold"], type);
        } else if (test.missing_left) {
            throw json.error("sends every row left");
        }
        test.left = read_child(json["left"]);
        test.right = read_child(json["right"]);
        return test;
    }

    std::uint64_t read_rows(const Json& json) {
        const std::uint64_t rows = json.count();
        if (rows > INT64_MAX - rows_) throw json.error("is too large");
        rows_ += rows;
        return rows;
    }

    void read_counts(const Json& json, Model::Node& node) {
        node.label = classes_.number(json["class"]);
        const std::optional<Json> weights = json.find("weights");
        json["counts"].for_each_member([&](const Json& name, const Json& count) {
            const std::uint32_t label = classes_.number(name);
            const std::uint64_t rows = read_rows(count);
            if (rows == 0) return;
            node.summary.counts.push_back(
                {label, rows,
                 weights ? size_in((*weights)[name.string().c_str()]) : static_cast<double>(rows)});
        });
        std::ranges::sort(node.summary.counts, {}, &ClassCount::label);
    }

    Model::Term read_term(const Json& json) const {
        Model::Term term{features_.number(json["feature"]), json["coefficient"].number<double>()};
        const Model::Feature& feature = model_.features[term.feature];
        if (!feature.type->is_number() || !feature.mean)
            throw json["feature"].error("is no number with a mean");
        if (const std::optional<Json> explained = json.find("explained"))
            term.explained = size_in(*explained, DBL_MAX);
        return term;
    }

    Model::Fit read_fit(const Json& json) {
        Model::Fit fit{.rows = read_rows(json["rows"]), .value = json["value"].number<double>()};
        fit.mean = json.find("mean").value_or(json["value"]).number<double>();
        const std::optional<Json> weight = json.find("weight");
        fit.weight = weight ? size_in(*weight) : static_cast<double>(fit.rows);
        if (const std::optional<Json> rmse = json.find("rmse")) fit.rmse = size_in(*rmse, DBL_MAX);
        if (const std::optional<Json> terms = json.find("terms")) {
            fit.intercept = json["intercept"].number<double>();
            terms->for_each_element(
                [&](const Json& term) { fit.terms.push_back(read_term(term)); });
            if (fit.terms.empty()) throw terms->error("is empty");
        }
        return fit;
    }

    void read_node(const Json& json) {
        if (!model_.nodes.empty() && depths_[model_.nodes.size()] == 0)
            throw json.error("has no parent");
        Model::Node node;
        if (json.find("feature")) {
            node.test = read_test(json);
        } else if (model_.regression) {
            node.fit = read_fit(json);
        } else {
            read_counts(json, node);
        }
        model_.nodes.push_back(std::move(node));
    }

    Model model_;
    Names classes_{"classes"};
    Names features_{"features"};
    std::vector<std::uint32_t> depths_;  // 0 for the root, and for a node that has no parent yet
    std::uint64_t rows_ = 0;
};

}  // namespace

long double Model::Fit::squares_between(const Fit& other) const {
    if (weight == 0 || other.weight == 0) return 0;
    const long double gap = static_cast<long double>(mean) - other.mean;
    return gap * gap * weight * other.weight / (weight + other.weight);
}

std::optional<double> Model::Node::accuracy() const {
    if (summary.counts.empty() || weight == 0) return std::nullopt;
    return summary.weight_of(label) / weight;
}

void Model::add_up() {
    for (auto number = static_cast<std::uint32_t>(nodes.size()); number-- > 0;) {
        pg::check_interrupts();
        Node& node = nodes[number];
        if (node.test) {
            Node& left = nodes[node.test->left];
            Node& right = nodes[node.test->right];
            left.parent = right.parent = number;
            node.summary = merged(left.summary, right.summary);
            node.fit = {left.fit.rows + right.fit.rows, left.fit.weight + right.fit.weight};
            const double share = node.fit.weight > 0 ? right.fit.weight / node.fit.weight : 0;
            node.fit.mean = std::lerp(left.fit.mean, right.fit.mean, share);
        }
        node.weight = node.summary.weight();
    }
}

double Model::probability(std::uint32_t node, std::uint32_t label) const {
    const Node& own = nodes[node];
    if (own.weight == 0) return label == own.label ? 1 : 0;
    if (node == 0 || smoothing == 0) return own.summary.weight_of(label) / own.weight;
    return (own.summary.weight_of(label) + smoothing * probability(own.parent, label)) /
           (own.weight + smoothing);
}

void Model::require_classes() const {
    if (!regression) return;
    throw Error(sqlstate::invalid_parameter_value,
                {.message = "the tree predicts a number, and no classes",
                 .hint = "Use quarry.tree_value and quarry.tree_evaluate, or fit the tree with "
                         "task => 'classification'."});
}

double value_of(const Variable& variable, double steps) {
    const double value = variable.value(std::round(steps));
    int digits = 1;
    double rest = std::abs(value) / variable.step + 0.5;
    for (; digits < std::numeric_limits<double>::max_digits10 && rest >= 10; ++digits) rest /= 10;
    return std::abs(value) < variable.step / 2 ? 0 : source::rounded(value, digits);
}

void write_model(const Model& model, JsonText& out) {
    out.key("format").count(kFormat).key("target").string(model.target);
    out.key("task").string(model.regression ? "regression" : "classification");
    if (model.weight) out.key("weight").string(*model.weight);
    if (model.regression) {
        out.key("range").open('{').key("min").number(model.range[0]);
        out.key("max").number(model.range[1]).close('}');
    } else {
        out.key("smoothing").number(model.smoothing).key("classes").open('[');
        for (const std::string& name : model.classes) out.string(name);
        out.close(']');
    }
    out.key("features").open('[');
    for (const Model::Feature& feature : model.features) {
        out.open('{').key("name").string(feature.name).key("type").string(feature.type->name);
        if (feature.nulls > 0) out.key("nulls").count(feature.nulls);
        if (feature.nans > 0) out.key("nans").count(feature.nans);
        if (feature.mean) out.key("mean").number(*feature.mean);
        out.close('}');
    }
    out.close(']').key("nodes").open('[');
    for (const Model::Node& node : model.nodes) {
        pg::check_interrupts();
        out.open('{');
        if (node.test) {
            write_test(model, *node.test, out);
        } else if (model.regression) {
            write_fit(model, node.fit, out);
        } else {
            write_counts(model, node, out);
        }
        out.close('}');
    }
    out.close(']');
}

Model read_model(Datum jsonb) {
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    const auto malformed = [](const std::string& fault) {
        return Error(
            sqlstate::invalid_parameter_value,
            {"the tree is malformed", fault, "Pass a tree that quarry.tree_fit returned."});
    };
    return ModelReader().read({jsonb, malformed});
}

}  // namespace quarry::trees
