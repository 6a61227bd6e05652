// CREATE INDEX: one scan of the table, and one segment in memory at a time.
#include <algorithm>
#include <vector>

#include "extension/index/method.h"
#include "extension/index/page_writer.h"
#include "extension/index/pages.h"
#include "extension/index/tuple.h"
#include "extension/pg/memory.h"
#include "extension/status/activity.h"

extern "C" {
#include <access/tableam.h>

#include <commands/progress.h>
#include <pgstat.h>
}

namespace quarry::index {
namespace {

class Builder {
public:
    Builder(Relation index, ForkNumber fork) : pages_(index, fork), meta_(new_meta(index)) {
        pages_.write(kMetaBlock, {PageKind::meta});
        pages_.write(kFirstDirectoryBlock, {PageKind::directory});
    }

    const Meta& meta() const { return meta_; }

    void add(const Tuple& tuple) {
        if (segment_.slots > 0 && !can_append(segment_, tuple)) {
            segment_.data_limit = segment_.data_bytes;
            write_segment(segment_.slots);
        }
        if (segment_.slots == 0) segment_.data_limit = tuple.segment_bytes();
        entries_.push_back(tuple.entry(segment_.data_bytes, tuple.space(), meta_.version));
        ++segment_.slots;
        segment_.data_bytes += tuple.space();
        count(tuple, meta_, segment_);
        tuple.append_to(data_);
        data_.resize(segment_.data_bytes);
    }

    // The last segment gets room to double, since inserts go on there.
    void finish() {
        if (segment_.slots > 0) {
            const std::uint32_t doubled = std::min(2 * segment_.slots, tile_rows(meta_.dimensions));
            write_segment(round_up(std::max(segment_.slots, doubled), kBlockRows));
        }
        write_directory(InvalidBlockNumber);
        pages_.write(kMetaBlock, {PageKind::meta, std::as_bytes(std::span(&meta_, 1))});
        pages_.finish();
    }

private:
    static Segment open_segment() {
        Segment segment{};
        segment.capacity = kMaxTileRows;
        return segment;
    }

    void write_directory(BlockNumber next) {
        pages_.write(meta_.last_directory,
                     {PageKind::directory, std::as_bytes(std::span(directory_)), next});
        directory_.clear();
    }

    void write_segment(std::uint32_t capacity) {
        if (directory_.size() == kSegmentsPerPage) {
            write_directory(pages_.blocks());
            meta_.last_directory = pages_.blocks();
            pages_.write(meta_.last_directory, {PageKind::directory});
        }
        segment_.version = meta_.version;
        segment_.first_block = pages_.blocks();
        segment_.capacity = capacity;
        pages_.append(PageKind::entries, std::as_bytes(std::span(entries_)),
                      kEntriesPerPage * sizeof(Entry), place_of_data(segment_, 0).block);
        pages_.append(PageKind::data, std::as_bytes(std::span(data_)), kContentBytes,
                      end_of(segment_));
        directory_.push_back(std::exchange(segment_, open_segment()));
        ++meta_.segments;
        entries_.clear();
        data_.clear();
    }

    PageWriter pages_;
    Meta meta_;
    std::vector<Segment> directory_;  // its last page
    Segment segment_ = open_segment();
    std::vector<Entry> entries_;
    std::string data_;
};

struct Build {
    Relation table;
    Builder builder;
    pg::Scratch row_memory = {};
    status::Activity activity{"index build", "scanning"};

    std::uint64_t tuples() const { return builder.meta().rows + builder.meta().nulls; }

    void add(const TupleSource& source) {
        const pg::Scratch::Use use(row_memory);
        const Tuple tuple = make_tuple(source);
        const std::uint32_t dimensions = builder.meta().dimensions;
        if (dimensions != 0 && !tuple.value.empty() && tuple.value.size() != dimensions) {
            throw_wrong_length(source, tuple.value.size(), dimensions);
        }
        builder.add(tuple);
        if (tuples() % 1024 == 0) report();
    }

    void report() {
        activity.reach(tuples());
        pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_DONE, static_cast<int64>(tuples()));
    }
};

void add_row(Relation index, ItemPointer tid, Datum* values, bool* nulls, bool /*alive*/,
             void* state) {
    auto& build = *static_cast<Build*>(state);
    pg::entry([&] { build.add({build.table, index, *tid, values, nulls}); });
}

}  // namespace

IndexBuildResult* build(Relation table, Relation index, IndexInfo* info) {
    return pg::entry([&] {
        if (pg::call(RelationGetNumberOfBlocksInFork, index, MAIN_FORKNUM) != 0) {
            throw damaged(index, "it has pages before it is built");
        }
        Build state{table, Builder(index, MAIN_FORKNUM)};
        const auto expected = static_cast<std::uint64_t>(std::max(table->rd_rel->reltuples, 0.0F));
        state.activity.begin("scanning", expected);
        pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_TOTAL, static_cast<int64>(expected));

        auto* result = static_cast<IndexBuildResult*>(pg::call(palloc, sizeof(IndexBuildResult)));
        result->heap_tuples = pg::call(table_index_build_scan, table, index, info, true, true,
                                       add_row, &state, nullptr);
        state.builder.finish();
        state.report();
        result->index_tuples = static_cast<double>(state.tuples());
        return result;
    });
}

void build_empty(Relation index) {
    pg::entry([&] { Builder(index, INIT_FORKNUM).finish(); });
}

}  // namespace quarry::index
