// Writes the rows that a tree is fitted to as keys: the features', a regression's target, the
// weight if there is one, and the class.
#pragma once

#include "extension/job/iterative_job.h"
#include "extension/source/column_profile.h"
#include "extension/source/exact_sum.h"
#include "extension/trees/holdout.h"
#include "extension/trees/labelled.h"

namespace quarry::trees {

// How rows are written. The rows themselves may show that it must change.
struct RowFormat {
    source::ChosenColumns features;
    std::vector<std::uint32_t> words = {};  // of each one's keys
    bool linear = false;                    // whether the leaves will be
    bool may_regress = false;               // the target is a number, and the task was not given
    bool must_regress = false;              // and now it has proved to be no class
};

// The format did not suit the rows, and has been changed: send them again.
class FormatChanged : public Error {
public:
    FormatChanged() : Error(sqlstate::internal_error, {"the rows needed another format"}) {}
};

class KeyEncoder final : public LabelledEncoder {
public:
    static constexpr std::uint32_t kNumberWords = 2;  // of a target or a weight

    // Of a number that a linear leaf could use, in the rows where it is finite.
    struct Regressor {
        source::NumberSummary own;
        source::ExactSum targets;
        source::ExactSum products;
    };

    struct Reading {
        std::uint32_t first;
        std::uint32_t words;
        std::unique_ptr<Regressor> regressor = nullptr;
    };

    // The leader's code for each of those in a worker's tiles.
    struct Codes {
        std::vector<Word> classes;
        std::vector<std::vector<Word>> categories;  // by column
    };

    // With a holdout there are no workers.
    KeyEncoder(Relation relation, const Target& target, RowFormat& format,
               client::IterativeJob& job, Holdout* holdout);
    // This one fills in `format`.
    KeyEncoder(client::Worker& worker, RowFormat& format, client::IterativeJob& job);

    void add(const source::Row& row) override;
    void finish() override;

    const char* worker_name() const override { return holdout_ == nullptr ? "tree_fit" : nullptr; }
    client::EngineJob* job() override { return &job_; }
    void share(protocol::Writer& out) const override;
    void combine(std::size_t worker, protocol::Message& report) override;

    std::span<const source::ColumnProfile> profiles() const { return profiles_; }
    std::span<const Reading> readings() const { return readings_; }
    const source::NumberSummary& targets() const { return targets_; }  // of a regression
    const source::NumberSummary& weights() const { return weights_; }
    std::span<const Codes> workers() const { return workers_; }  // from 1 on

    // Where those are in a row, which ends with its class.
    std::uint32_t target_at() const { return readings_.back().first + readings_.back().words; }
    std::uint32_t weight_at() const {
        return target_at() + (target().regression ? kNumberWords : 0);
    }
    std::uint32_t class_at() const { return weight_at() + (target().weight ? kNumberWords : 0); }

private:
    std::vector<Reading> begin_reading() const;
    client::TileWriter open_writer();
    void see_target(double value);
    void add_row(std::span<const pg::Value> values, const Label& label) override;
    bool write(std::size_t feature, pg::Value value, const Label& label, Word* key);

    client::Worker* worker_ = nullptr;
    Holdout* holdout_ = nullptr;
    RowFormat& format_;
    client::IterativeJob& job_;
    std::vector<source::ColumnProfile> profiles_ =
        source::ColumnProfile::of(relation(), format_.features, "features");
    std::vector<Reading> readings_ = begin_reading();
    client::TileWriter tiles_ = open_writer();
    std::uint32_t read_on_ = 0;         // rows since a key was too short
    std::vector<double> seen_targets_;  // while the task is in doubt
    source::NumberSummary targets_;
    source::NumberSummary weights_;
    std::vector<Codes> workers_;
};

}  // namespace quarry::trees
