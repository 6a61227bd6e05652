#include "kernels/approximate/inverted_lists.h"

#include <algorithm>
#include <ranges>

namespace quarry::approximate {
namespace {

constexpr std::size_t kListBlockRows = BlockLayout::kRows;

// In the place of a first list.
constexpr std::uint32_t kBlank = UINT32_MAX;
constexpr std::uint32_t kOutlier = UINT32_MAX - 1;

std::array<std::uint32_t, 2> lists_of(InvertedLists::Member member) {
    if (member.first == kBlank || member.first == kOutlier) return {kNoList, kNoList};
    return {member.first, member.second};
}

// Under lsh, segments take these in turn.
constexpr std::uint32_t kLshLists = 512;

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

InvertedLists::InvertedLists(Quantizer quantizer, Rotation rotation, std::size_t lists)
    : quantizer_(std::move(quantizer)),
      rotation_(std::move(rotation)),
      layout_{rotation_.bits() / 8},
      rotated_centroids_(rotation_.bits()),
      lists_(lists),
      bytes_(lists * sizeof(Guarded<List>)) {}

InvertedLists::InvertedLists(const Quantizer& quantizer, std::uint64_t seed, std::uint32_t bits)
    : InvertedLists(quantizer, Rotation(quantizer->dimensions(), bits, seed), kLshLists) {}

InvertedLists::InvertedLists(const Quantizer& quantizer, std::uint64_t seed, Model model)
    : InvertedLists(
          quantizer,
          Rotation(quantizer->dimensions(), Rotation::whole_bits(quantizer->dimensions()), seed),
          model.lists()) {
    const CodeArray centroids = model_.emplace(std::move(model)).centroids.codes();
    rotated_centroids_.resize(centroids.size * rotation_.bits());
    std::vector<float> point(centroids.dimensions);
    std::vector<float> scratch;
    for (std::size_t i = 0; i < centroids.size; ++i) {
        decode(centroids[i], point);
        rotation_.rotate(
            point, std::span(rotated_centroids_).subspan(i * rotation_.bits(), rotation_.bits()),
            scratch);
    }
    bytes_ += centroids.size *
              (code_bytes(centroids.dimensions) + rotation_.bits() * sizeof(float) + sizeof(float));
}

// A list has an eighth to spare at most, and a last block that is half full on average.
std::size_t InvertedLists::row_bytes(std::uint32_t dimensions, std::uint32_t bits) {
    const BlockLayout layout{ceil_div(bits != 0 ? bits : Rotation::whole_bits(dimensions), 8U)};
    return (bits != 0 ? 1 : 2) * layout.block_bytes() * 5 / 4 / kListBlockRows + sizeof(Member);
}

std::uint64_t InvertedLists::version(std::uint32_t segment) const {
    const auto segments = segments_.read();
    return segment < segments->versions.size() ? segments->versions[segment] : 0;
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
                labels = {update.segment % kLshLists + 1};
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
    const auto own = lists_[list - 1].write();
    ++own->changes;
    if (own->rows % kListBlockRows == 0) {
        resize(*own, own->rows + 1);
    } else {
        ++own->rows;
    }
    const Cell cell(*own, own->rows - 1, layout_);
    for (std::size_t byte = 0; byte < layout_.bytes_per_row; ++byte)
        cell.bits(byte) = std::byte{bits[byte]};
    cell.base() = factors.base;
    cell.scale() = factors.scale;
    cell.place() = place;
}

void InvertedLists::count(Member member, int rows) {
    if (member.is_new) new_rows_ += rows;
    if (member.first == kBlank) blanks_ += rows;
    if (member.first == kOutlier) outliers_ += rows;
}

// A row stays if its slot is still filled, and has not been filled again. Each list that has any of
// the others is gone through once.
void InvertedLists::erase_gone(const Update& update, std::uint64_t known) {
    const std::vector<Member> members = segments_.read()->members[update.segment];
    std::vector<bool> stays(members.size());
    for_each_bit(update.occupied, [&](std::uint32_t slot) {
        if (slot < stays.size()) stays[slot] = true;
    });
    for (std::uint32_t row = 0; row < update.tile.rows(); ++row) {
        if (update.tile.slot(row) < stays.size())
            stays[update.tile.slot(row)] = update.notes[row].stamp <= known;
    }
    std::vector<std::uint32_t> numbers;
    for (std::size_t slot = 0; slot < members.size(); ++slot) {
        if (!stays[slot]) std::ranges::copy(lists_of(members[slot]), std::back_inserter(numbers));
    }
    std::ranges::sort(numbers);
    numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
    for (const std::uint32_t number : numbers) {
        if (number == kNoList) continue;
        const auto list = lists_[number - 1].write();
        ++list->changes;
        std::uint32_t rows = list->rows;
        for (std::uint32_t row = rows; row-- > 0;) {
            const Cell cell(*list, row, layout_);
            if (cell.place() / kMaxTileRows == update.segment &&
                !stays[cell.place() % kMaxTileRows])
                cell.take(Cell(*list, --rows, layout_));
        }
        resize(*list, rows);
    }
    const auto segments = segments_.write();
    for (std::size_t slot = 0; slot < members.size(); ++slot) {
        if (!stays[slot]) count(std::exchange(segments->members[update.segment][slot], {}), -1);
    }
}

// A row is a member before any list has it.
void InvertedLists::insert(const Update& update, std::uint64_t known, const Encoded& encoded) {
    const auto for_each_row = [&](const auto& take) {
        for (std::size_t i = 0; i < encoded.rows.size(); ++i) {
            if (update.notes[encoded.rows[i]].stamp > known)
                take(i, update.tile.slot(encoded.rows[i]) % kMaxTileRows);
        }
    };
    {
        const auto segments = segments_.write();
        std::vector<Member>& members = segments->members[update.segment];
        const std::size_t had = members.capacity();
        if (update.since == 0) members.reserve(update.tile.rows());
        for_each_row([&](std::size_t i, std::uint32_t slot) {
            members.resize(std::max<std::size_t>(members.size(), slot + 1));
            count(members[slot] = encoded.members[i], 1);
        });
        bytes_ += (members.capacity() - had) * sizeof(Member);
    }
    for_each_row([&](std::size_t i, std::uint32_t slot) {
        for (std::size_t at = 2 * i; const std::uint32_t list : lists_of(encoded.members[i])) {
            if (list != kNoList)
                append(list, &encoded.bits[at * layout_.bytes_per_row], encoded.factors[at],
                       update.segment * kMaxTileRows + slot);
            ++at;
        }
    });
}

void InvertedLists::update(const Update& update, Executor& executor) {
    const std::uint32_t segment = update.segment;
    std::uint64_t known = version(segment);
    if (known < update.since || known >= update.version || segment >= kMaxSegments) return;
    const Encoded encoded = encode(update, known, executor);

    const std::lock_guard lock(updating_.at(segment % updating_.size()));
    if (known = version(segment); known >= update.version) return;
    if (known == 0) {
        const auto segments = segments_.write();
        segments->members.resize(std::max<std::size_t>(segments->members.size(), segment + 1));
        segments->versions.resize(segments->members.size());
    }
    if (update.since == 0 || !update.occupied.empty()) erase_gone(update, known);
    insert(update, known, encoded);
    segments_.write()->versions[segment] = update.version;
}

}  // namespace quarry::approximate
