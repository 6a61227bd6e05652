// Expressions that rise or fall with a row's distance from a query, such as 1 - (v <=> $1), and
// bounds on them. All but farthest() is plain C.
#pragma once

#include "extension/search/ordered_scan.h"

extern "C" {
#include <nodes/pathnodes.h>
}

namespace quarry::planner {

using search::Form;

struct Score {
    Node* whole;
    Node* call;  // the function of two vectors in it
    Node* query;
    Form form;
    bool rises;  // with the distance
};

// A comparison that holds up to some distance.
struct Bound {
    Score score;
    Node* limit;
};

// Finds them for one index.
class Scores {
public:
    Scores(PlannerInfo* root, IndexOptInfo* index);

    std::optional<Score> score_in(Node* expression) const;
    std::optional<Bound> bound_in(Node* clause) const;

private:
    std::optional<Form> form_of(Oid function) const;
    bool is_fixed(Node* expression) const;

    PlannerInfo* root_;
    IndexOptInfo* index_;
    Oid distance_ = InvalidOid;  // the function of the index's operator
};

// What the executor needs of a bound: its score as a function of the call's value.
class Arithmetic {
public:
    explicit Arithmetic(Node* score);

    Node* call() const { return call_; }
    double operator()(double value) const;

    enum class Kind : std::uint8_t { subtract_from, multiply, divide };
    struct Step {
        Kind kind;
        double constant;
    };

private:
    std::vector<Step> steps_;  // the outermost first
    Node* call_;
};

// The greatest distance for which a test holds, that once false stays so. Nothing if it always
// holds.
std::optional<double> farthest(const std::function<bool(double distance)>& holds);

}  // namespace quarry::planner
