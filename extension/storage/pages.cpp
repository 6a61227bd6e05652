#include "extension/storage/pages.h"

#include <algorithm>

#include "extension/pg/vectors.h"
#include "extension/storage/catalog.h"
#include "extension/storage/options.h"

extern "C" {
#include <common/hashfn.h>
#include <storage/lmgr.h>
}

namespace quarry::index {
namespace {

PageHeader header_of(Page page) { return reinterpret_cast<PageHeader>(page); }

PageTail& tail_of(Page page) {
    return *reinterpret_cast<PageTail*>(page + BLCKSZ - sizeof(PageTail));
}

bool is_kind(Page page, PageKind kind) {
    return header_of(page)->pd_special == BLCKSZ - sizeof(PageTail) &&
           header_of(page)->pd_upper == header_of(page)->pd_special &&
           tail_of(page).page_id == kPageId && tail_of(page).kind == kind;
}

ValueType type_of(Relation index) {
    if (holds_tensors(index)) return ValueType::tensor;
    return pg::is_halfvec_type(index->rd_opcintype[0]) ? ValueType::float16 : ValueType::float32;
}

bool is_sound(const Meta& meta) {
    using approximate::Method;
    if (meta.segments * sizeof(Summary) > meta.directory.pages * kContentBytes ||
        meta.directory.pages > meta.blocks || meta.segments > meta.blocks ||
        meta.model_blob >= kQuantizerBlob)
        return false;
    if (meta.ragged())
        return meta.dimensions == kRagged && meta.method == Method::exact &&
               meta.has_quantizer == 0;
    return meta.dimensions <= kMaxDimensions && (meta.dimensions != 0 || meta.rows == 0) &&
           meta.method <= Method::lsh &&
           meta.lists <= (meta.method == Method::lists && meta.has_quantizer != 0
                              ? approximate::kMaxLists
                              : 0) &&
           meta.bits <= approximate::kMaxIndexBits &&
           (meta.bits > 0) == (meta.method == Method::lsh);
}

bool is_sound(const Segment& segment) {
    if (segment.version == 0 || segment.dimensions > kMaxDimensions ||
        segment.slots > segment.capacity() || segment.heap_used > segment.heap_end ||
        segment.heap_end > kMaxHeapBytes || segment.gap_count > segment.gaps.size())
        return false;
    std::uint32_t filled = 0;
    for (std::uint32_t first = 0; const std::uint64_t word : segment.occupied) {
        if (word != 0 && first + std::bit_width(word) > segment.slots) return false;
        if (word != 0) filled += std::popcount(word);
        first += 64;
    }
    return filled == segment.filled;
}

// PostgreSQL itself finds a wrong checksum, a broken header and a block past the file's end, and
// names only the file. Raises its errors.
Buffer read_page(Relation index, BlockNumber block, BufferAccessStrategy strategy) {
    struct Wanted {
        Relation index;
        BlockNumber block;
    } wanted{index, block};
    const auto advise = [](void* argument) {
        const Wanted& own = *static_cast<Wanted*>(argument);
        const int code = geterrcode();
        // A block in a segment file that does not exist has no code of its own.
        const bool no_file = own.block >= RELSEG_SIZE &&
                             (code == ERRCODE_INTERNAL_ERROR || code == ERRCODE_UNDEFINED_FILE);
        if (code == ERRCODE_DATA_CORRUPTED || no_file)
            errhint("Index \"%s\" is damaged. REINDEX it.", RelationGetRelationName(own.index));
    };
    ErrorContextCallback advice{error_context_stack, advise, &wanted};
    error_context_stack = &advice;
    const Buffer buffer = ReadBufferExtended(index, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
    error_context_stack = advice.previous;
    return buffer;
}

}  // namespace

Error damaged(Relation index, std::string_view what) {
    return {sqlstate::index_corrupted,
            {.message = concat("index ", pg::name_of(index), " is damaged: ", what),
             .hint = "REINDEX it."}};
}

std::uint64_t random_id() {
    std::uint64_t id = 0;
    if (!pg_strong_random(&id, sizeof id)) {
        throw Error(sqlstate::system_error, {"could not generate a random id"});
    }
    return id;
}

Meta new_meta(Relation index) {
    const Options options = options_of(index);
    Meta meta{};
    meta.magic = kMagic;
    meta.format = kFormat;
    meta.build_id = random_id();
    meta.version = 1;
    meta.type = type_of(index);
    meta.method = options.method;
    meta.wanted_lists = options.lists;
    meta.seed = options.seed;
    meta.bits = options.bits;
    meta.lanes.fill(kNoSegment);
    return meta;
}

bool is_outdated(Relation index) {
    if (memo_of(index).is_current) return false;
    if (PageReader(index).format() < kFormat) return true;
    memo_of(index).is_current = true;
    return false;
}

bool abandon_if_outdated(Relation index) {
    if (!is_outdated(index)) return false;
    if (PageReader(index).format() != kAbandonedFormat) {
        Change change(index);
        change.put({kMetaBlock, offsetof(Meta, format)}, PageKind::meta,
                   bytes_of(kAbandonedFormat));
        change.commit();
    }
    return true;
}

void init_page(Page page, PageKind kind) {
    PageInit(page, BLCKSZ, sizeof(PageTail));
    tail_of(page) = {0, kind, kPageId};
}

// WAL drops whatever lies above pd_lower.
void put_content(Page page, std::size_t offset, std::span<const std::byte> bytes) {
    copy_to(bytes, reinterpret_cast<std::byte*>(page) + kContentAt + offset);
    LocationIndex& lower = header_of(page)->pd_lower;
    lower = std::max(lower, static_cast<LocationIndex>(kContentAt + offset + bytes.size()));
}

PageReader::~PageReader() {
    if (BufferIsValid(buffer_)) pg::release([&] { ReleaseBuffer(buffer_); });
}

void PageReader::read(Place place, PageKind kind, std::span<std::byte> out) {
    // InvalidBlockNumber would extend the file.
    const bool sound =
        place.block != InvalidBlockNumber && pg::guard([&] {
            if (!BufferIsValid(buffer_) || BufferGetBlockNumber(buffer_) != place.block) {
                if (BufferIsValid(buffer_)) ReleaseBuffer(std::exchange(buffer_, InvalidBuffer));
                CHECK_FOR_INTERRUPTS();
                buffer_ = read_page(index_, place.block, strategy_);
            }
            LockBuffer(buffer_, BUFFER_LOCK_SHARE);
            Page page = BufferGetPage(buffer_);
            const std::size_t end = kContentAt + place.offset + out.size();
            const bool fits = is_kind(page, kind) &&
                              end <= std::min<std::size_t>(header_of(page)->pd_lower, BLCKSZ);
            if (fits) {
                std::copy_n(reinterpret_cast<std::byte*>(page) + kContentAt + place.offset,
                            out.size(), out.begin());
            }
            LockBuffer(buffer_, BUFFER_LOCK_UNLOCK);
            return fits;
        });
    if (!sound) {
        throw damaged(index_, concat("block ", place.block, " is not the page that it should be"));
    }
}

// The first two fields stay where they are in every format.
std::uint32_t PageReader::format() {
    const auto [magic, format] =
        read<std::array<std::uint32_t, 2>>({kMetaBlock, 0}, PageKind::meta);
    if (magic != kMagic) throw damaged(index_, "its first page is not quarry's");
    return format;
}

Meta PageReader::meta() {
    if (const std::uint32_t found = format(); found != kFormat) {
        throw Error(
            sqlstate::feature_not_supported,
            {.message = concat("index ", pg::name_of(index_), " was built by ",
                               found < kFormat ? "an earlier" : "a later", " release of quarry"),
             .hint = found < kFormat ? "Run ALTER EXTENSION quarry UPDATE, or REINDEX it."
                                     : "Install that release, or REINDEX it."});
    }
    const auto meta = read<Meta>({kMetaBlock, 0}, PageKind::meta);
    if (!is_sound(meta) || meta.ragged() != holds_tensors(index_) || meta.type > ValueType::tensor)
        throw damaged(index_, "its first page is inconsistent");
    return meta;
}

Blob PageReader::blob(std::uint32_t number) {
    const auto blob = read<Blob>(place_of_blob(number), PageKind::meta);
    if (blob.bytes > std::min<std::size_t>(blob.stream.pages * kContentBytes, MaxAllocSize))
        throw damaged(index_, "its first page is inconsistent");
    return blob;
}

std::array<LogRecord, kLogRecords> PageReader::log() {
    return read<std::array<LogRecord, kLogRecords>>(place_of_log(0), PageKind::meta);
}

Summary PageReader::summary(const Meta& meta, std::uint32_t segment) {
    if (segment >= meta.segments) throw damaged(index_, concat("it lacks segment ", segment));
    return read<Summary>(meta.directory.place_of(segment * sizeof(Summary)), PageKind::directory);
}

std::vector<Summary> PageReader::directory(const Meta& meta) {
    std::vector<Summary> summaries(meta.segments);
    read(meta.directory, PageKind::directory, 0, std::as_writable_bytes(std::span(summaries)));
    for (const Summary& summary : summaries) {
        if (summary.version == 0 || summary.rows > kMaxTileRows)
            throw damaged(index_, "its directory is inconsistent");
    }
    return summaries;
}

Segment PageReader::segment(BlockNumber block) {
    const auto segment = read<Segment>({block, 0}, PageKind::segment);
    if (!is_sound(segment))
        throw damaged(index_, concat("the segment at block ", block, " is inconsistent"));
    return segment;
}

Segment::Seal PageReader::seal(BlockNumber block) {
    return block == InvalidBlockNumber ? Segment::Seal()
                                       : read<Segment::Seal>({block, 0}, PageKind::segment);
}

void PageReader::read(const Stream& stream, PageKind kind, std::size_t offset,
                      std::span<std::byte> out) {
    while (!out.empty()) {
        const Place place = stream.place_of(offset);
        const std::size_t count = std::min(out.size(), kContentBytes - place.offset);
        read(place, kind, out.first(count));
        out = out.subspan(count);
        offset += count;
    }
}

std::vector<Entry> PageReader::entries(const Segment& segment, std::uint32_t first,
                                       std::uint32_t end) {
    std::vector<Entry> entries(end - first);
    read(segment.entries, PageKind::entries, first * sizeof(Entry),
         std::as_writable_bytes(std::span(entries)));
    return entries;
}

std::optional<std::vector<std::byte>> PageReader::contents(const Blob& blob) {
    std::vector<std::byte> bytes(blob.bytes);
    read(blob.stream, PageKind::blob, 0, bytes);
    if (checksum_of(bytes) != blob.checksum) return std::nullopt;
    return bytes;
}

SegmentLock::SegmentLock(Relation index, std::uint32_t segment, Wait wait)
    : index_(index), segment_(segment) {
    if (wait == Wait::yes) {
        pg::call(LockPage, index, segment, ExclusiveLock);
    } else {
        held_ = pg::call(ConditionalLockPage, index, segment, ExclusiveLock);
    }
}

SegmentLock::~SegmentLock() {
    if (held_) pg::release([&] { UnlockPage(index_, segment_, ExclusiveLock); });
}

// The lock of a tuple, since some releases of PostgreSQL allow no other lock under that of a page.
MaintenanceLock::MaintenanceLock(Relation index, Wait wait) : index_(index) {
    ItemPointerSet(&tid_, kMetaBlock, FirstOffsetNumber);
    if (wait == Wait::yes) {
        pg::call(LockTuple, index, &tid_, ExclusiveLock);
        return;
    }
#if PG_VERSION_NUM >= 180000
    held_ = pg::call(ConditionalLockTuple, index, &tid_, ExclusiveLock, false);
#else
    held_ = pg::call(ConditionalLockTuple, index, &tid_, ExclusiveLock);
#endif
}

MaintenanceLock::~MaintenanceLock() {
    if (held_) pg::release([&] { UnlockTuple(index_, &tid_, ExclusiveLock); });
}

Change::~Change() {
    pg::release([&] {
        if (record_ != nullptr) GenericXLogAbort(record_);
        for (const Buffer buffer : std::span(buffers_).first(pages_)) UnlockReleaseBuffer(buffer);
    });
}

// Blocks are given out before they are written, and crash recovery restores only those that were.
// But no writer leaves a gap as large as the file, beside what one tensor may take.
void Change::extend_to(BlockNumber block) {
    const BlockNumber end = pg::call(RelationGetNumberOfBlocksInFork, index_, MAIN_FORKNUM);
    if (block < end) return;
    if (block - end > end + pages_for(kMaxHeapBytes))
        throw damaged(index_, concat("block ", block, " lies far past its end"));
    pg::guard([&] {
        LockRelationForExtension(index_, ExclusiveLock);
        for (BlockNumber added = RelationGetNumberOfBlocks(index_); added <= block; ++added) {
#if PG_VERSION_NUM >= 160000
            BufferManagerRelation relation{};
            relation.rel = index_;
            ReleaseBuffer(
                ExtendBufferedRel(relation, MAIN_FORKNUM, nullptr, EB_SKIP_EXTENSION_LOCK));
#else
            ReleaseBuffer(ReadBuffer(index_, P_NEW));
#endif
        }
        UnlockRelationForExtension(index_, ExclusiveLock);
    });
}

Page Change::page(BlockNumber block, PageKind kind, bool fresh) {
    for (std::size_t i = 0; i < pages_; ++i) {
        if (BufferGetBlockNumber(buffers_[i]) == block) return images_[i];
    }
    if (block == InvalidBlockNumber) throw damaged(index_, "a block number is invalid");
    if (pages_ == kMaxPages) throw std::logic_error("a change to an index outgrew its WAL record");
    if (fresh) extend_to(block);
    Page image = pg::guard([&] {
        if (record_ == nullptr) record_ = GenericXLogStart(index_);
        const Buffer buffer = read_page(index_, block, nullptr);
        LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
        buffers_[pages_] = buffer;
        return images_[pages_++] =
                   GenericXLogRegisterBuffer(record_, buffer, fresh ? GENERIC_XLOG_FULL_IMAGE : 0);
    });
    if (fresh) init_page(image, kind);
    if (!is_kind(image, kind)) {
        throw damaged(index_, concat("block ", block, " is not the page that it should be"));
    }
    return image;
}

Meta& Change::meta() {
    return *reinterpret_cast<Meta*>(page(kMetaBlock, PageKind::meta, false) + kContentAt);
}

void Change::put(Place place, PageKind kind, std::span<const std::byte> bytes, bool fresh) {
    put_content(page(place.block, kind, fresh), place.offset, bytes);
}

// A stream grows by a sixth, and fourfold once it is running out of extents. `most` is halved so
// that rounding it up to pages cannot overflow.
void Change::reserve(Stream& stream, std::size_t bytes, std::size_t most) {
    const std::uint64_t has = stream.blocks();
    if (pages_for(bytes) <= has) return;
    const std::uint64_t grown =
        stream.extent_count >= 40
            ? 4 * has
            : std::min<std::uint64_t>(has + has / 6, ceil_div(most / 2, kContentBytes / 2));
    const auto more =
        static_cast<std::uint32_t>(std::max<std::uint64_t>(pages_for(bytes), grown) - has);
    BlockNumber& end = meta().blocks;
    if (stream.extent_count >= stream.extents.size() ||
        std::uint64_t{end} + more > MaxBlockNumber) {
        throw Error(sqlstate::program_limit_exceeded,
                    {.message = concat("index ", pg::name_of(index_), " cannot grow any further"),
                     .hint = "REINDEX it."});
    }
    Stream::Extent* last =
        stream.extent_count > 0 ? &stream.extents.at(stream.extent_count - 1) : nullptr;
    if (last != nullptr && last->first + last->blocks == end) {
        last->blocks += more;
    } else {
        stream.extents.at(stream.extent_count++) = {end, more};
    }
    end += more;
}

void Change::write(Stream& stream, PageKind kind, std::size_t offset,
                   std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
        if (pages_ == kMaxPages) {
            commit();
            pg::check_interrupts();
        }
        const Place place = stream.place_of(offset);
        const std::size_t count = std::min(bytes.size(), kContentBytes - place.offset);
        put(place, kind, bytes.first(count), offset / kContentBytes >= stream.pages);
        bytes = bytes.subspan(count);
        offset += count;
        stream.pages = std::max(stream.pages, pages_for(offset));
    }
}

void Change::log(LogRecord record) {
    record.version = ++meta().version;
    put(place_of_log(record.version), PageKind::meta, bytes_of(record));
}

void Change::commit() {
    pg::guard([&] {
        if (record_ != nullptr) GenericXLogFinish(std::exchange(record_, nullptr));
        while (pages_ > 0) UnlockReleaseBuffer(buffers_[--pages_]);
    });
}

std::uint64_t checksum_of(std::span<const std::byte> bytes) {
    return hash_bytes_extended(reinterpret_cast<const unsigned char*>(bytes.data()),
                               static_cast<int>(bytes.size()), 0);
}

void write_blob(Relation index, std::uint32_t number, std::span<const std::byte> bytes) {
    Blob blob = PageReader(index).blob(number);
    Change change(index);
    change.reserve(blob.stream, bytes.size());
    change.put(place_of_blob(number), PageKind::meta, bytes_of(blob));
    change.commit();
    change.write(blob.stream, PageKind::blob, 0, bytes);
    change.commit();
    blob.bytes = bytes.size();
    blob.checksum = checksum_of(bytes);
    change.put(place_of_blob(number), PageKind::meta, bytes_of(blob));
    change.commit();
}

}  // namespace quarry::index
