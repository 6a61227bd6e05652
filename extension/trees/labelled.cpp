#include "extension/trees/labelled.h"

namespace quarry::trees {

Error too_many_classes(Relation relation, const pg::Column& target, std::string detail) {
    return {
        sqlstate::invalid_parameter_value,
        {concat("column ", pg::quoted(target.name), " of ", pg::name_of(relation),
                " has too many different values to be a target"),
         std::move(detail),
         "A tree predicts classes. Group the values in a view, for instance with width_bucket."}};
}

void report_skipped(const pg::Column& target, const Classes& classes) {
    if (classes.skipped == 0) return;
    pg::notice(concat("skipped ", counted(classes.skipped, "row"), " where ",
                      pg::quoted(target.name), " is NULL"));
}

LabelledEncoder::LabelledEncoder(Relation relation, pg::Column target)
    : relation_(RelationGetRelid(relation)), target_(std::move(target)) {}

LabelledEncoder::LabelledEncoder(client::Worker& worker)
    : relation_(worker.arguments().get<Oid>()),
      target_(pg::column_at(relation_.get(), worker.arguments().get<AttrNumber>())) {}

void LabelledEncoder::share(protocol::Writer& out) const {
    out.put(RelationGetRelid(relation())).put(target_.number);
}

Error LabelledEncoder::overflow() const {
    return too_many_classes(
        relation(), target_,
        classes_.size() == kMaxClasses
            ? concat("The limit is ", kMaxClasses, ".")
            : concat("The first ", classes_.size(), " fill maintenance_work_mem."));
}

std::vector<Word> LabelledEncoder::combine_classes(protocol::Message& saved) {
    skipped_ += saved.get<std::uint64_t>();
    std::vector<Word> codes = classes_.combine(saved);
    if (classes_.overflowed()) throw overflow();
    return codes;
}

Classes LabelledEncoder::classes() const {
    const Oid collation = TupleDescAttr(relation_->rd_att, target_.number - 1)->attcollation;
    return {classes_.by_type(collation), skipped_};
}

void select_labelled(source::Source& source, const pg::Column& target,
                     std::span<const pg::Column> features) {
    std::vector numbers{target.number};
    for (const pg::Column& column : features) numbers.push_back(column.number);
    source.select(std::move(numbers));
}

}  // namespace quarry::trees
