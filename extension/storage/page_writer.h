// Writes the pages of an index that nobody else can see yet straight to its file, past shared
// buffers, and logs each once. The processes of a parallel build each have one.
#pragma once

#include <array>
#include <span>

#include "extension/storage/format.h"

extern "C" {
#include <access/xlogdefs.h>
}

namespace quarry::index {

class PageWriter {
public:
    PageWriter(Relation index, ForkNumber fork);

    // Adds blocks to the file, all of which the caller then writes. Returns the first.
    BlockNumber reserve(BlockNumber count);

    BlockNumber blocks() const;

    void write(BlockNumber block, PageKind kind, std::span<const std::byte> content);

    void finish();

private:
    // As many as one WAL record holds.
    static constexpr std::size_t kBatchPages = 32;

    void flush();

    Relation index_;
    ForkNumber fork_;
    bool logged_;
    XLogRecPtr checkpoint_;
    std::array<Page, kBatchPages> pages_{};
    std::array<BlockNumber, kBatchPages> numbers_{};  // consecutive, and in one file
    std::size_t waiting_ = 0;
};

}  // namespace quarry::index
