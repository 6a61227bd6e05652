// What one place in a query keeps of a model from call to call.
#pragma once

#include "extension/cognitive/row_reader.h"
#include "extension/source/row_argument.h"
#include "kernels/cognitive/recommender.h"

namespace quarry::cognitive {

// Whether the client's current statement has yet to get this notice, from any place in it.
bool is_first_notice(const std::string& subject);

class CallSite {
public:
    // For a call whose first argument is the model. It forgets whatever may have changed.
    static CallSite& of(pg::Call& call);

    Lexicon& lexicon() { return kept_->lexicon; }

    // For a call whose second argument is a row. Sets `values` to those of the reader's parts.
    RowReader& read_row(const pg::Call& call, const char* function, std::vector<pg::Value>& values);

    struct Occurrences {
        Dictionary tokens;
        ColumnPostings postings;  // of each
    };
    const Occurrences& occurrences(const std::string& column);

private:
    // All that decides what a call may see. PL/pgSQL keeps a function's state from one statement to
    // the next, so the end of a query cannot be relied on. Of two snapshots with one xmax, the
    // later has fewer transactions in progress or is the same.
    struct Circumstances {
        Oid model = InvalidOid;
        Oid role = InvalidOid;
        TimestampTz statement = 0;
        SubTransactionId subtransaction = 0;
        CommandId command = 0;
        CommandId visible_command = 0;
        TransactionId xmax = 0;
        std::uint64_t in_progress = 0;
        std::uint64_t invalidations = 0;

        static Circumstances now(Oid model);

        friend bool operator==(const Circumstances&, const Circumstances&) = default;
    };

    struct Kept {
        explicit Kept(Oid model) : lexicon(model) {}

        Lexicon lexicon;
        std::unique_ptr<RowReader> rows;
        std::map<std::string, Occurrences> columns;
    };

    Circumstances circumstances_;
    std::unique_ptr<Kept> kept_;
    std::optional<source::RowArgument> row_;
};

}  // namespace quarry::cognitive
