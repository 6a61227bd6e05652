// The rows that a tree is fitted to.
#pragma once

#include "extension/trees/key_encoder.h"
#include "extension/trees/model.h"
#include "kernels/trees/sample.h"

namespace quarry::trees {

// What the engine must be told of the rows that were sent, and what turns its tree into a model.
struct Survey {
    Problem problem;
    std::vector<Recoding> recodings;                   // the leader's, and then each worker's
    Model model;                                       // without nodes
    std::vector<std::vector<std::string>> categories;  // by feature, and by key less one
    Classes classes;
    std::vector<pg::Column> left_out;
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
    Survey survey(const KeyEncoder& encoder) const;
    Error no_usable_feature(std::string detail) const;

    source::Source source_;
    pg::Column target_;
    FeatureColumns features_;
};

}  // namespace quarry::trees
