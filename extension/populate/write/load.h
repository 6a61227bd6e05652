// One table's load, from its generators to its checked keys.
#pragma once

#include "extension/populate/write/late_indexes.h"
#include "extension/populate/write/loaders.h"

namespace quarry::populate {

// The indexes of tables that have been loaded, which wait to be built side by side.
class WaitingIndexes {
public:
    // Whether a default or a constraint of the job calls a user's function, which may look rows up
    // in any table.
    static bool may_be_needed_by(const Job& job);

    void add(const Job& job, const Leaves& leaves);
    void build();

private:
    struct Owner {
        const Job* job;
        std::string schema;
    };
    std::vector<Owner> owners_;
    Leaves leaves_;
};

class Load {
public:
    // Writes the rows. `checked` is from Target::require_insert(). Indexes that are built after the
    // rows are left to `waiting`, if it is given.
    Load(const Job& job, ParseState* checked, Locking locking, WaitingIndexes* waiting = nullptr);

    std::uint64_t written() const { return written_; }
    // Whether no trigger or function wrote anything while the rows went in.
    bool undisturbed() const { return undisturbed_; }

    // If it refers to rows that are written later, it must be finished after those, and after any
    // load that began after it.
    void finish();

private:
    void write(ParseState* checked, Locking locking, WaitingIndexes* others);
    template <typename Work>
    void advising(const Work& work) const;

    const Job& job_;
    pg::Scratch memory_;
    ForeignChecks checks_;
    std::optional<Statement> statement_;
    std::uint64_t written_ = 0;
    bool undisturbed_ = false;
};

// All of a load that stands alone. Returns how many rows it wrote.
std::uint64_t load(const Job& job);

// Tells the client that a table gets fewer rows than it would by default.
void report_fewer(const Target& target, std::int64_t rows, std::int64_t asked,
                  const std::string& constraint);

}  // namespace quarry::populate
