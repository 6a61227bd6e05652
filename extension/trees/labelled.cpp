#include "extension/trees/labelled.h"

#include <cmath>

#include "kernels/trees/problem.h"

extern "C" {
#include <utils/builtins.h>
#include <utils/float.h>
}

namespace quarry::trees {
namespace {

void require_number(Relation relation, const pg::Column& column, const char* hint) {
    const ColumnType* type = ColumnType::of(column.type);
    if (type != nullptr && type->is_number()) return;
    throw Error(
        sqlstate::datatype_mismatch,
        {.message = concat("column ", pg::quoted(column.name), " of ", pg::name_of(relation),
                           " has type ", pg::call(format_type_be, column.type)),
         .hint = hint});
}

Target get_target(protocol::Message& arguments, Relation relation) {
    const auto numbers = arguments.get_array<AttrNumber>();
    Target target{pg::column_at(relation, numbers[0]), std::nullopt, arguments.get<bool>()};
    if (numbers.size() > 1) target.weight = pg::column_at(relation, numbers[1]);
    return target;
}

}  // namespace

void Target::check(Relation relation) const {
    if (weight) require_number(relation, *weight, "A weight is a number.");
    if (!regression) return;
    require_number(
        relation, column,
        "A regression predicts a number. Cast the column in a view, or extract its epoch.");
}

std::vector<AttrNumber> Target::numbers(std::span<const pg::Column> features) const {
    std::vector all{column.number};
    if (weight) all.push_back(weight->number);
    for (const pg::Column& feature : features) all.push_back(feature.number);
    return all;
}

void Skipped::report(const Target& target) const {
    if (unlabelled > 0) {
        pg::notice(concat("skipped ", counted(unlabelled, "row"), " where ",
                          pg::quoted(target.column.name), " is NULL",
                          target.regression ? " or NaN" : ""));
    }
    if (weightless > 0 && target.weight) {
        pg::notice(concat("skipped ", counted(weightless, "row"), " where ",
                          pg::quoted(target.weight->name), " is NULL or 0"));
    }
}

Error too_many_classes(Relation relation, const pg::Column& target, std::string detail) {
    return {
        sqlstate::invalid_parameter_value,
        {concat("column ", pg::quoted(target.name), " of ", pg::name_of(relation),
                " has too many different values to be a target"),
         std::move(detail), "Group its classes in a view. For a regression, cast it to a number."}};
}

LabelledEncoder::LabelledEncoder(Relation relation, Target target)
    : relation_(RelationGetRelid(relation)), target_(std::move(target)) {}

LabelledEncoder::LabelledEncoder(client::Worker& worker)
    : relation_(worker.arguments().get<Oid>()),
      target_(get_target(worker.arguments(), relation_.get())) {}

void LabelledEncoder::share(protocol::Writer& out) const {
    out.put(RelationGetRelid(relation()))
        .put_array<AttrNumber>(target_.numbers({}))
        .put(target_.regression);
}

void LabelledEncoder::add(const source::Row& row) {
    Label label;
    const pg::Value target = row.values[0];
    if (target && target_.regression) label.value = target_number(*target);
    if (!target || std::isnan(label.value)) {
        ++skipped_.unlabelled;
        return;
    }
    if (target_.weight) {
        const pg::Value weight = row.values[1];
        label.weight = weight ? weight_type_->number(weight_type_->plain(*weight)) : 0;
        if (label.weight == 0) {
            ++skipped_.weightless;
            return;
        }
        if (!(label.weight > 0 && label.weight <= kMaxNumber))
            throw out_of_range(*target_.weight, label.weight, "A weight is from 0 to 1e100.");
    }
    if (!target_.regression) {
        const std::optional<Word> code = classes_.add(*target);
        if (!code) throw overflow();
        label.code = *code;
    } else if (std::abs(label.value) > kMaxNumber) {
        throw out_of_range(
            target_.column, label.value,
            "A regression's target is from -1e100 to 1e100. Make others NULL in a view.");
    }
    add_row(row.values.subspan(target_.weight ? 2 : 1), label);
}

Error LabelledEncoder::out_of_range(const pg::Column& column, double value,
                                    const char* hint) const {
    return {sqlstate::numeric_value_out_of_range,
            {.message = concat("column ", pg::quoted(column.name), " of ", pg::name_of(relation()),
                               " has the value ", pg::call(float8out_internal, value)),
             .hint = hint}};
}

std::size_t LabelledEncoder::most_classes() const {
    return target_.weight ? kMaxWeightedClasses : kMaxClasses;
}

Error LabelledEncoder::overflow() const {
    return too_many_classes(
        relation(), target_.column,
        classes_.size() == most_classes()
            ? concat("The limit is ", most_classes(), ".")
            : concat("The first ", classes_.size(), " fill maintenance_work_mem."));
}

std::vector<Word> LabelledEncoder::combine_classes(protocol::Message& saved) {
    const auto theirs = saved.get<Skipped>();
    skipped_ = {skipped_.unlabelled + theirs.unlabelled, skipped_.weightless + theirs.weightless};
    std::vector<Word> codes = classes_.combine(saved);
    if (classes_.overflowed()) throw overflow();
    return codes;
}

source::Categories::Sorted LabelledEncoder::classes() const {
    return classes_.by_type(
        TupleDescAttr(relation_->rd_att, target_.column.number - 1)->attcollation);
}

}  // namespace quarry::trees
