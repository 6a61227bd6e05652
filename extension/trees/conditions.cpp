#include "extension/trees/conditions.h"

#include <map>

#include "extension/pg/excerpt.h"
#include "extension/pg/memory.h"
#include "extension/pg/query.h"

extern "C" {
#include <catalog/pg_type.h>
}

namespace quarry::trees {
namespace {

using Strings = std::vector<std::string>;

std::string joined(const Strings& parts, const char* separator) {
    std::string text;
    for (const std::string& part : parts) text += (&part == parts.data() ? "" : separator) + part;
    return text;
}

// What some tests let through of one feature.
class Filter {
public:
    explicit Filter(const Model::Feature& feature) : feature_(feature) {}

    void add(const Model::Test& test, bool left) {
        missing_ &= test.missing_left == left;
        if (feature_.type->ordered()) {
            std::optional<std::string>& bound = left ? at_most_ : above_;
            if (test.threshold && (!bound || in_order(*test.threshold, *bound) == left))
                bound = test.threshold;
            present_ &=
                (test.threshold || left) && !(above_ && at_most_ && in_order(*at_most_, *above_));
            return;
        }
        const bool listed = test.missing_left != left;
        Strings values;
        const auto out = std::back_inserter(values);
        if (listed && only_) std::ranges::set_intersection(values_, test.values, out);
        if (listed && !only_) std::ranges::set_difference(test.values, values_, out);
        if (!listed && only_) std::ranges::set_difference(values_, test.values, out);
        if (!listed && !only_) std::ranges::set_union(values_, test.values, out);
        values_ = std::move(values);
        only_ |= listed;
        present_ = !only_ || !values_.empty();
    }

    // `alone` leaves out the brackets that an AND beside it would need.
    std::string text(Reader reader, bool alone) const {
        const std::string name = operand(feature_, reader);
        const bool server = reader == Reader::server;
        const bool nans = server ? feature_.type->has_nan() : feature_.nans > 0;
        const std::string nan = server ? constant("NaN", reader) : "'NaN'";
        Strings ways;
        if (present_) {
            Strings all =
                feature_.type->ordered() ? bounds(name, reader) : Strings{subset(name, reader)};
            if (all.empty()) all.push_back(name + " IS NOT NULL");
            // NaN is greater than any number.
            if (nans && !missing_ && !at_most_) all.push_back(name + " <> " + nan);
            ways.push_back(joined(all, " AND "));
        }
        if (missing_ && (server || feature_.nulls > 0 || (!present_ && !nans)))
            ways.push_back(name + " IS NULL");
        if (missing_ && nans && (!present_ || at_most_)) ways.push_back(name + " = " + nan);
        if (ways.empty()) return "false";
        return alone || ways.size() == 1 ? joined(ways, " OR ") : "(" + joined(ways, " OR ") + ")";
    }

private:
    bool in_order(const std::string& a, const std::string& b) const {
        const ColumnType& type = *feature_.type;
        return type.at_most(type.parse(a), type, type.parse(b));
    }

    // A bare 0.1 is not the real 0.1, but a literal takes the type of its column.
    std::string constant(const std::string& text, Reader reader) const {
        const ColumnType& type = *feature_.type;
        const bool bare = type.is_number() && !text.ends_with("Infinity") && text != "NaN";
        if (reader == Reader::server) {
            return bare && !type.is_float()
                       ? text
                       : pg::literal(text) + "::" + (type.oid == MONEYOID ? "numeric" : type.name);
        }
        return bare && (reader == Reader::person || type.oid != FLOAT4OID) ? text
                                                                           : pg::literal(text);
    }

    Strings bounds(const std::string& name, Reader reader) const {
        Strings all;
        if (above_) all.push_back(name + " > " + constant(*above_, reader));
        if (at_most_) all.push_back(name + " <= " + constant(*at_most_, reader));
        return all;
    }

    std::string subset(const std::string& name, Reader reader) const {
        constexpr std::size_t kMaxShown = 8;
        const bool boolean = feature_.type->oid == BOOLOID;
        if (boolean && values_.size() == 1)
            return (values_[0] == "true") == only_ ? name : "NOT " + name;
        if (boolean && only_) return name + " IS NOT NULL";
        Strings shown;
        for (const std::string& value : values_) {
            pg::check_interrupts();
            if (reader == Reader::person && shown.size() == kMaxShown) {
                shown.push_back(concat("and ", values_.size() - kMaxShown, " more"));
                break;
            }
            shown.push_back(pg::literal(reader == Reader::person ? pg::clipped(value) : value));
        }
        const std::string column =
            reader == Reader::server && !boolean ? name + R"(::text COLLATE "C")" : name;
        if (shown.size() == 1) return column + (only_ ? " = " : " <> ") + shown[0];
        return column + (only_ ? " IN (" : " NOT IN (") + joined(shown, ", ") + ")";
    }

    const Model::Feature& feature_;
    bool missing_ = true;
    bool present_ = true;
    std::optional<std::string> above_;
    std::optional<std::string> at_most_;
    Strings values_;
    bool only_ = false;  // whether `values_` are those let through, or those kept out
};

}  // namespace

void append(std::string& text, std::string_view more) {
    pg::check_interrupts();
    if (!AllocSizeIsValid(text.size() + more.size() + VARHDRSZ)) {
        throw Error(sqlstate::program_limit_exceeded, {"the text of the tree is too long"});
    }
    text += more;
}

// Money compares with no other number, and its literals depend on the locale.
std::string operand(const Model::Feature& feature, Reader reader) {
    const bool cast = feature.type->oid == MONEYOID && reader != Reader::person;
    return pg::identifier(feature.name) + (cast ? "::numeric" : "");
}

std::string question(const Model& model, const Model::Test& test, Reader reader) {
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    Filter filter(model.features[test.feature]);
    filter.add(test, true);
    return filter.text(reader, true);
}

std::string rule_for(const Model& model, std::span<const Step> path) {
    std::map<std::uint32_t, std::size_t> places;
    std::vector<Filter> filters;
    for (const auto [test, left] : path) {
        const auto [place, is_new] = places.try_emplace(test->feature, filters.size());
        if (is_new) filters.emplace_back(model.features[test->feature]);
        filters[place->second].add(*test, left);
    }
    std::string rule;
    for (const Filter& filter : filters) {
        append(rule,
               (rule.empty() ? "" : " AND ") + filter.text(Reader::query, filters.size() == 1));
    }
    return rule.empty() ? "true" : rule;
}

}  // namespace quarry::trees
