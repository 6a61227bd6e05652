// The tables that a plan fills, and what is known of each.
#pragma once

#include <deque>
#include <set>

#include "extension/populate/job.h"

namespace quarry::schema {

using populate::ForeignKey;
using populate::Target;

// A table that gets rows.
struct Step {
    Step(Oid oid, Target::Access access) : target(oid, access), rules(target), job{target, rules} {}

    Target target;
    populate::Rules rules;
    populate::Job job;
    bool placed = false;
    bool written = false;
    bool precomputed = false;  // its keys are needed before its rows are written
    bool aggregated = false;   // by its parent
    bool optional = false;     // triggers may leave it with fewer rows, or none
    bool emptied = false;      // they may have
    bool sized = false;        // its count of rows is settled
    std::optional<bool> remakeable = std::nullopt;
};

struct Steps {
    // That fills a table or a partition; null if none does.
    Step* of(Oid table) const;

    std::deque<Step> all;
    std::map<Oid, Step*> by_oid;
    std::vector<Step*> order;  // of their loads
    bool has_triggers = false;
    std::set<std::string> filled_at_commit;
};

// Whether each row that is counted in the parent has a key to refer to.
bool counts_keys(const ForeignKey& key);

}  // namespace quarry::schema
