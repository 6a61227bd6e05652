#include "extension/storage/reader.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "engine/protocol/descriptor.h"
#include "extension/pg/heap.h"
#include "extension/storage/catalog.h"
#include "kernels/search/codes.h"
#include "kernels/tensor/corpus.h"
#include "kernels/vector/halves.h"

extern "C" {
#include <access/relation.h>
}

namespace quarry::index {
namespace {

// This file is written when a database is created, also as a copy or under an OID used before.
std::uint64_t database_birth() {
    struct stat file {};
    if (stat(concat(DatabasePath, "/PG_VERSION").c_str(), &file) != 0) {
        throw os_error("stat the database");
    }
    return static_cast<std::uint64_t>(file.st_mtim.tv_sec * 1'000'000'000 + file.st_mtim.tv_nsec);
}

// Keeps the reading of a large index from flushing shared buffers, as a sequential scan does. A
// ring pins nothing, so the process keeps one for all its reads.
BufferAccessStrategy strategy_for(const Meta& meta) {
    const std::uint64_t pages =
        (meta.rows * meta.dimensions * sizeof(float) + meta.ragged_bytes) / BLCKSZ;
    if (pages <= static_cast<std::uint64_t>(NBuffers) / 4) return nullptr;
    static BufferAccessStrategyData* const ring = pg::guard([] {
        MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);
        BufferAccessStrategy made = GetAccessStrategy(BAS_BULKREAD);
        MemoryContextSwitchTo(outer);
        return made;
    });
    return ring;
}

// Whoever uses an index has a lock that keeps VACUUM from shortening the table.
bool is_in_table(Relation index, BlockNumber block) {
    return pg::guard([&] {
        Relation table = relation_open(index->rd_index->indrelid, NoLock);
        const BlockNumber blocks = RelationGetNumberOfBlocks(table);
        relation_close(table, NoLock);
        return block < blocks;
    });
}

// Reads the rows' items of an array, each run of adjacent slots at once.
void read_array(PageReader& pages, const Stream& stream, PageKind kind,
                std::span<const Entries::Filled> rows, std::span<std::byte> out) {
    const std::size_t each = out.size() / std::max<std::size_t>(rows.size(), 1);
    for (std::size_t first = 0, end = 0; first < rows.size(); first = end) {
        for (end = first + 1; end < rows.size() && rows[end].slot == rows[end - 1].slot + 1;) ++end;
        pages.read(stream, kind, rows[first].slot * each,
                   out.subspan(first * each, (end - first) * each));
    }
}

void read_vectors(PageReader& pages, const Segment& segment, ValueType type,
                  std::span<const Entries::Filled> rows, std::span<float> out) {
    if (type == ValueType::float32)
        return read_array(pages, segment.values, PageKind::values, rows,
                          std::as_writable_bytes(out));
    std::vector<std::byte> halves;
    for (; !rows.empty(); rows = rows.subspan(std::min<std::size_t>(rows.size(), kBlockRows))) {
        const auto some = rows.first(std::min<std::size_t>(rows.size(), kBlockRows));
        halves.resize(some.size() * value_bytes(type, segment.dimensions));
        read_array(pages, segment.values, PageKind::values, some, halves);
        from_halves(halves.data(), out.first(halves.size() / 2));
        out = out.subspan(halves.size() / 2);
    }
}

}  // namespace

std::shared_ptr<const Quantizer> quantizer_of(Relation index, const Meta& meta) {
    constexpr std::size_t kMaxKept = 64;
    static std::map<std::uint64_t, std::shared_ptr<const Quantizer>> kept;
    if (meta.has_quantizer == 0) return nullptr;
    if (const auto found = kept.find(meta.build_id);
        found != kept.end() && found->second->dimensions() == meta.dimensions)
        return found->second;

    PageReader pages(index);
    const auto bytes = pages.contents(pages.blob(kQuantizerBlob));
    if (pages.meta().build_id != meta.build_id) return nullptr;
    if (!bytes || bytes->size() != (meta.dimensions + 1) * sizeof(double))
        throw damaged(index, "its quantizer is inconsistent");
    if (kept.size() == kMaxKept) kept.clear();
    const std::span numbers(reinterpret_cast<const double*>(bytes->data()), meta.dimensions + 1);
    return kept[meta.build_id] = std::make_shared<Quantizer>(metric_of(index), numbers);
}

StoredModel model_of(Relation index, const Meta& meta) {
    PageReader pages(index);
    for (Meta now = pages.meta(); now.build_id == meta.build_id && now.lists != 0;) {
        std::optional<std::vector<std::byte>> bytes = pages.contents(pages.blob(now.model_blob));
        const protocol::ModelName name = now.model;
        if (now = pages.meta(); now.model.id != name.id) continue;
        if (!bytes) throw damaged(index, "its centroids are inconsistent");
        return {name, std::move(*bytes)};
    }
    return {meta.model};
}

void require_reader(Relation index) {
    if (may_count_rows(index)) return;
    throw Error(sqlstate::insufficient_privilege,
                {.message = concat("permission denied for index ", pg::name_of(index)),
                 .hint = "It takes SELECT on the index's column and on those in its predicate, for "
                         "every row of the table."});
}

protocol::IndexKey Reader::key() const {
    static const std::uint64_t birth = database_birth();
    return {MyDatabaseId, index_->rd_rel->relfilenode, birth, meta_.build_id};
}

std::uint32_t Reader::mean_length() const {
    if (!meta_.ragged() || meta_.rows == 0) return meta_.dimensions;
    return static_cast<std::uint32_t>(meta_.ragged_bytes / sizeof(float) / meta_.rows);
}

std::vector<protocol::SegmentState> Reader::manifest() const {
    std::vector<protocol::SegmentState> states;
    for (const Summary& summary : PageReader(index_).directory(meta_))
        states.push_back({summary.version, summary.rows});
    return states;
}

std::vector<LogRecord> Reader::changes_since(std::uint64_t since) const {
    const std::array<LogRecord, kLogRecords> log = PageReader(index_).log();
    std::vector<LogRecord> records;
    for (std::uint64_t version = meta_.version; version > since; --version) {
        const LogRecord& record = log.at(version % kLogRecords);
        if (record.version != version) break;
        if ((record.segment >= meta_.segments && record.segment != kNoSegment) ||
            record.rows > kMaxTileRows)
            throw damaged(index_, "its first page is inconsistent");
        records.push_back(record);
    }
    std::ranges::reverse(records);
    return records;
}

// The engine may know of segments that have come since meta() was read.
Entries Reader::header(PageReader& pages, std::uint64_t segment) const {
    const Summary summary = pages.summary(segment < meta_.segments ? meta_ : pages.meta(),
                                          static_cast<std::uint32_t>(segment));
    if (summary.has_pages()) return {summary.block, pages.segment(summary.block), {}};
    Entries none{InvalidBlockNumber, {}, {}};
    none.segment.version = summary.version;
    return none;
}

// Adds those of the slots from `first` up to `end`. Returns false if VACUUM has come between.
bool Reader::read_entries(PageReader& pages, Entries& entries, std::uint32_t first,
                          std::uint32_t end) const {
    const Segment& segment = entries.segment;
    bool is_sound = true;
    for (std::uint32_t slot = first; const Entry& entry : pages.entries(segment, first, end)) {
        if (!protocol::is_marked(segment.occupied, slot++)) continue;
        is_sound &=
            entry.payload_bytes <= std::min<std::size_t>(entry.heap_bytes, kMaxPayloadBytes) &&
            std::uint64_t{entry.offset} + entry.heap_bytes <= segment.heap_end &&
            entry.tensor_bytes() % sizeof(std::uint64_t) == 0 &&
            (entry.tensor_bytes() == 0 || meta_.ragged()) && entry.stamp <= segment.version &&
            ItemPointerIsValid(&entry.tid);
        entries.filled.push_back({slot - 1, entry});
    }
    if (pages.seal(entries.block) != segment.seal) return false;
    if (!is_sound)
        throw damaged(
            index_, concat("an entry of the segment at block ", entries.block, " is inconsistent"));
    return true;
}

Entries Reader::entries(std::uint32_t segment, BufferAccessStrategy strategy) const {
    PageReader pages(index_, strategy);
    Entries found = header(pages, segment);
    while (!read_entries(pages, found, 0, found.segment.slots)) found = header(pages, segment);
    BlockNumber last = 0;
    for (const auto& [slot, entry] : found.filled)
        last = std::max(last, ItemPointerGetBlockNumberNoCheck(&entry.tid));
    if (!found.filled.empty() && !is_in_table(index_, last))
        throw damaged(index_, concat("it has a row in block ", last, ", which the table lacks"));
    return found;
}

// If not, the index has been emptied since meta() was read, and no snapshot of ours sees its rows.
bool Reader::is_own(const Segment& segment) const {
    if (segment.rows() == 0 || segment.dimensions == meta_.dimensions) return segment.rows() > 0;
    verify_dimensions(index_);
    return false;
}

std::size_t Reader::length_of(const Entry& entry) const {
    return meta_.ragged() ? entry.tensor_bytes() / sizeof(float) : meta_.dimensions;
}

// Takes one tensor or any number of vectors, from a copy that is known not to be torn.
void Reader::check(Vector values) const {
    if (!(meta_.ragged() ? tensor::is_sound(values) : all_finite(values)))
        throw damaged(index_, meta_.ragged() ? "a tensor is malformed" : "a vector is not finite");
}

// Nothing if a slot has been emptied meanwhile, since it may have been filled again and copied
// torn.
std::optional<Reader::Update> Reader::read_tile(const Entries& entries,
                                                const protocol::SegmentRequest& request,
                                                pg::TileSink& sink) const {
    const Segment& segment = entries.segment;
    const std::span<const Entries::Filled> rows = entries.filled;
    const auto count = static_cast<std::uint32_t>(rows.size());
    TileShape shape{meta_.dimensions, count, count, 0, 0, request.parts};
    const auto quantizer = shape.parts.codes ? quantizer_of(index_, meta_) : nullptr;
    if (!quantizer) shape.parts = {};
    std::uint64_t heap_bytes = 0;
    for (const auto& [slot, entry] : rows) {
        shape.payload_bytes += entry.payload_bytes;
        shape.ragged_room += static_cast<std::uint32_t>(entry.tensor_bytes() / sizeof(float));
        heap_bytes += entry.heap_bytes;
    }
    if (heap_bytes > segment.heap_limit()) throw damaged(index_, "a segment has too many rows");
    // The values of a segment that has no codes of its own take up little of the cache.
    shape.parts.values |= segment.has_codes == 0;

    PageReader pages(index_, count > kBlockRows ? strategy_for(meta_) : nullptr);
    const std::span<std::byte> buffer = sink.buffer(shape.bytes());
    TileBuilder tile(buffer, shape.dimensions, count, shape.ragged_room, shape.parts);
    const std::span vectors(reinterpret_cast<float*>(buffer.data()),
                            std::size_t{count} * shape.dimensions);
    if (shape.parts.values && !vectors.empty())
        read_vectors(pages, segment, meta_.type, rows, vectors);
    if (shape.parts.codes && segment.has_codes != 0)
        read_array(pages, segment.codes, PageKind::codes, rows,
                   {tile.next_code(), count * code_bytes(shape.dimensions)});

    // Payloads are short, so all of those of a large tile are read at once.
    std::string heap(!meta_.ragged() && count > kBlockRows
                         ? std::min(segment.heap_end, segment.heap_limit())
                         : 0,
                     0);
    pages.read(segment.heap, PageKind::heap, 0, std::as_writable_bytes(std::span(heap)));
    std::string payload;
    Update update{{request.segment, request.since, segment.version, segment.seal.labelled_by, {}}};
    for (const auto& [slot, entry] : rows) {
        Row row{pg::id_of(entry.tid), slot};
        if (meta_.ragged()) {
            const std::span<float> place = tile.next_values(length_of(entry));
            pages.read(segment.heap, PageKind::heap, entry.offset, std::as_writable_bytes(place));
            row.values = place;
        }
        if (entry.offset + entry.heap_bytes <= heap.size()) {
            row.payload = std::string_view(heap).substr(entry.offset, entry.payload_bytes);
        } else {
            payload.resize(entry.payload_bytes);
            pages.read(segment.heap, PageKind::heap, entry.offset + entry.tensor_bytes(),
                       std::as_writable_bytes(std::span(payload)));
            row.payload = payload;
        }
        tile.add(row);
        update.notes.push_back({entry.stamp, entry.labels});
    }
    if (pages.seal(entries.block) != segment.seal) return std::nullopt;

    update.header.shape = shape;
    if (shape.parts.values && !meta_.ragged()) check(vectors);
    for (std::uint32_t i = 0; meta_.ragged() && i < count; ++i) check(tile.view().values(i));
    if (shape.parts.codes && segment.has_codes == 0)
        search::encode_rows(*quantizer, vectors, buffer.data() + shape.value_bytes());
    return update;
}

Reader::Update Reader::read_segment(const protocol::SegmentRequest& request,
                                    pg::TileSink& sink) const {
    while (true) {
        PageReader pages(index_);
        Entries found = header(pages, request.segment);
        if (found.segment.filled_at > request.since)
            found = entries(static_cast<std::uint32_t>(request.segment), strategy_for(meta_));
        const bool has_rows = is_own(found.segment);
        std::erase_if(found.filled, [&](const Entries::Filled& own) {
            return !has_rows || is_oversized(own.entry.tensor_bytes());
        });

        std::size_t new_values = 0;
        for (const auto& [slot, entry] : found.filled)
            new_values += entry.stamp > request.since ? length_of(entry) : 0;
        protocol::SegmentRequest answered = request;
        if (!has_rows || new_values * sizeof(float) > protocol::kMaxPatchBytes) answered.since = 0;
        if (answered.since != 0) {
            answered.parts = {true, true};
            std::erase_if(found.filled, [&](const Entries::Filled& own) {
                return own.entry.stamp <= request.since;
            });
        }
        std::optional<Update> update = read_tile(found, answered, sink);
        if (!update) continue;
        if (answered.since != 0 && found.segment.seal.emptied_at > request.since)
            update->occupied.assign(found.segment.occupied.begin(), found.segment.occupied.end());
        return std::move(*update);
    }
}

std::optional<Reader::Update> Reader::read_inserts(std::span<const LogRecord> records,
                                                   pg::TileSink& sink) const {
    PageReader pages(index_);
    Entries found = header(pages, records.front().segment);
    const std::uint64_t since = records.front().segment_version - 1;
    if (found.segment.seal.emptied_at > since || !is_own(found.segment)) return std::nullopt;
    // With its code and its head, a row takes less than twice its values, its payload and this.
    constexpr std::size_t kRowOverhead = 128;
    std::size_t bytes = 0;
    for (const LogRecord& record : records) {
        if (record.slot >= found.segment.slots ||
            !protocol::is_marked(found.segment.occupied, record.slot) ||
            !read_entries(pages, found, record.slot, record.slot + 1))
            return std::nullopt;
        bytes += 2 * length_of(found.filled.back().entry) * sizeof(float) +
                 found.filled.back().entry.payload_bytes + kRowOverhead;
    }
    if (bytes > protocol::kMaxInlineBytes) return std::nullopt;
    std::optional<Update> update =
        read_tile(found, {records.front().segment, since, {true, true}}, sink);
    if (update) update->header.version = records.back().segment_version;
    return update;
}

bool Reader::read_rows(std::span<const protocol::RowRequest> requests,
                       const std::function<void(Row)>& receive) const {
    PageReader pages(index_);
    const protocol::RowRequest& first = requests.front();
    Entries found = header(pages, first.segment);
    std::vector<float> values;
    std::string payload;
    while (!requests.empty()) {
        const Segment& segment = found.segment;
        const std::uint32_t slot = requests.front().slot;
        if (!is_own(segment) || !protocol::is_marked(segment.occupied, slot)) return false;
        found.filled.clear();
        bool is_whole = read_entries(pages, found, slot, slot + 1);
        const Entry& entry = found.filled.front().entry;
        if (is_whole) {
            if (entry.stamp > requests.front().version) return false;
            values.resize(length_of(entry));
            payload.resize(entry.payload_bytes);
            if (meta_.ragged()) {
                pages.read(segment.heap, PageKind::heap, entry.offset,
                           std::as_writable_bytes(std::span(values)));
            } else {
                read_vectors(pages, segment, meta_.type, found.filled, values);
            }
            pages.read(segment.heap, PageKind::heap, entry.offset + entry.tensor_bytes(),
                       std::as_writable_bytes(std::span(payload)));
            is_whole = pages.seal(found.block) == segment.seal;
        }
        if (!is_whole) {
            found = header(pages, first.segment);
            continue;
        }
        check(values);
        receive({pg::id_of(entry.tid), slot, values, payload});
        requests = requests.subspan(1);
    }
    return true;
}

void Reader::read_all(pg::TileSink& sink) const {
    for (std::uint32_t i = 0; i < meta_.segments; ++i)
        sink.submit(read_segment({i}, sink).header.shape);
}

// A row that VACUUM takes meanwhile was dead to every snapshot.
void Reader::read_oversized(const std::function<void(Row)>& receive) const {
    for (std::uint32_t number = 0; meta_.oversized > 0 && number < meta_.segments; ++number) {
        for (const auto& [slot, entry] : entries(number).filled) {
            const protocol::RowRequest request{number, slot, entry.stamp};
            if (is_oversized(entry.tensor_bytes())) read_rows({&request, 1}, receive);
        }
    }
}

std::vector<std::uint64_t> Reader::read_ids(std::uint32_t segment, bool only_nulls) const {
    std::vector<std::uint64_t> ids;
    if (only_nulls && PageReader(index_).summary(meta_, segment).nulls == 0) return ids;
    const Entries found = entries(segment);
    if (only_nulls && found.segment.holds_nulls == 0) return ids;
    for (const auto& [slot, entry] : found.filled) ids.push_back(pg::id_of(entry.tid));
    return ids;
}

}  // namespace quarry::index
