// A function's result for a plan node of quarry's own. It keeps the values as they are, where a
// tuple store would form a tuple of each row, and take it apart again.
#pragma once

#include "extension/pg/payload.h"
#include "extension/pg/spill.h"

extern "C" {
#include <access/tupdesc.h>
}

struct ExprContext;

namespace quarry::pg {

// Past work_mem it spills.
class RowStore {
public:
    // While it lives, a function that is called in `context` makes its store in `wanted`.
    class Request {
    public:
        Request(const ExprContext* context, std::optional<RowStore>& wanted);
        Request(const Request&) = delete;
        Request& operator=(const Request&) = delete;
        ~Request();

        // Null if no node asks for one.
        static RowStore* answer(const ExprContext* context, TupleDesc columns);

    private:
        const ExprContext* context_;
        std::optional<RowStore>& wanted_;
        const Request* outer_;
    };

    explicit RowStore(TupleDesc columns);

    // All rows are added before the first is read.
    void add(std::span<const Value> values);
    void clear();
    // The store then holds one part at a time, and has each added as it is needed.
    void defer(std::size_t parts, std::function<void(std::size_t)> add_part);

    // The values last until the next call.
    bool next(Datum* values, bool* nulls);
    void rewind();

private:
    std::vector<Storage> columns_;
    std::vector<std::string_view> referenced_;  // by the row that is being added
    ResourceOwner owner_ = CurrentResourceOwner;
    std::unique_ptr<Spill::Stream> stream_;
    std::optional<Spill::Stream::Reader> reader_;
    std::size_t parts_ = 0;
    std::function<void(std::size_t)> add_part_;
    std::size_t next_part_ = 0;
    std::size_t next_chunk_ = 0;
    std::string_view rest_;
};

}  // namespace quarry::pg
