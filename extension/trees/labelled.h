// A relation's rows with the classes in one of its columns, for fitting a tree or scoring one.
#pragma once

#include "extension/source/source.h"
#include "extension/trees/categories.h"

namespace quarry::trees {

struct Classes : Categories::Sorted {
    std::uint64_t skipped = 0;  // rows without one
};

Error too_many_classes(Relation relation, const pg::Column& target, std::string detail);
void report_skipped(const pg::Column& target, const Classes& classes);

// A row is its class and then its features. One without a class is skipped.
class LabelledEncoder : public source::Encoder {
public:
    LabelledEncoder(Relation relation, pg::Column target);
    explicit LabelledEncoder(client::Worker& worker);

    void add(const source::Row& row) final {
        const pg::Value target = row.values[0];
        if (!target) {
            ++skipped_;
            return;
        }
        const std::optional<Word> code = classes_.add(*target);
        if (!code) throw overflow();
        add_row(row.values.subspan(1), *code);
    }

    void share(protocol::Writer& out) const override;

    Classes classes() const;

protected:
    virtual void add_row(std::span<const pg::Value> features, Word code) = 0;

    Relation relation() const { return relation_.get(); }
    const pg::Column& target() const { return target_; }

    // The second returns the leader's code for each of the worker's.
    void save_classes(protocol::Writer& out) const { classes_.save(out.put(skipped_)); }
    std::vector<Word> combine_classes(protocol::Message& saved);

private:
    Error overflow() const;

    pg::OpenRelation relation_;
    pg::Column target_;
    Categories classes_{target_.type, {kMaxClasses, maintenance_work_mem* kKiB}};
    std::uint64_t skipped_ = 0;
};

// Names the columns that such an encoder reads.
void select_labelled(source::Source& source, const pg::Column& target,
                     std::span<const pg::Column> features);

}  // namespace quarry::trees
