#include "extension/storage/pages.h"

#include <algorithm>

#include "extension/storage/catalog.h"

extern "C" {
#include <access/relation.h>
#include <storage/lmgr.h>
}

namespace quarry::index {
namespace {

PageHeader header_of(Page page) { return reinterpret_cast<PageHeader>(page); }

bool is_kind(Page page, PageKind kind) {
    return header_of(page)->pd_special == BLCKSZ - sizeof(PageTail) &&
           header_of(page)->pd_upper == header_of(page)->pd_special &&
           tail_of(page).page_id == kPageId && tail_of(page).kind == kind;
}

std::uint32_t format_for(Relation index) {
    if (holds_pgvectors(index)) return kPgvectorFormat;
    return holds_tensors(index) ? kTensorFormat : kVectorFormat;
}

bool is_sound(const Meta& meta) {
    using approximate::Method;
    if (meta.ragged()) return meta.dimensions == kRagged && meta.method == Method::exact;
    return meta.dimensions <= kMaxDimensions && (meta.dimensions != 0 || meta.rows == 0) &&
           meta.method <= Method::lsh &&
           meta.lists <= (meta.method == Method::lists ? kMaxLists : 0) &&
           meta.bits <= approximate::kMaxIndexBits &&
           (meta.bits > 0) == (meta.method == Method::lsh) && meta.listed_rows <= meta.rows;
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

// Whoever uses an index has a lock that keeps VACUUM from shortening the table.
bool is_in_table(Relation index, BlockNumber block) {
    return pg::guard([&] {
        Relation table = relation_open(index->rd_index->indrelid, NoLock);
        const BlockNumber blocks = RelationGetNumberOfBlocks(table);
        relation_close(table, NoLock);
        return block < blocks;
    });
}

template <typename T>
std::span<std::byte> bytes_of(T& value) {
    return std::as_writable_bytes(std::span(&value, 1));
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
    Meta meta{};
    meta.magic = kMagic;
    meta.format = format_for(index);
    meta.build_id = random_id();
    meta.version = 1;
    meta.last_directory = kFirstDirectoryBlock;
    meta.reuse = kNoSegment;
    return meta;
}

PageTail& tail_of(Page page) {
    return *reinterpret_cast<PageTail*>(page + BLCKSZ - sizeof(PageTail));
}

void init_page(Page page, PageKind kind) {
    PageInit(page, BLCKSZ, sizeof(PageTail));
    tail_of(page) = {InvalidBlockNumber, kind, kPageId};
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

PageTail PageReader::read(Place place, PageKind kind, std::span<std::byte> out) {
    PageTail tail{};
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
            tail = tail_of(page);
            LockBuffer(buffer_, BUFFER_LOCK_UNLOCK);
            return fits;
        });
    if (!sound) {
        throw damaged(index_, concat("block ", place.block, " is not the page that it should be"));
    }
    return tail;
}

Meta PageReader::meta() {
    // The first two fields stay where they are in every format.
    std::array<std::uint32_t, 2> mark{};
    read({kMetaBlock, 0}, PageKind::meta, bytes_of(mark));
    if (mark[0] != kMagic) throw damaged(index_, "its first page is not quarry's");
    if (mark[1] != format_for(index_)) {
        throw Error(
            sqlstate::feature_not_supported,
            {.message = concat("index ", pg::name_of(index_), " has format ", mark[1],
                               ", but this version of quarry reads format ", format_for(index_)),
             .hint = "Install the version that built it, or REINDEX it."});
    }
    Meta meta{};
    read({kMetaBlock, 0}, PageKind::meta, bytes_of(meta));
    if (!is_sound(meta)) throw damaged(index_, "its first page is inconsistent");
    return meta;
}

approximate::Calibration PageReader::calibration() {
    approximate::Calibration calibration;
    read({kMetaBlock, kCalibrationAt}, PageKind::meta, bytes_of(calibration));
    for (const auto& needs : calibration.needs) {
        if (!all_finite(needs)) throw damaged(index_, "its calibration is inconsistent");
    }
    return calibration;
}

Segment PageReader::segment(const SegmentRef& ref) {
    Segment segment{};
    read(place_of(ref), PageKind::directory, bytes_of(segment));
    if (segment.version == 0 || segment.capacity > kMaxTileRows ||
        segment.slots > segment.capacity ||
        std::uint64_t{segment.rows} + segment.nulls > segment.slots ||
        segment.data_bytes > segment.data_limit ||
        segment.data_limit > (segment.slots > 1 ? kSegmentDataBytes : kMaxSlotBytes)) {
        throw damaged(index_, concat("segment ", ref.number, " is inconsistent"));
    }
    return segment;
}

SegmentRef PageReader::next(const SegmentRef& ref) {
    if ((ref.number + 1) % kSegmentsPerPage != 0) return {ref.number + 1, ref.directory};
    const BlockNumber next = read({ref.directory, 0}, PageKind::directory, {}).next_directory;
    if (next <= ref.directory) throw damaged(index_, "its directory runs in a circle");
    return {ref.number + 1, next};
}

std::vector<Entry> PageReader::entries(const Segment& segment, std::uint32_t first,
                                       std::uint32_t end) {
    std::vector<Entry> entries(end - first);
    for (std::uint32_t slot = first; slot < end;) {
        const std::uint32_t count = std::min(end, round_up(slot + 1, kEntriesPerPage)) - slot;
        read(place_of_entry(segment, slot), PageKind::entries,
             std::as_writable_bytes(std::span(entries).subspan(slot - first, count)));
        slot += count;
    }
    std::optional<BlockNumber> last_row;
    for (const Entry& entry : entries) {
        if (entry.state > SlotState::null || entry.payload_bytes > kMaxStoredPayloadBytes ||
            std::uint64_t{entry.value_bytes} + entry.payload_bytes > entry.space ||
            std::uint64_t{entry.offset} + entry.space > segment.data_bytes ||
            !ItemPointerIsValid(&entry.tid) ||
            !BlockNumberIsValid(ItemPointerGetBlockNumber(&entry.tid))) {
            throw damaged(index_,
                          concat("an entry after block ", segment.first_block, " is inconsistent"));
        }
        if (entry.state != SlotState::empty && segment.list != kCentroids)
            last_row = std::max(last_row.value_or(0), ItemPointerGetBlockNumber(&entry.tid));
    }
    if (last_row && !is_in_table(index_, *last_row))
        throw damaged(index_,
                      concat("it has a row in block ", *last_row, ", which the table lacks"));
    return entries;
}

void PageReader::data(const Segment& segment, std::size_t offset, std::span<std::byte> out) {
    while (!out.empty()) {
        const Place place = place_of_data(segment, offset);
        const std::size_t count = std::min(out.size(), kContentBytes - place.offset);
        read(place, PageKind::data, out.first(count));
        out = out.subspan(count);
        offset += count;
    }
}

WriteLock::WriteLock(Relation index) : index_(index) {
    pg::call(LockPage, index, kMetaBlock, ExclusiveLock);
}

WriteLock::~WriteLock() {
    pg::release([&] { UnlockPage(index_, kMetaBlock, ExclusiveLock); });
}

Change::~Change() {
    pg::release([&] {
        if (record_ != nullptr) GenericXLogAbort(record_);
        for (const Buffer buffer : std::span(buffers_).first(pages_)) UnlockReleaseBuffer(buffer);
    });
}

Page Change::page(BlockNumber block, PageKind kind, bool fresh) {
    for (std::size_t i = 0; i < pages_; ++i) {
        if (BufferGetBlockNumber(buffers_[i]) == block) return images_[i];
    }
    if (block == InvalidBlockNumber) throw damaged(index_, "a block number is invalid");
    if (pages_ == kMaxPages) throw std::logic_error("a change to an index outgrew its WAL record");
    // The file may end early: a segment's entry pages are written as they are needed, and crash
    // recovery restores only the pages that were. But no insert leaves a gap as large as this.
    constexpr BlockNumber kMaxMissing = 1024;
    const BlockNumber end = fresh ? pg::call(RelationGetNumberOfBlocksInFork, index_, MAIN_FORKNUM)
                                  : InvalidBlockNumber;
    if (block > end && block - end > kMaxMissing)
        throw damaged(index_, concat("block ", block, " lies far past its end"));
    Page image = pg::guard([&] {
        for (BlockNumber added = end; added <= block; ++added)
            ReleaseBuffer(ReadBuffer(index_, P_NEW));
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

void Change::publish(Meta& meta, const SegmentRef& ref, Segment& segment) {
    segment.version = ++meta.version;
    put(place_of(ref), PageKind::directory, segment);
    put({kMetaBlock, 0}, PageKind::meta, meta);
    commit();
}

void Change::commit() {
    pg::guard([&] {
        if (record_ != nullptr) GenericXLogFinish(std::exchange(record_, nullptr));
        while (pages_ > 0) UnlockReleaseBuffer(buffers_[--pages_]);
    });
}

}  // namespace quarry::index
