// The rows that a tree is fitted to or scored on.
#pragma once

#include "extension/job/iterative_job.h"
#include "extension/pg/relation.h"
#include "extension/trees/distinct.h"
#include "extension/trees/model.h"
#include "kernels/trees/sample.h"

namespace quarry::trees {

// A relation, and the classes in one of its columns.
class Labelled {
public:
    Labelled(Oid relation, const std::string& target);

    Relation relation() const { return relation_.get(); }
    const pg::Column& target() const { return target_; }

    struct Classes : Distinct::Sorted {
        std::uint64_t skipped = 0;  // rows without one
    };
    using Receive = std::function<void(std::span<const pg::Value> features, Word code)>;

    // Checks the caller's privileges, and passes on each row that has a class.
    Classes read(std::span<const pg::Column> features, client::Activity& activity,
                 const Receive& receive) const;

    void report_skipped(const Classes& classes) const;

    Error too_many_classes(std::string detail) const;

private:
    pg::OpenRelation relation_;
    pg::Column target_;
};

// What the engine must be told of the rows that were sent, and what turns its tree into a model.
struct Survey {
    Problem problem;
    Recoding recoding;
    Model model;                                       // without nodes
    std::vector<std::vector<std::string>> categories;  // by feature, and by key less one
    Labelled::Classes classes;
    std::vector<pg::Column> left_out;
};

// A value needed more words than its column's keys had. They now have them: send the rows again.
class KeysWidened : public Error {
public:
    KeysWidened() : Error(sqlstate::internal_error, {"a key was too short"}) {}
};

class TrainingTable {
public:
    // With no names, every usable column but the target and the key.
    TrainingTable(Oid relation, const std::string& target,
                  const std::optional<std::vector<std::string>>& features);

    Survey send(client::IterativeJob& job, client::Activity& activity);

    // Once, however often the rows were sent.
    void report(const Survey& survey) const;

private:
    struct Reading;

    std::vector<Reading> begin_reading() const;
    bool write(Reading& reading, std::size_t feature, pg::Value value, Word* key);
    Survey survey(std::span<const Reading> readings, Labelled::Classes classes) const;
    Error no_usable_feature(std::string detail) const;

    Labelled rows_;
    bool named_;
    std::vector<pg::Column> columns_;
    std::vector<std::uint32_t> words_;  // by column
};

}  // namespace quarry::trees
