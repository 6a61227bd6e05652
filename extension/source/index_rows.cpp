#include "extension/source/index_rows.h"

#include <algorithm>
#include <cmath>

#include "extension/client/connection.h"
#include "extension/pg/heap.h"
#include "extension/pg/relation.h"
#include "extension/storage/indexed_value.h"
#include "kernels/core/random.h"

extern "C" {
#include <access/tableam.h>
#include <catalog/index.h>
#include <commands/progress.h>
#include <pgstat.h>
#include <storage/bufmgr.h>
#include <utils/snapmgr.h>
}

namespace quarry::index {
namespace {

constexpr auto kBlockStream = static_cast<random::Stream>(2101);
constexpr auto kRowStream = static_cast<random::Stream>(2102);

// An exception cannot pass through PostgreSQL's scan, and an error could not be handled. So if the
// engine is lost, the scan runs to its end without visits, and finish() throws what the build can
// recover from.
struct Visitor {
    Relation table;
    const std::function<void(const TupleSource&)>& visit;
    std::exception_ptr lost_engine = nullptr;

    static void call(Relation index, ItemPointer tid, Datum* values, bool* nulls, bool alive,
                     void* state) {
        auto& visitor = *static_cast<Visitor*>(state);
        if (visitor.lost_engine) return;
        pg::entry([&] {
            try {
                visitor.visit({visitor.table, index, *tid, values, nulls, alive});
            } catch (const protocol::Disconnected&) {
                visitor.lost_engine = std::current_exception();
            } catch (const client::EngineUnavailable&) {
                visitor.lost_engine = std::current_exception();
            }
        });
    }

    void finish() const {
        if (lost_engine) std::rethrow_exception(lost_engine);
    }
};

}  // namespace

BlockNumber TableScan::blocks() const {
    return pg::call(RelationGetNumberOfBlocksInFork, table_, MAIN_FORKNUM);
}

// With no live vector to go by, a new index takes no length yet. One that is rebuilt keeps its own,
// since only CREATE INDEX can turn old snapshots away.
bool TableScan::suits_live_rows(const TupleSource& dead) {
    std::uint32_t length = 0;
    try {
        length = make_tuple(dead).dimensions();
    } catch (const Error&) {
        return false;
    }
    if (length == 0) return true;
    if (dimensions_ == 0 && !std::exchange(sought_live_vector_, true)) {
        Snapshot latest = pg::guard([] { return RegisterSnapshot(GetLatestSnapshot()); });
        const bool rebuilt = ReindexIsProcessingIndex(RelationGetRelid(index_));
        dimensions_ = visible_length(index_, latest).value_or(rebuilt ? length : 0);
        pg::call(UnregisterSnapshot, latest);
    }
    return length == dimensions_;
}

void TableScan::deliver(const TupleSource& source, const Receive& receive) {
    const pg::Scratch::Use use(row_memory_);
    if (!source.alive && !suits_live_rows(source)) {
        // As for a broken HOT chain, snapshots that may see the row will not use this index.
        info_->ii_BrokenHotChain = true;
        return;
    }
    Tuple tuple = make_tuple(source);
    if (dimensions_ == 0) dimensions_ = tuple.dimensions();
    if (!tuple.value.empty() && tuple.dimensions() != dimensions_) {
        throw_wrong_length(source, tuple.value.size(), dimensions_);
    }
    receive(tuple);
}

void TableScan::read_all(const Receive& receive) {
    const std::uint64_t expected = pg::estimated_rows(table_);
    activity_.begin("scanning", expected);
    pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_TOTAL, static_cast<int64>(expected));
    int64 done = 0;
    const auto report = [&] {
        activity_.reach(static_cast<std::uint64_t>(done));
        pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_DONE, done);
    };
    const Visit visit = [&](const TupleSource& source) {
        deliver(source, receive);
        if (++done % 1024 == 0) report();
    };
    Visitor visitor{table_, visit};
    table_rows_ = pg::call(table_index_build_scan, table_, index_, info_, true, true, Visitor::call,
                           &visitor, nullptr);
    visitor.finish();
    report();
}

// One block at random from each of as many equal parts.
void TableScan::visit_blocks(const Sample& sample, const Visit& visit) {
    const std::uint64_t all = blocks();
    Visitor visitor{table_, visit};
    const auto scan = [&](std::uint64_t first, std::uint64_t count) {
        pg::call(table_index_build_range_scan, table_, index_, info_, false, false, false,
                 static_cast<BlockNumber>(first), static_cast<BlockNumber>(count), Visitor::call,
                 &visitor, nullptr);
        visitor.finish();
    };
    if (all == 0) return;
    if (sample.rows >= all) return scan(0, all);
    for (std::uint64_t part = 0; part < sample.rows; ++part) {
        const std::uint64_t first = part * all / sample.rows;
        const auto size = static_cast<std::uint32_t>((part + 1) * all / sample.rows - first);
        scan(first + random::below({sample.seed, kBlockStream, part}, size), 1);
    }
}

// It looks further while it has found few, as under a partial index.
double TableScan::estimate_rows() {
    constexpr std::uint64_t kEnough = 500;
    const std::uint64_t all = blocks();
    for (std::uint64_t count = 256; !estimate_; count *= 8) {
        std::uint64_t found = 0;
        visit_blocks({count, 0},
                     [&](const TupleSource& source) { found += source.nulls[0] ? 0 : 1; });
        if (count < all && found < kEnough) continue;
        estimate_ = static_cast<double>(found) *
                    std::max(1.0, static_cast<double>(all) / static_cast<double>(count));
    }
    return *estimate_;
}

void TableScan::read_sample(const Sample& sample, const Receive& receive) {
    const double rows = estimate_rows();
    if (rows == 0) return;
    const auto all = static_cast<double>(blocks());
    const auto wanted = static_cast<double>(sample.rows);
    // One scan of all the blocks costs less than a quarter as many scans of one.
    double count = std::ceil(std::max(wanted / 4, all * wanted / rows));
    if (count > all / 4) count = all;
    const double chance = wanted / rows * all / count;
    visit_blocks({static_cast<std::uint64_t>(count), sample.seed}, [&](const TupleSource& source) {
        if (source.nulls[0]) return;
        const std::uint64_t word =
            random::words({sample.seed, kRowStream, pg::id_of(source.tid)}, 0).first;
        if (static_cast<double>(word) * 0x1p-64 <= chance) deliver(source, receive);
    });
}

}  // namespace quarry::index
