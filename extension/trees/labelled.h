// A relation's rows with a target in one of its columns, for fitting a tree or scoring one.
#pragma once

#include "extension/source/categories.h"
#include "extension/source/source.h"
#include "extension/trees/types.h"

namespace quarry::trees {

struct Target {
    pg::Column column;
    std::optional<pg::Column> weight = std::nullopt;
    bool regression = false;

    // Throws unless the weight, and a regression's target, are numbers.
    void check(Relation relation) const;

    // Those that a LabelledEncoder reads.
    std::vector<AttrNumber> numbers(std::span<const pg::Column> features) const;
};

// Rows that were of no use.
struct Skipped {
    std::uint64_t unlabelled = 0;
    std::uint64_t weightless = 0;

    void report(const Target& target) const;
};

Error too_many_classes(Relation relation, const pg::Column& target, std::string detail);

// A row is its target, its weight if there is one, and then its features.
class LabelledEncoder : public source::Encoder {
public:
    LabelledEncoder(Relation relation, Target target);
    explicit LabelledEncoder(client::Worker& worker);

    void add(const source::Row& row) override;
    void share(protocol::Writer& out) const override;

    const Target& target() const { return target_; }
    const Skipped& skipped() const { return skipped_; }
    source::Categories::Sorted classes() const;

protected:
    struct Label {
        Word code = 0;     // of its class
        double value = 0;  // in a regression
        double weight = 1;
    };

    virtual void add_row(std::span<const pg::Value> features, const Label& label) = 0;

    Relation relation() const { return relation_.get(); }
    double target_number(Datum value) const { return type_->number(type_->plain(value)); }

    // The second returns the leader's code for each of the worker's.
    void save_classes(protocol::Writer& out) const { classes_.save(out.put(skipped_)); }
    std::vector<Word> combine_classes(protocol::Message& saved);

private:
    std::size_t most_classes() const;
    Error overflow() const;
    Error out_of_range(const pg::Column& column, double value, const char* hint) const;

    pg::OpenRelation relation_;
    Target target_;
    const ColumnType* type_ = ColumnType::of(target_.column.type);
    const ColumnType* weight_type_ =
        target_.weight ? ColumnType::of(target_.weight->type) : nullptr;
    source::Categories classes_{target_.column.type, {most_classes(), maintenance_work_mem* kKiB}};
    Skipped skipped_;
};

}  // namespace quarry::trees
