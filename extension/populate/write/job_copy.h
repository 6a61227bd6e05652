// Gives a parallel worker its leader's job, with the jobs whose rows that remakes and the parents'
// keys that it has read. The worker asks no table anything.
#pragma once

#include <deque>

#include "extension/populate/rows.h"

namespace quarry::populate {

// The job's own table first, and then those whose rows or types it may need.
std::vector<const Target*> family_of(const Job& job);

// Whether its keys can be assigned without asking how many rows a parent has.
bool can_be_copied(const Target& target);

// While the job's Rows live.
void save_job(const Job& job, protocol::Writer& out);

class JobCopy {
public:
    explicit JobCopy(protocol::Message& in);

    const Job& job() const { return members_.front().job; }

private:
    struct Member {
        explicit Member(Oid oid)
            : target(oid, Target::Access::read), rules(target), job{target, rules} {}

        Target target;
        Rules rules;
        Job job;
        bool unwritten = false;
    };

    std::deque<Member> members_;
};

}  // namespace quarry::populate
