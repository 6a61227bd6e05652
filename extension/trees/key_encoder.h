// Writes the rows that a tree is fitted to as keys, each with its class last.
#pragma once

#include "extension/job/iterative_job.h"
#include "extension/trees/labelled.h"

namespace quarry::trees {

struct FeatureColumns {
    std::vector<pg::Column> columns;
    std::vector<std::uint32_t> words;  // of each one's keys
    bool named = false;                // by the user
};

// A value needed more words than its column's keys had. They now have them: send the rows again.
class KeysWidened : public Error {
public:
    KeysWidened() : Error(sqlstate::internal_error, {"a key was too short"}) {}
};

class KeyEncoder final : public LabelledEncoder {
public:
    struct Reading {
        const FeatureType* type;
        std::uint32_t first;
        std::uint32_t words;
        std::unique_ptr<Categories> categories = nullptr;
        std::uint64_t nulls = 0;
        std::uint64_t nans = 0;
    };

    // The leader's code for each of those in a worker's tiles.
    struct Codes {
        std::vector<Word> classes;
        std::vector<std::vector<Word>> categories;  // by column
    };

    KeyEncoder(Relation relation, const pg::Column& target, FeatureColumns& features,
               client::IterativeJob& job);
    // This one fills in `features`.
    KeyEncoder(client::Worker& worker, FeatureColumns& features, client::IterativeJob& job);

    void finish() override;

    const char* worker_name() const override { return "tree_fit"; }
    client::EngineJob* job() override { return &job_; }
    void share(protocol::Writer& out) const override;
    void combine(std::size_t worker, protocol::Message& report) override;

    std::span<const Reading> readings() const { return readings_; }
    std::uint32_t row_words() const { return readings_.back().first + readings_.back().words; }
    std::span<const Codes> workers() const { return workers_; }  // from 1 on

private:
    std::vector<Reading> begin_reading() const;
    client::TileWriter open_writer();
    void add_row(std::span<const pg::Value> values, Word code) override;
    bool write(std::size_t feature, pg::Value value, Word* key);
    void check_categories(std::size_t feature) const;

    client::Worker* worker_ = nullptr;
    FeatureColumns& features_;
    client::IterativeJob& job_;
    std::vector<Reading> readings_ = begin_reading();
    client::TileWriter tiles_ = open_writer();
    std::uint32_t read_on_ = 0;  // rows since a key was too short
    std::vector<Codes> workers_;
};

}  // namespace quarry::trees
