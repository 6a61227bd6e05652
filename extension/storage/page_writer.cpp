#include "extension/storage/page_writer.h"

#include <algorithm>

#include "extension/storage/pages.h"

extern "C" {
#include <access/xlog.h>
#include <access/xloginsert.h>
#include <storage/smgr.h>
}

namespace quarry::index {

PageWriter::PageWriter(Relation index, ForkNumber fork)
    : index_(index),
      fork_(fork),
      logged_(fork == INIT_FORKNUM || RelationNeedsWAL(index)),
      checkpoint_(GetRedoRecPtr()),
      written_(pg::call(RelationGetNumberOfBlocksInFork, index, fork)) {
    // Aligned for direct I/O.
    auto* memory = static_cast<char*>(pg::call(palloc, (kBatchPages + 1) * BLCKSZ));
    memory += BLCKSZ - reinterpret_cast<std::uintptr_t>(memory) % BLCKSZ;
    for (std::size_t i = 0; i < kBatchPages; ++i) pages_[i] = memory + i * BLCKSZ;
}

void PageWriter::write(BlockNumber block, const Content& content) {
    // One record cannot hold a page twice.
    if (waiting_ == kBatchPages || block < blocks_) flush();
    Page page = pages_[waiting_];
    numbers_[waiting_++] = block;
    init_page(page, content.kind);
    put_content(page, 0, content.bytes);
    tail_of(page).next_directory = content.next_directory;
    blocks_ = std::max(blocks_, block + 1);
}

void PageWriter::append(PageKind kind, std::span<const std::byte> bytes, std::size_t page_bytes,
                        BlockNumber end) {
    while (blocks_ < end) {
        const std::size_t count = std::min(bytes.size(), page_bytes);
        write(blocks_, {kind, bytes.first(count)});
        bytes = bytes.subspan(count);
    }
}

void PageWriter::flush() {
    pg::guard([&] {
        CHECK_FOR_INTERRUPTS();
#if PG_VERSION_NUM >= 160000
        auto* file = &index_->rd_locator;
#else
        auto* file = &index_->rd_node;
#endif
        if (logged_) {
            log_newpages(file, fork_, static_cast<int>(waiting_), numbers_.data(), pages_.data(),
                         true);
        }
        for (std::size_t i = 0; i < waiting_; ++i) {
            PageSetChecksumInplace(pages_[i], numbers_[i]);
            if (numbers_[i] < written_) {
                smgrwrite(RelationGetSmgr(index_), fork_, numbers_[i], pages_[i], false);
            } else {
                smgrextend(RelationGetSmgr(index_), fork_, written_++, pages_[i], false);
            }
        }
    });
    waiting_ = 0;
}

// Each write has asked the next checkpoint to sync the file. But a checkpoint that began during the
// build may have come between a page's WAL record and its write, and recovery would then have
// neither.
void PageWriter::finish() {
    flush();
    if (logged_ && GetRedoRecPtr() != checkpoint_) {
        pg::guard([&] { smgrimmedsync(RelationGetSmgr(index_), fork_); });
    }
}

}  // namespace quarry::index
