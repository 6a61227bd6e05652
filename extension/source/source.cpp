#include "extension/source/source.h"

#include "extension/pg/heap.h"
#include "extension/pg/memory.h"
#include "extension/source/heap_scan.h"
#include "extension/storage/catalog.h"

extern "C" {
#include <utils/snapmgr.h>
}

namespace quarry::source {
namespace {

// Reads pages of each table in turn, for as long as `after_batch` says to go on. Processes that
// have the same `shared` memory read each page once between them.
void read_pages(std::span<const TableScan> scans, std::byte* shared, Encoder& encoder,
                const std::function<bool(std::size_t rows)>& after_batch) {
    const pg::Scratch row_memory;
    for (const TableScan& scan : scans) {
        HeapScan heap(scan, shared != nullptr ? shared + scan.shared_at : nullptr);
        while (heap.next_batch()) {
            for (std::size_t i = 0; i < heap.rows(); ++i) {
                pg::check_interrupts();
                const pg::Scratch::Use use(row_memory);
                encoder.add(heap.row(i));
            }
            if (!after_batch(heap.rows())) return;
        }
    }
}

void read_in_parallel(std::span<TableScan> scans, unsigned count, Encoder& encoder,
                      const std::function<void(std::uint64_t rows)>& advance) {
    std::size_t bytes = 0;
    for (TableScan& scan : scans) {
        const pg::OpenRelation table(scan.table);
        scan.shared_at = bytes;
        bytes +=
            BUFFERALIGN(pg::call(table_parallelscan_estimate, table.get(), GetActiveSnapshot()));
    }
    client::Workers workers(encoder.worker_name(), count, bytes);
    for (const TableScan& scan : scans) {
        const pg::OpenRelation table(scan.table);
        auto* shared = reinterpret_cast<ParallelTableScanDesc>(workers.shared() + scan.shared_at);
        pg::call(table_parallelscan_initialize, table.get(), shared, GetActiveSnapshot());
        shared->phs_syncscan = false;
    }
    const auto launch_if_ready = [&] {
        if (workers.launched() || !encoder.can_share()) return;
        const auto put = [&](protocol::Writer& out) {
            encoder.share(out);
            for (const TableScan& scan : scans) scan.put(out);
        };
        workers.launch(encoder.job(), put, encoder.combiner());
    };
    launch_if_ready();
    read_pages(scans, workers.shared(), encoder, [&](std::size_t rows) {
        launch_if_ready();
        workers.poll();
        advance(rows + workers.take_progress());
        return true;
    });
    workers.finish([&] { advance(workers.take_progress()); });
}

class Receiver final : public Encoder {
public:
    explicit Receiver(const std::function<void(const Row&)>& receive) : receive_(receive) {}
    void add(const Row& row) override { receive_(row); }

private:
    const std::function<void(const Row&)>& receive_;
};

}  // namespace

void Source::select(std::vector<AttrNumber> columns) {
    pg::require_select(relation(), columns);
    columns_ = std::move(columns);
    parts_ = pg::tables_under(relation());
    left_out_.assign(parts_.size(), false);
}

std::vector<pg::OpenRelation> Source::indexes(std::size_t part, const pg::Column& column) const {
    if (pg::under_row_security(relation())) return {};
    Relation table = parts_.at(part).get();
    return index::covering_indexes(table, pg::same_column(table, column).number);
}

void Source::take_shards() {
    if (!pg::under_row_security(relation())) shards_ = shards::take_shards(parts_);
    left_out_.assign(parts_.size(), false);
}

bool Source::has_rows_to_scan() const {
    return std::ranges::count(left_out_, false) > 0 || (parts_.empty() && shards_.empty());
}

std::uint64_t Source::estimated_rows() const {
    std::uint64_t rows = 0;
    for (const pg::OpenRelation& part : parts_) rows += pg::estimated_rows(part.get());
    return rows;
}

std::vector<Select> Source::selects() const {
    if (shards_.empty() && std::ranges::count(left_out_, true) == 0) return {whole()};
    std::vector<Select> selects;
    for (std::size_t i = 0; i < parts_.size(); ++i) {
        if (left_out_[i]) continue;
        Select& select = selects.emplace_back(Select{
            parts_[i].get(), {}, parts().subspan(i, 1), std::uint64_t{i} << pg::kTidBits, true});
        for (const AttrNumber number : columns_) {
            const pg::Column column = pg::column_at(relation(), number);
            select.columns.push_back(pg::same_column(select.relation, column).number);
        }
    }
    return selects;
}

void Source::feed(Encoder& encoder, client::Activity* activity) const {
    const pg::Scratch plan_memory;
    const pg::Scratch::Use use(plan_memory);
    std::uint64_t unshown = 0;
    const auto advance = [&](std::uint64_t rows) {
        unshown += rows;
        if (unshown >= 256 && activity != nullptr) activity->advance(std::exchange(unshown, 0));
    };
    std::vector<TableScan> scans;
    for (const Select& select : selects()) {
        if (const auto own = table_scans(select)) {
            scans.insert(scans.end(), own->begin(), own->end());
            continue;
        }
        run_select(select, [&](const Row& row) {
            encoder.add(row);
            advance(1);
        });
    }
    scan_tables(scans, encoder, advance);
    encoder.finish();
}

void scan_tables(std::span<TableScan> scans, Encoder& encoder,
                 const std::function<void(std::uint64_t rows)>& advance) {
    const bool may_share = encoder.worker_name() != nullptr;
    std::ranges::stable_sort(scans, {}, &TableScan::id_base);
    std::uint64_t bytes = 0;
    for (const TableScan& scan : scans) bytes += scan.bytes;
    const bool temporary = std::ranges::any_of(scans, &TableScan::temporary);
    if (const unsigned count =
            may_share && !scans.empty() ? client::Workers::wanted(bytes, temporary) : 0) {
        read_in_parallel(scans, count, encoder, advance);
    } else {
        read_pages(scans, nullptr, encoder, [&](std::size_t rows) {
            advance(rows);
            return true;
        });
    }
}

void Source::read(const std::function<void(const Row&)>& receive) const {
    Receiver receiver(receive);
    feed(receiver);
}

void feed(client::Worker& worker, Encoder& encoder) {
    std::vector<TableScan> scans;
    while (!worker.arguments().exhausted()) scans.push_back(TableScan::get(worker.arguments()));
    read_pages(scans, worker.shared(), encoder, [&](std::size_t rows) {
        worker.count(rows);
        return !worker.stopped();
    });
    if (!worker.stopped()) encoder.finish();
}

}  // namespace quarry::source
