#include "extension/search/candidates.h"

#include "extension/pg/heap.h"
#include "extension/pg/memory.h"
#include "extension/pg/nodes.h"
#include "extension/source/source.h"

extern "C" {
#include <access/genam.h>
#include <catalog/pg_am.h>
#include <executor/executor.h>
#include <nodes/tidbitmap.h>
#include <storage/bufmgr.h>
}

namespace quarry::search {
namespace {

// One page of a bitmap. A lossy one has no offsets.
struct BitmapPage {
    BlockNumber block = InvalidBlockNumber;
    int count = 0;
    std::array<OffsetNumber, MaxHeapTuplesPerPage> offsets;
};

#if PG_VERSION_NUM >= 180000
auto* begin_pages(TIDBitmap* bitmap) { return tbm_begin_private_iterate(bitmap); }
void end_pages(TBMPrivateIterator* pages) { tbm_end_private_iterate(pages); }
bool next_page(TBMPrivateIterator* pages, BitmapPage* page) {
    TBMIterateResult found{};
    if (!tbm_private_iterate(pages, &found)) return false;
    page->block = found.blockno;
    page->count = found.lossy
                      ? -1
                      : tbm_extract_page_tuple(&found, page->offsets.data(), page->offsets.size());
    return true;
}
#else
auto* begin_pages(TIDBitmap* bitmap) { return tbm_begin_iterate(bitmap); }
void end_pages(TBMIterator* pages) { tbm_end_iterate(pages); }
bool next_page(TBMIterator* pages, BitmapPage* page) {
    const TBMIterateResult* found = tbm_iterate(pages);
    if (found == nullptr) return false;
    page->block = found->blockno;
    page->count = found->ntuples;
    std::copy_n(found->offsets, std::max(page->count, 0), page->offsets.begin());
    return true;
}
#endif

// A lossy page may lie past the end, if a block range index named it.
int line_pointers(Relation table, BlockNumber block, BlockNumber blocks) {
    CHECK_FOR_INTERRUPTS();
    if (block >= blocks) return 0;
    const Buffer buffer = ReadBuffer(table, block);
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    const int count = PageGetMaxOffsetNumber(BufferGetPage(buffer));
    UnlockReleaseBuffer(buffer);
    return count;
}

class IdEncoder final : public source::Encoder {
public:
    IdEncoder(IdSet& ids, bool may_share)
        : results_([&ids](std::uint64_t id) { ids.add(id); }), may_share_(may_share) {}
    explicit IdEncoder(client::Worker& worker) : results_(worker) {}

    void add(const source::Row& row) override { results_.add(row.id); }
    void finish() override { results_.flush(); }
    const char* worker_name() const override { return may_share_ ? "filter" : nullptr; }
    void combine(std::size_t /*worker*/, protocol::Message& report) override {
        results_.combine(report);
    }

private:
    source::ResultQueue<std::uint64_t> results_;
    bool may_share_ = false;
};

}  // namespace

QUARRY_WORKER(filter) {
    IdEncoder encoder(worker);
    source::feed(worker, encoder);
}

bool is_btree_scan(const PlanState* bitmap) {
    return bitmap != nullptr && IsA(bitmap, BitmapIndexScanState) &&
           pg::as<BitmapIndexScanState>(bitmap)->biss_RelationDesc->rd_rel->relam == BTREE_AM_OID;
}

// The node evaluates its keys, and a scan of this function's own takes their entries one by one.
std::optional<IdSet> ids_in_btree(Relation table, PlanState* bitmap, std::uint64_t most) {
    const pg::InContext query_memory(bitmap->state->es_query_cxt);
    auto* node = pg::as<BitmapIndexScanState>(bitmap);
    IndexScanDesc scan = pg::guard([&] {
        ExecReScan(bitmap);
        if (bitmap->instrument != nullptr) InstrStartNode(bitmap->instrument);
        IndexScanDesc begun =
            index_beginscan(table, node->biss_RelationDesc, bitmap->state->es_snapshot,
#if PG_VERSION_NUM >= 180000
                            &node->biss_Instrument,
#endif
                            node->biss_NumScanKeys, 0);
        index_rescan(begun, node->biss_ScanKeys, node->biss_NumScanKeys, nullptr, 0);
        return begun;
    });
    IdSet ids;
    std::uint64_t total = 0;
    std::array<std::uint64_t, 256> some{};
    for (std::size_t count = some.size(); count == some.size() && total <= most; total += count) {
        pg::guard([&] {
            CHECK_FOR_INTERRUPTS();
            for (count = 0; count < some.size(); ++count) {
                const ItemPointerData* tid = index_getnext_tid(scan, ForwardScanDirection);
                if (tid == nullptr) return;
                some[count] = pg::id_of(*tid);
            }
        });
        for (const std::uint64_t id : std::span(some).first(count)) ids.add(id);
    }
    pg::guard([&] {
        index_endscan(scan);
        if (bitmap->instrument != nullptr)
            InstrStopNode(bitmap->instrument, static_cast<double>(total));
    });
    if (total > most) return std::nullopt;
    ids.seal();
    return ids;
}

IdSet ids_in_bitmap(Relation table, PlanState* bitmap) {
    const pg::InContext query_memory(bitmap->state->es_query_cxt);
    pg::call(ExecReScan, bitmap);
    auto* found = pg::as<TIDBitmap>(pg::call(MultiExecProcNode, bitmap));
    const BlockNumber blocks = pg::call(RelationGetNumberOfBlocksInFork, table, MAIN_FORKNUM);
    auto* pages = pg::call(begin_pages, found);
    IdSet ids;
    for (BitmapPage page; pg::call(next_page, pages, &page);) {
        const bool lossy = page.count < 0;
        const int count = lossy ? pg::call(line_pointers, table, page.block, blocks) : page.count;
        for (int i = 0; i < count; ++i)
            ids.add(std::uint64_t{page.block} << 16 | (lossy ? i + 1 : page.offsets[i]));
    }
    pg::call(end_pages, pages);
    pg::call(tbm_free, found);
    ids.seal();
    return ids;
}

IdSet ids_in_heap(source::TableScan scan) {
    IdSet ids;
    IdEncoder encoder(ids, !scan.test);
    scan.as_indexed = true;
    client::Activity activity("index scan", "filtering");
    source::scan_tables({&scan, 1}, encoder, [&](std::uint64_t rows) {
        if (rows > 0) activity.advance(rows);
    });
    ids.seal();
    return ids;
}

}  // namespace quarry::search
