#include "extension/cognitive/call_site.h"

#include <set>

#include "extension/pg/memory.h"

extern "C" {
#include <access/xact.h>
#include <storage/sinval.h>
#include <utils/snapmgr.h>
}

namespace quarry::cognitive {

bool is_first_notice(const std::string& subject) {
    static TimestampTz statement = 0;
    static std::set<std::string> given;
    const TimestampTz now = GetCurrentStatementStartTimestamp();
    if (std::exchange(statement, now) != now) given.clear();
    return given.insert(subject).second;
}

CallSite::Circumstances CallSite::Circumstances::now(Oid model) {
    const SnapshotData& snapshot = *GetActiveSnapshot();
    return {model,
            GetUserId(),
            GetCurrentStatementStartTimestamp(),
            GetCurrentSubTransactionId(),
            GetCurrentCommandId(false),
            snapshot.curcid,
            snapshot.xmax,
            std::uint64_t{snapshot.xcnt} << 32 | static_cast<std::uint32_t>(snapshot.subxcnt),
            SharedInvalidMessageCounter};
}

CallSite& CallSite::of(pg::Call& call) {
    auto& site = pg::kept_between_calls<CallSite>(call);
    if (!ActiveSnapshotSet()) throw std::logic_error("a model was read without a snapshot");
    const Circumstances now = Circumstances::now(DatumGetObjectId(call[0]));
    if (site.kept_ && site.circumstances_ == now && site.lexicon().model().is_plain()) return site;
    site.kept_.reset();
    site.circumstances_ = now;
    site.kept_ = std::make_unique<Kept>(now.model);
    return site;
}

RowReader& CallSite::read_row(const pg::Call& call, const char* function,
                              std::vector<pg::Value>& values) {
    source::RowArgument& row =
        row_ ? *row_ : row_.emplace(call, concat("quarry.", function, "(model, t)"));
    std::unique_ptr<RowReader>& reader = kept_->rows;
    if (!reader) row.forget();
    if (row.read(call[1])) {
        reader = nullptr;
        const pg::InContext kept(row.memory());  // where output functions keep their caches
        reader = std::make_unique<RowReader>(lexicon().model(), row.fields());
    }
    values.clear();
    for (const RowReader::Part& part : reader->parts()) values.push_back(row[part.field]);
    return *reader;
}

const CallSite::Occurrences& CallSite::occurrences(const std::string& column) {
    if (const auto found = kept_->columns.find(column); found != kept_->columns.end())
        return found->second;
    Occurrences all;
    lexicon().model().scan(column, [&](const Model::Listed& listed) {
        if (all.tokens.add(listed.token) == all.postings.size())
            all.postings.add(listed.postings.rows);
    });
    return kept_->columns.emplace(column, std::move(all)).first->second;
}

}  // namespace quarry::cognitive
