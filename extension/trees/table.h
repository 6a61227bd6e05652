// The rows that a tree is fitted to.
#pragma once

#include "extension/trees/key_encoder.h"
#include "extension/trees/model.h"
#include "extension/trees/scores.h"
#include "kernels/trees/sample.h"

namespace quarry::trees {

// What the engine must be told of the rows that were sent, and what turns its tree into a model.
struct Survey {
    Problem problem;
    std::vector<Recoding> recodings;                   // the leader's, and then each worker's
    Model model;                                       // without nodes
    std::vector<std::vector<std::string>> categories;  // by feature, and by key less one
    std::vector<std::uint32_t> regressors;             // the feature of each
    Skipped skipped;
    source::LeftOut left_out;
};

// What the user has said of the rows. The rest is inferred.
struct TableRequest {
    Oid relation = InvalidOid;
    std::string target = {};
    source::ColumnNames features = std::nullopt;
    std::optional<std::string> weight = std::nullopt;
    std::optional<bool> regression = std::nullopt;
    bool linear = false;
    double holdout = 0;
    std::uint64_t seed = 0;
};

class TrainingTable {
public:
    explicit TrainingTable(const TableRequest& request);

    // Throws FormatChanged if it must be called again.
    Survey send(client::IterativeJob& job, client::Activity& activity);

    // Once, however often the rows were sent.
    void report(const Survey& survey) const;

    // On the rows that were kept out, if any were to be.
    std::optional<Scores> score_holdout(const Model& model) const;

private:
    std::vector<AttrNumber> holdout_keys() const;
    Survey survey(const KeyEncoder& encoder) const;
    void survey_target(const KeyEncoder& encoder, Survey& survey) const;
    Error no_usable_feature(std::string detail) const;

    TableRequest request_;
    source::Source source_;
    Target target_;
    RowFormat format_;
    std::vector<AttrNumber> selected_;
    std::size_t keys_ = 0;  // the last of those, which only choose the holdout
    std::unique_ptr<Holdout> holdout_;
};

}  // namespace quarry::trees
