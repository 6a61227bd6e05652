// What a backend says to the job of this feature, and what it gets back.
#pragma once

#include "engine/protocol/wire.h"
#include "kernels/trees/outcome.h"
#include "kernels/trees/sample.h"

namespace quarry::trees {

// An iterative job over rows of keys, each with its class last. It opens without arguments, and
// is prepared with Options, a Problem and a Recoding for each reader. Result: an Outcome.
inline constexpr const char* kTreeJob = "tree_fit";

inline void put_problem(protocol::Writer& out, const Problem& problem) {
    out.put_array<Feature>(problem.features)
        .put_array<std::uint64_t>(problem.class_rows)
        .put(problem.seed)
        .put(problem.criterion)
        .put_array<Variable>(problem.variables)
        .put(problem.weights);
}

inline Problem get_problem(protocol::Message& message) {
    return {message.get_vector<Feature>(),  message.get_vector<std::uint64_t>(),
            message.get<std::uint64_t>(),   message.get<Criterion>(),
            message.get_vector<Variable>(), message.get<std::optional<Weights>>()};
}

inline void put_recoding(protocol::Writer& out, const Recoding& recoding) {
    out.put(recoding.sent_words).put_array<std::uint32_t>(recoding.sent_planes);
    for (const std::vector<Word>& numbers : recoding.numbers) out.put_array<Word>(numbers);
    out.put_array<Word>(recoding.labels);
}

inline Recoding get_recoding(protocol::Message& message) {
    Recoding recoding{message.get<std::uint32_t>(), message.get_vector<std::uint32_t>(), {}, {}};
    while (recoding.numbers.size() < recoding.sent_planes.size()) {
        recoding.numbers.push_back(message.get_vector<Word>());
    }
    recoding.labels = message.get_vector<Word>();
    return recoding;
}

inline void put_outcome(protocol::Writer& out, const Outcome& outcome) {
    out.put(outcome.effort).put(outcome.complexity).put(outcome.fitness);
    for (const Node& node : outcome.tree) {
        out.put(node.size);
        if (node.test) {
            out.put(node.test->feature)
                .put_array<Word>(node.test->words)
                .put(node.test->missing_left);
        } else {
            out.put_array<ClassCount>(node.summary->counts)
                .put_array<double>(node.summary->moments);
        }
    }
}

// Its tests are only splits, and its leaves' summaries only counts and moments.
inline Outcome get_outcome(protocol::Message& message) {
    Outcome outcome{{}, message.get<Effort>(), message.get<double>(), message.get<double>()};
    while (!message.exhausted()) {
        Node& node = outcome.tree.emplace_back();
        node.size = message.get<std::uint32_t>();
        if (node.size > 1) {
            node.test = std::make_shared<Test>(Test{
                {message.get<std::uint32_t>(), message.get_vector<Word>(), message.get<bool>()}});
        } else {
            node.summary = std::make_shared<Summary>(
                Summary{message.get_vector<ClassCount>(), message.get_vector<double>()});
        }
    }
    return outcome;
}

}  // namespace quarry::trees
