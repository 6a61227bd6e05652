#include "extension/pg/spool.h"

extern "C" {
#include <storage/buffile.h>
}

namespace quarry::pg {

Spool::~Spool() {
    if (file_ != nullptr) release([&] { BufFileClose(file_); });
}

void Spool::write(std::span<const std::byte> bytes) {
    call(BufFileWrite, file_, const_cast<std::byte*>(bytes.data()), bytes.size());
}

void Spool::read(std::span<std::byte> bytes) {
    if (call(BufFileRead, file_, bytes.data(), bytes.size()) != bytes.size()) {
        throw Error(sqlstate::system_error, {"a temporary file ended early"});
    }
}

void Spool::add(const Row& row) {
    if (file_ == nullptr) {
        file_ = guard([&] {
            MemoryContext outer = MemoryContextSwitchTo(context_);
            BufFile* file = BufFileCreateTemp(false);
            MemoryContextSwitchTo(outer);
            return file;
        });
    }
    const Header header{row.id, static_cast<std::uint32_t>(row.values.size()),
                        static_cast<std::uint32_t>(row.payload.size())};
    write(std::as_bytes(std::span(&header, 1)));
    write(std::as_bytes(row.values));
    write(std::as_bytes(std::span(row.payload)));
    ++rows_;
}

void Spool::rewind() {
    if (file_ != nullptr && call(BufFileSeek, file_, 0, 0, SEEK_SET) != 0) {
        throw Error(sqlstate::system_error, {"could not rewind a temporary file"});
    }
    unread_ = rows_;
}

std::optional<Row> Spool::next() {
    if (unread_ == 0) return std::nullopt;
    check_interrupts();
    --unread_;
    Header header{};
    read(std::as_writable_bytes(std::span(&header, 1)));
    values_.resize(header.dimensions);
    payload_.resize(header.payload_bytes);
    read(std::as_writable_bytes(std::span(values_)));
    read(std::as_writable_bytes(std::span(payload_)));
    return Row{header.id, 0, values_, payload_};
}

}  // namespace quarry::pg
