#include "kernels/approximate/inverted_lists.h"

#include <algorithm>
#include <ranges>

namespace quarry::approximate {
namespace {

constexpr std::size_t kListBlockRows = BlockLayout::kRows;

// In the place of a first list.
constexpr std::uint32_t kBlank = UINT32_MAX;
constexpr std::uint32_t kOutlier = UINT32_MAX - 1;

// One row of a list.
struct Cell {
    std::byte* block;
    std::size_t lane;
    const BlockLayout& layout;

    Cell(InvertedLists::List& list, std::size_t row, const BlockLayout& own)
        : block(&list.blocks[row / kListBlockRows * own.block_bytes()]),
          lane(row % kListBlockRows),
          layout(own) {}

    std::byte& bits(std::size_t byte) const { return block[byte * kListBlockRows + lane]; }
    float& base() const { return reinterpret_cast<float*>(block + layout.bases_at())[lane]; }
    float& scale() const { return reinterpret_cast<float*>(block + layout.scales_at())[lane]; }
    std::uint32_t& place() const {
        return reinterpret_cast<std::uint32_t*>(block + layout.places_at())[lane];
    }

    void take(const Cell& other) const {
        for (std::size_t byte = 0; byte < layout.bytes_per_row; ++byte)
            bits(byte) = other.bits(byte);
        base() = other.base();
        scale() = other.scale();
        place() = other.place();
    }
};

}  // namespace

std::optional<IndexTiles::Found> IndexTiles::find(std::uint32_t place) const {
    if (place / kMaxTileRows >= segments.size()) return std::nullopt;
    const SegmentTiles& own = segments[place / kMaxTileRows];
    const std::uint32_t slot = place % kMaxTileRows;
    if (own.base != SegmentTiles::kNone) {
        const TileView& tile = tile_refs[own.base].tile;
        const std::uint32_t row = own.is_dense
                                      ? slot
                                      : *std::ranges::partition_point(
                                            std::views::iota(0U, tile.rows()),
                                            [&](std::uint32_t i) { return tile.slot(i) < slot; });
        if (row < tile.rows() && (own.is_dense || tile.slot(row) == slot) && !tile.is_removed(row))
            return Found{own.base, row};
    }
    for (std::uint32_t row = 0;
         own.recent != SegmentTiles::kNone && row < tile_refs[own.recent].tile.rows(); ++row) {
        if (tile_refs[own.recent].tile.slot(row) == slot) return Found{own.recent, row};
    }
    return std::nullopt;
}

InvertedLists::InvertedLists(Quantizer quantizer, std::uint64_t seed, std::uint32_t bits)
    : quantizer_(std::move(quantizer)),
      rotation_(quantizer_->dimensions(), bits, seed),
      layout_{rotation_.bits() / 8},
      rotated_centroids_(rotation_.bits()) {}

InvertedLists::InvertedLists(const Quantizer& quantizer, std::uint64_t seed, Model model)
    : InvertedLists(quantizer, seed, Rotation::whole_bits(quantizer->dimensions())) {
    const CodeArray centroids = model_.emplace(std::move(model)).centroids.codes();
    lists_.resize(centroids.size);
    rotated_centroids_.resize(centroids.size * rotation_.bits());
    std::vector<float> point(centroids.dimensions);
    std::vector<float> scratch;
    for (std::size_t i = 0; i < centroids.size; ++i) {
        decode(centroids[i], point);
        rotation_.rotate(
            point, std::span(rotated_centroids_).subspan(i * rotation_.bits(), rotation_.bits()),
            scratch);
    }
    bytes_ = centroids.size * (code_bytes(centroids.dimensions) + rotation_.bits() * sizeof(float) +
                               sizeof(List) + sizeof(float));
}

// A list has an eighth to spare at most, and a last block that is half full on average.
std::size_t InvertedLists::row_bytes(std::uint32_t dimensions, std::uint32_t bits) {
    const BlockLayout layout{ceil_div(bits != 0 ? bits : Rotation::whole_bits(dimensions), 8U)};
    return (bits != 0 ? 1 : 2) * layout.block_bytes() * 5 / 4 / kListBlockRows + sizeof(Member);
}

std::uint64_t InvertedLists::version(std::uint32_t segment) const {
    const std::lock_guard lock(versions_mutex_);
    return segment < versions_.size() ? versions_[segment] : 0;
}

std::shared_lock<std::shared_mutex> InvertedLists::read() const {
    turnstile_.lock();
    turnstile_.unlock();
    return std::shared_lock(mutex_);
}

// For some rows of a tile, each with room for two lists.
struct InvertedLists::Encoded {
    std::vector<std::uint32_t> rows;
    std::vector<Member> members;
    std::vector<BitFactors> factors;
    std::vector<std::uint8_t> bits;
};

InvertedLists::Encoded InvertedLists::encode(const Update& update, std::uint64_t known,
                                             Executor& executor) const {
    Encoded encoded;
    for (std::uint32_t row = 0; row < update.tile.rows(); ++row) {
        if (update.notes[row].stamp > known) encoded.rows.push_back(row);
    }
    encoded.members.resize(encoded.rows.size());
    encoded.factors.resize(2 * encoded.rows.size());
    encoded.bits.resize(encoded.factors.size() * layout_.bytes_per_row);
    executor.run_ranges(encoded.rows.size(), 256, [&](std::size_t begin, std::size_t end) {
        std::optional<Labeller> labeller;
        if (model_) labeller.emplace(*model_);
        std::vector<float> point(quantizer_->dimensions());
        std::vector<float> centroid(point.size());
        std::vector<float> rotated(rotation_.bits());
        std::vector<float> scratch;
        for (std::size_t i = begin; i < end; ++i) {
            const std::byte* code = update.tile.code(encoded.rows[i]);
            Labels labels = update.notes[encoded.rows[i]].labels;
            if (const search::RowCode header = search::RowCode::at(code); !header.is_regular()) {
                encoded.members[i] = {std::isnan(header.norm) ? kBlank : kOutlier};
                continue;
            }
            bool is_new = false;
            if (!labeller) {
                labels = {update.segment + 1};
            } else if (!update.has_labels || labels.first == kNoList ||
                       labels.first == labels.second ||
                       std::max(labels.first, labels.second) > model_->lists()) {
                labels = labeller->labels(code);
                is_new = true;
            }
            encoded.members[i] = {labels.first, labels.second, is_new};
            decode(code, point);
            rotation_.rotate(point, rotated, scratch);
            for (std::size_t at = 2 * i; const std::uint32_t list : {labels.first, labels.second}) {
                if (list == kNoList) continue;
                if (model_) decode(model_->centroids.codes()[list - 1], centroid);
                const auto rotated_centroid =
                    std::span(rotated_centroids_)
                        .subspan(model_ ? (list - 1) * rotated.size() : 0, rotated.size());
                encoded.factors[at] =
                    encode_bits({point, rotated, centroid, rotated_centroid}, curvature(),
                                &encoded.bits[at * layout_.bytes_per_row]);
                ++at;
            }
        }
    });
    return encoded;
}

void InvertedLists::resize(List& list, std::uint32_t rows) {
    const std::size_t blocks = ceil_div<std::size_t>(rows, kListBlockRows);
    const std::size_t bytes = blocks * layout_.block_bytes();
    const std::size_t had = list.blocks.capacity();
    if (bytes > had) list.blocks.reserve((blocks + blocks / 8) * layout_.block_bytes());
    list.blocks.resize(bytes);
    if (bytes < had / 2) list.blocks.shrink_to_fit();
    bytes_ += list.blocks.capacity() - had;
    list.rows = rows;
}

void InvertedLists::append(std::uint32_t list, const std::uint8_t* bits, BitFactors factors,
                           std::uint32_t place) {
    List& own = lists_[list - 1];
    ++own.changes;
    if (own.rows % kListBlockRows == 0) {
        resize(own, own.rows + 1);
    } else {
        ++own.rows;
    }
    const Cell cell(own, own.rows - 1, layout_);
    for (std::size_t byte = 0; byte < layout_.bytes_per_row; ++byte)
        cell.bits(byte) = std::byte{bits[byte]};
    cell.base() = factors.base;
    cell.scale() = factors.scale;
    cell.place() = place;
}

// Each list that has any of them is gone through once.
void InvertedLists::erase(std::uint32_t segment, std::span<const std::uint32_t> slots) {
    if (slots.empty()) return;
    std::vector<Member>& members = members_[segment];
    std::vector<bool> is_erased(members.size());
    std::vector<std::uint32_t> numbers;
    for (const std::uint32_t slot : slots) {
        is_erased[slot] = true;
        new_rows_ -= members[slot].is_new ? 1 : 0;
        for (const std::uint32_t list :
             {members[slot].first, std::uint32_t{members[slot].second}}) {
            if (list == kBlank || list == kOutlier) {
                --(list == kBlank ? blanks_ : outliers_);
            } else if (list != kNoList) {
                numbers.push_back(list);
            }
        }
    }
    std::ranges::sort(numbers);
    numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
    for (const std::uint32_t number : numbers) {
        List& list = lists_[number - 1];
        ++list.changes;
        std::uint32_t rows = list.rows;
        for (std::uint32_t row = rows; row-- > 0;) {
            const Cell cell(list, row, layout_);
            const std::uint32_t slot = cell.place() % kMaxTileRows;
            if (cell.place() / kMaxTileRows != segment || !is_erased[slot]) continue;
            cell.take(Cell(list, --rows, layout_));
        }
        resize(list, rows);
    }
    for (const std::uint32_t slot : slots) members[slot] = {};
}

void InvertedLists::update(const Update& update, Executor& executor) {
    const std::uint32_t segment = update.segment;
    std::uint64_t known = version(segment);
    if (known < update.since || known >= update.version || segment >= kMaxSegments) return;
    const Encoded encoded = encode(update, known, executor);

    const std::lock_guard waiting(turnstile_);
    writer_waits_ = true;
    const std::lock_guard lock(mutex_);
    writer_waits_ = false;
    if (known = version(segment); known >= update.version) return;
    members_.resize(std::max<std::size_t>(members_.size(), segment + 1));
    if (!model_) lists_.resize(members_.size());
    std::vector<Member>& members = members_[segment];

    // The slots whose rows stay: those that are still filled, and have not been filled again.
    if (update.since == 0 || !update.occupied.empty()) {
        std::vector<bool> stays(members.size());
        for_each_bit(update.occupied, [&](std::uint32_t slot) {
            if (slot < stays.size()) stays[slot] = true;
        });
        for (std::uint32_t row = 0; row < update.tile.rows(); ++row) {
            if (update.tile.slot(row) < stays.size())
                stays[update.tile.slot(row)] = update.notes[row].stamp <= known;
        }
        std::vector<std::uint32_t> gone;
        for (std::uint32_t slot = 0; slot < members.size(); ++slot) {
            if (!stays[slot] && members[slot].first != kNoList) gone.push_back(slot);
        }
        erase(segment, gone);
    }

    const std::size_t had = members.capacity();
    if (update.since == 0) members.reserve(update.tile.rows());
    for (std::size_t i = 0; i < encoded.rows.size(); ++i) {
        if (update.notes[encoded.rows[i]].stamp <= known) continue;
        const std::uint32_t slot = update.tile.slot(encoded.rows[i]) % kMaxTileRows;
        members.resize(std::max<std::size_t>(members.size(), slot + 1));
        members[slot] = encoded.members[i];
        const std::uint32_t first = members[slot].first;
        const std::uint32_t second = members[slot].second;
        new_rows_ += members[slot].is_new ? 1 : 0;
        if (first == kBlank || first == kOutlier) {
            ++(first == kBlank ? blanks_ : outliers_);
            continue;
        }
        for (std::size_t at = 2 * i; const std::uint32_t list : {first, second}) {
            if (list != kNoList)
                append(list, &encoded.bits[at * layout_.bytes_per_row], encoded.factors[at],
                       segment * kMaxTileRows + slot);
            ++at;
        }
    }
    bytes_ += (members.capacity() - had) * sizeof(Member);

    const std::lock_guard versions(versions_mutex_);
    versions_.resize(members_.size());
    versions_[segment] = update.version;
}

}  // namespace quarry::approximate
