#include "extension/trees/model.h"

#include <map>

#include "extension/pg/excerpt.h"
#include "extension/pg/memory.h"

extern "C" {
#include <catalog/pg_type.h>
}

namespace quarry::trees {
namespace {

constexpr std::uint64_t kFormat = 1;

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
        if (const std::uint64_t format = json["format"].count(); format != kFormat) {
            throw Error(sqlstate::feature_not_supported,
                        {.message = concat("the tree has format ", format,
                                           ", but this quarry reads format ", kFormat),
                         .hint = "Upgrade quarry, or fit the tree again."});
        }
        model_.target = json["target"].string();
        json["classes"].for_each_element(
            [&](const Json& name) { model_.classes.push_back(classes_.add(name)); });
        json["features"].for_each_element([&](const Json& feature) { read_feature(feature); });
        const Json nodes = json["nodes"];
        if (nodes.size() == 0) throw nodes.error("is empty");
        depths_.resize(nodes.size());
        nodes.for_each_element([&](const Json& node) { read_node(node); });
        return std::move(model_);
    }

private:
    void read_feature(const Json& json) {
        const auto count = [&](const char* key) {
            const std::optional<Json> found = json.find(key);
            return found ? found->count() : 0;
        };
        const FeatureType* type = FeatureType::named(json["type"].string());
        if (type == nullptr)
            throw json["type"].error(concat("is the unknown ", pg::excerpt(json["type"].string())));
        model_.features.push_back({features_.add(json["name"]), type, count("nulls"),
                                   type->has_nan() ? count("nans") : 0});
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
    static std::string read_threshold(const Json& json, const FeatureType& type) {
        const std::string given = json.string_or_number();
        Datum value = 0;
        try {
            value = type.parse(type.kind == Kind::integer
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
        const FeatureType& type = *model_.features[test.feature].type;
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

    void read_node(const Json& json) {
        if (!model_.nodes.empty() && depths_[model_.nodes.size()] == 0)
            throw json.error("has no parent");
        Model::Node node;
        if (json.find("feature")) {
            node.test = read_test(json);
        } else {
            node.label = classes_.number(json["class"]);
            json["counts"].for_each_member([&](const Json& name, const Json& count) {
                node.histogram.counts.push_back({classes_.number(name), count.count()});
                if (node.histogram.counts.back().rows > INT64_MAX - rows_)
                    throw count.error("is too large");
                rows_ += node.histogram.counts.back().rows;
            });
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

std::optional<double> Model::Node::accuracy() const {
    if (histogram.rows() == 0) return std::nullopt;
    const auto own = std::ranges::find(histogram.counts, label, &ClassCount::label);
    return own == histogram.counts.end()
               ? 0
               : static_cast<double>(own->rows) / static_cast<double>(histogram.rows());
}

void write_model(const Model& model, JsonText& out) {
    out.key("format").count(kFormat).key("target").string(model.target).key("classes").open('[');
    for (const std::string& name : model.classes) out.string(name);
    out.close(']').key("features").open('[');
    for (const Model::Feature& feature : model.features) {
        out.open('{').key("name").string(feature.name).key("type").string(feature.type->name);
        if (feature.nulls > 0) out.key("nulls").count(feature.nulls);
        if (feature.nans > 0) out.key("nans").count(feature.nans);
        out.close('}');
    }
    out.close(']').key("nodes").open('[');
    for (const Model::Node& node : model.nodes) {
        pg::check_interrupts();
        out.open('{');
        if (node.test) {
            write_test(model, *node.test, out);
        } else {
            out.key("class").string(model.classes[node.label]).key("counts").open('{');
            for (const auto [label, rows] : node.histogram.counts)
                out.key(model.classes[label]).count(rows);
            out.close('}');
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
