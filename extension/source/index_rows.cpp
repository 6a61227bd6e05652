#include "extension/source/index_rows.h"

#include <algorithm>
#include <cmath>

#include "extension/pg/heap.h"
#include "extension/pg/relation.h"
#include "extension/storage/catalog.h"
#include "extension/storage/indexed_value.h"
#include "kernels/core/random.h"

extern "C" {
#include <access/tableam.h>
#include <catalog/index.h>
#include <catalog/pg_proc.h>
#include <commands/progress.h>
#include <optimizer/clauses.h>
#include <pgstat.h>
#include <storage/bufmgr.h>
#include <utils/snapmgr.h>
}

namespace quarry::index {
namespace {

constexpr auto kBlockStream = static_cast<random::Stream>(2101);
constexpr auto kRowStream = static_cast<random::Stream>(2102);

struct Visitor {
    Relation table;
    const std::function<void(const TupleSource&)>& visit;

    static void call(Relation index, ItemPointer tid, Datum* values, bool* nulls, bool alive,
                     void* state) {
        const auto& visitor = *static_cast<Visitor*>(state);
        pg::entry([&] { visitor.visit({visitor.table, index, *tid, values, nulls, alive}); });
    }
};

// What the workers of a parallel build add up, ahead of the scan in their shared memory.
struct Totals {
    std::atomic<std::uint64_t> table_rows;
    std::atomic<bool> broken_hot_chain;
};

}  // namespace

BlockNumber IndexRows::blocks() const {
    return pg::call(RelationGetNumberOfBlocksInFork, table_, MAIN_FORKNUM);
}

std::optional<std::uint32_t> IndexRows::live_length() {
    if (std::exchange(sought_live_vector_, true)) return live_length_;
    Snapshot latest = pg::guard([] { return RegisterSnapshot(GetLatestSnapshot()); });
    live_length_ = visible_length(index_, latest);
    pg::call(UnregisterSnapshot, latest);
    if (dimensions_ == 0) dimensions_ = live_length_.value_or(0);
    return live_length_;
}

// With no live vector to go by, a new index takes no length yet. One that is rebuilt keeps its own,
// since only CREATE INDEX can turn old snapshots away.
bool IndexRows::suits_live_rows(const TupleSource& dead) {
    std::uint32_t length = 0;
    try {
        length = make_tuple(dead).dimensions();
    } catch (const Error&) {
        return false;
    }
    if (length == 0) return true;
    if (dimensions_ == 0 && !live_length() && ReindexIsProcessingIndex(RelationGetRelid(index_)))
        dimensions_ = length;
    return length == dimensions_;
}

void IndexRows::deliver(const TupleSource& source, const Receive& receive) {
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

// `advance` takes a count of rows, and says whether to go on. Returns PostgreSQL's own count.
double IndexRows::scan(std::byte* shared, TupleEncoder& encoder,
                       const std::function<bool(std::uint64_t)>& advance) {
    constexpr std::uint64_t kRowsPerReport = 64;
    const Receive add = [&](Tuple& tuple) { encoder.add(&tuple); };
    std::uint64_t rows = 0;
    bool wanted = true;
    const Visit visit = [&](const TupleSource& source) {
        if (!wanted) return;
        deliver(source, add);
        if (++rows == kRowsPerReport) wanted = advance(std::exchange(rows, 0));
    };
    Visitor visitor{table_, visit};
    const double counted = pg::guard([&] {
        TableScanDesc parallel =
            shared == nullptr
                ? nullptr
                : table_beginscan_parallel(table_, reinterpret_cast<ParallelTableScanDesc>(shared));
        return table_index_build_scan(table_, index_, info_, true, activity_ != nullptr,
                                      Visitor::call, &visitor, parallel);
    });
    advance(rows);
    return counted;
}

// No process can take a snapshot once workers may start, so the length is looked up before.
unsigned IndexRows::workers_wanted(const TupleEncoder& encoder) {
    if (encoder.worker_name() == nullptr || !encoder.can_share()) return 0;
    const unsigned count =
        client::Workers::wanted(pg::size_of(table_), RelationUsesLocalBuffers(table_));
    const bool safe = count > 0 && pg::guard([&] {
                          Query* expressions = makeNode(Query);
                          expressions->havingQual = reinterpret_cast<Node*>(
                              list_concat_copy(info_->ii_Expressions, info_->ii_Predicate));
                          return max_parallel_hazard(expressions) == PROPARALLEL_SAFE;
                      });
    return safe && (holds_tensors(index_) || live_length()) ? count : 0;
}

void IndexRows::feed(TupleEncoder& encoder) {
    const std::uint64_t expected = pg::estimated_rows(table_);
    activity_->begin("scanning", expected);
    pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_TOTAL, static_cast<int64>(expected));
    std::uint64_t done = 0;
    const auto advance = [&](std::uint64_t rows) {
        activity_->reach(done += rows);
        pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_DONE, static_cast<int64>(done));
        return true;
    };
    const unsigned count = workers_wanted(encoder);
    if (count == 0) {
        table_rows_ = scan(nullptr, encoder, advance);
        return encoder.finish();
    }

