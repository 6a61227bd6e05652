// Writes the pages of an index that nobody else can see yet straight to its file, past shared
// buffers, and logs each once.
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

    BlockNumber blocks() const { return blocks_; }

    struct Content {
        PageKind kind;
        std::span<const std::byte> bytes = {};
        BlockNumber next_directory = InvalidBlockNumber;
    };

    // `block` has been written before, or is the next.
    void write(BlockNumber block, const Content& content);

    // Spreads bytes over new pages, up to block `end`.
    void append(PageKind kind, std::span<const std::byte> bytes, std::size_t page_bytes,
                BlockNumber end);

    void finish();

private:
    // As many as one WAL record holds.
    static constexpr std::size_t kBatchPages = 32;

    void flush();

    Relation index_;
    ForkNumber fork_;
    bool logged_;
    XLogRecPtr checkpoint_;
    BlockNumber written_;  // a build that starts again finds the pages of its first try
    BlockNumber blocks_ = 0;
    std::array<Page, kBatchPages> pages_{};
    std::array<BlockNumber, kBatchPages> numbers_{};
    std::size_t waiting_ = 0;
};

}  // namespace quarry::index
