// A row is a word with a bit for each NULL, a word for each column, and then the values that are
// passed by reference, each padded to whole words. The word of such a column is that many bytes.
#include "extension/pg/row_store.h"

extern "C" {
#include <utils/datum.h>
}

namespace quarry::pg {
namespace {

const RowStore::Request* innermost_request = nullptr;

// A file belongs to the owner that is current when it is made, and rows may come from under
// another.
class UnderOwner {
public:
    explicit UnderOwner(ResourceOwner owner) : outer_(std::exchange(CurrentResourceOwner, owner)) {}
    UnderOwner(const UnderOwner&) = delete;
    UnderOwner& operator=(const UnderOwner&) = delete;
    ~UnderOwner() { CurrentResourceOwner = outer_; }

private:
    ResourceOwner outer_;
};

// With a varlena's header.
std::string_view whole_bytes(Datum value, Storage storage) {
    if (storage.length != -1)
        return {DatumGetCString(value), call(datumGetSize, value, false, storage.length)};
    auto* own = reinterpret_cast<varlena*>(DatumGetPointer(value));
    if (VARATT_IS_EXTERNAL(own)) own = call(pg_detoast_datum, own);
    return {reinterpret_cast<const char*>(own), VARSIZE_ANY(own)};
}

}  // namespace

RowStore::Request::Request(const ExprContext* context, std::optional<RowStore>& wanted)
    : context_(context), wanted_(wanted), outer_(std::exchange(innermost_request, this)) {}

RowStore::Request::~Request() { innermost_request = outer_; }

RowStore* RowStore::Request::answer(const ExprContext* context, TupleDesc columns) {
    const Request* request = innermost_request;
    if (request == nullptr || request->context_ != context) return nullptr;
    return &request->wanted_.emplace(columns);
}

RowStore::RowStore(TupleDesc columns) {
    for (int i = 0; i < columns->natts; ++i) {
        const FormData_pg_attribute* column = TupleDescAttr(columns, i);
        columns_.push_back({column->attlen, column->attbyval});
    }
    clear();
}

void RowStore::add(std::span<const Value> values) {
    std::size_t bytes = (1 + values.size()) * sizeof(Datum);
    referenced_.clear();
    for (std::size_t i = 0; i < values.size(); ++i) {
        if (const Value& value = values[i]; value && !columns_[i].by_value)
            bytes += MAXALIGN(referenced_.emplace_back(whole_bytes(*value, columns_[i])).size());
    }
    const UnderOwner under(owner_);
    auto* words = reinterpret_cast<Datum*>(stream_->extend(bytes));
    auto* tail = reinterpret_cast<char*>(words + 1 + values.size());
    auto referenced = referenced_.begin();
    for (std::size_t i = 0; i < values.size(); ++i) {
        words[1 + i] = values[i].value_or(0);
        if (!values[i]) {
            words[0] |= Datum{1} << i;
        } else if (!columns_[i].by_value) {
            copy_to(*referenced, tail);
            tail += words[1 + i] = MAXALIGN(referenced++->size());
        }
    }
}

void RowStore::clear() {
    reader_.reset();
    stream_ = std::make_unique<Spill::Stream>(std::make_shared<Spill>(work_mem * kKiB));
    next_chunk_ = 0;
}

void RowStore::defer(std::size_t parts, std::function<void(std::size_t)> add_part) {
    parts_ = parts;
    add_part_ = std::move(add_part);
}

bool RowStore::next(Datum* values, bool* nulls) {
    while (rest_.empty()) {
        if (!reader_) reader_.emplace(*stream_);
        if (next_chunk_ < reader_->chunks()) {
            rest_ = reader_->chunk(next_chunk_++);
            continue;
        }
        if (next_part_ == parts_) return false;
        clear();
        add_part_(next_part_++);
    }
    const std::span<const Datum> words = take_array<Datum>(rest_, 1 + columns_.size());
    for (std::size_t i = 0; i < columns_.size(); ++i) {
        nulls[i] = (words[0] >> i & 1) != 0;
        values[i] = columns_[i].by_value
                        ? words[1 + i]
                        : PointerGetDatum(take_array<char>(rest_, words[1 + i]).data());
    }
    return true;
}

void RowStore::rewind() {
    if (parts_ > 0) clear();
    next_part_ = next_chunk_ = 0;
    rest_ = {};
}

}  // namespace quarry::pg