    // A concurrent build takes the rows that a snapshot sees, and any other all that someone may.
    Snapshot snapshot = !info_->ii_Concurrent
                            ? SnapshotAny
                            : pg::guard([] { return RegisterSnapshot(GetTransactionSnapshot()); });
    const auto unregister = [](Snapshot own) {
        if (own != SnapshotAny) pg::release([&] { UnregisterSnapshot(own); });
    };
    const std::unique_ptr<SnapshotData, decltype(unregister)> registered(snapshot);
    client::Workers workers(
        encoder.worker_name(), count,
        sizeof(Totals) + pg::call(table_parallelscan_estimate, table_, snapshot));
    const auto* totals = new (workers.shared()) Totals{};
    std::byte* shared_scan = workers.shared() + sizeof(Totals);
    pg::call(table_parallelscan_initialize, table_,
             reinterpret_cast<ParallelTableScanDesc>(shared_scan), snapshot);
    const auto put = [&](protocol::Writer& out) {
        out.put(RelationGetRelid(table_)).put(RelationGetRelid(index_));
        encoder.share(out.put(info_->ii_Concurrent).put(dimensions_));
    };
    workers.launch(encoder.job(), put, encoder.combiner());
    table_rows_ = scan(shared_scan, encoder, [&](std::uint64_t rows) {
        workers.poll();
        return advance(rows + workers.take_progress());
    });
    workers.finish([&] { advance(workers.take_progress()); });
    table_rows_ += static_cast<double>(totals->table_rows);
    info_->ii_BrokenHotChain |= totals->broken_hot_chain;
    encoder.finish();
}

IndexRows::IndexRows(client::Worker& worker) : sought_live_vector_(true) {
    protocol::Message& arguments = worker.arguments();
    table_ = opened_.emplace_back(arguments.get<Oid>()).get();
    index_ = opened_.emplace_back(arguments.get<Oid>()).get();
    info_ = pg::call(BuildIndexInfo, index_);
    info_->ii_Concurrent = arguments.get<bool>();
    dimensions_ = arguments.get<std::uint32_t>();
}

void IndexRows::feed(client::Worker& worker, TupleEncoder& encoder) {
    const double rows = scan(worker.shared() + sizeof(Totals), encoder, [&](std::uint64_t more) {
        worker.count(more);
        return !worker.stopped();
    });
    auto* totals = reinterpret_cast<Totals*>(worker.shared());
    totals->table_rows += static_cast<std::uint64_t>(rows);
    if (info_->ii_BrokenHotChain) totals->broken_hot_chain = true;
    if (!worker.stopped()) encoder.finish();
}

// One block at random from each of as many equal parts.
void IndexRows::visit_blocks(const Sample& sample, const Visit& visit) {
    const std::uint64_t all = blocks();
    Visitor visitor{table_, visit};
    const auto scan = [&](std::uint64_t first, std::uint64_t count) {
        pg::call(table_index_build_range_scan, table_, index_, info_, false, false, false,
                 static_cast<BlockNumber>(first), static_cast<BlockNumber>(count), Visitor::call,
                 &visitor, nullptr);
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
double IndexRows::estimate_rows() {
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

void IndexRows::read_sample(const Sample& sample, const Receive& receive) {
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
