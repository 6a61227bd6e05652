// Queries of quarry's own that run on several shards at once.
//
// Each is an asynchronous foreign scan whose text we write, and this is the Append above them. So
// postgres_fdw connects, authenticates, cancels and commits as it does for any query. Above all,
// the queries share its remote transactions: they see what the caller has written through the
// foreign tables, hold no lock against it, and are rolled back with it.
#pragma once

#include <span>
#include <vector>

#include "extension/shards/shard.h"

struct AppendState;
struct AsyncRequest;
struct EState;

namespace quarry::shards {

struct Parameter {
    Oid type;
    pg::Value value;  // must last until the call is closed
};

struct Call {
    const Shard* shard;
    std::string query;  // of one column, with a cast on each $n
    std::vector<Parameter> parameters = {};
};

class Calls {
public:
    // What a plan tells postgres_fdw is private to it, and has been checked up to this version.
    static constexpr bool kPossible = PG_VERSION_NUM < 190000;

    // Starts them all, to fetch so many rows at a time. Those of one server take turns. Its state
    // lives in the current memory context.
    explicit Calls(std::span<const Call> calls, int fetch_rows = 64);
    Calls(const Calls&) = delete;
    Calls& operator=(const Calls&) = delete;

    // Waits for a call's next row, as text, which lasts until the one after. Nothing for NULL, and
    // at the end. Meanwhile it raises any call's error, with the name of its shard.
    pg::Value next(std::size_t call);

    // It may wait, so no destructor does it. After an error, the abort cancels what is running.
    void close();

private:
    struct Scan {
        const Shard* shard;
        AsyncRequest* request = nullptr;
        bool taken = false;  // the row that it has
        std::uint64_t sent_bytes = 0;
        std::uint64_t received_bytes = 0;
    };

    template <typename Work>
    void on(const Scan& scan, const Work& work);
    void wait_once(const Scan& wanted);

    EState* state_;
    AppendState* append_ = nullptr;
    std::vector<Scan> scans_;
};

}  // namespace quarry::shards
