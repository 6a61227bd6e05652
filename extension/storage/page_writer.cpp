#include "extension/storage/page_writer.h"

#include <algorithm>

#include "extension/storage/pages.h"

extern "C" {
#include <access/xlog.h>
#include <access/xloginsert.h>
#include <storage/lmgr.h>
#include <storage/smgr.h>
}

namespace quarry::index {

PageWriter::PageWriter(Relation index, ForkNumber fork)
    : index_(index),
      fork_(fork),
      logged_(fork == INIT_FORKNUM || RelationNeedsWAL(index)),
      checkpoint_(GetRedoRecPtr()) {
    // Aligned for direct I/O.
    auto* memory = static_cast<char*>(pg::call(palloc, (kBatchPages + 1) * BLCKSZ));
    memory += BLCKSZ - reinterpret_cast<std::uintptr_t>(memory) % BLCKSZ;
    for (std::size_t i = 0; i < kBatchPages; ++i) pages_[i] = memory + i * BLCKSZ;
}

// Writing the last of them sets the file's length.
BlockNumber PageWriter::reserve(BlockNumber count) {
    flush();
    return pg::guard([&] {
        std::memset(pages_[0], 0, BLCKSZ);
        LockRelationForExtension(index_, ExclusiveLock);
        const BlockNumber first = smgrnblocks(RelationGetSmgr(index_), fork_);
        smgrextend(RelationGetSmgr(index_), fork_, first + count - 1, pages_[0], true);
        UnlockRelationForExtension(index_, ExclusiveLock);
        return first;
    });
}

BlockNumber PageWriter::blocks() const {
    return pg::call(RelationGetNumberOfBlocksInFork, index_, fork_);
}

void PageWriter::write(BlockNumber block, PageKind kind, std::span<const std::byte> content) {
    if (waiting_ == kBatchPages || block != numbers_[0] + waiting_ || block % RELSEG_SIZE == 0)
        flush();
    Page page = pages_[waiting_];
    numbers_[waiting_++] = block;
    init_page(page, kind);
    put_content(page, 0, content);
}

void PageWriter::flush() {
    if (waiting_ == 0) return;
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
        for (std::size_t i = 0; i < waiting_; ++i) PageSetChecksumInplace(pages_[i], numbers_[i]);
#if PG_VERSION_NUM >= 170000
        std::array<const void*, kBatchPages> buffers{};
        std::ranges::copy(pages_, buffers.begin());
        smgrwritev(RelationGetSmgr(index_), fork_, numbers_[0], buffers.data(),
                   static_cast<BlockNumber>(waiting_), false);
#else
        for (std::size_t i = 0; i < waiting_; ++i)
            smgrwrite(RelationGetSmgr(index_), fork_, numbers_[i], pages_[i], i + 1 < waiting_);
#endif
    });
    waiting_ = 0;
}

// Each batch has asked the next checkpoint to sync the file. But a checkpoint that began during the
// build may have come between a page's WAL record and its write, and recovery would then have
// neither.
void PageWriter::finish() {
    flush();
    if (logged_ && GetRedoRecPtr() != checkpoint_) {
        pg::guard([&] { smgrimmedsync(RelationGetSmgr(index_), fork_); });
    }
}

}  // namespace quarry::index
