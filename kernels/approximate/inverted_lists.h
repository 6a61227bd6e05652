// The 1-bit codes of an index's rows, list by list. A row is in two lists, or under lsh in one that
// its segment decides. Rows never move in the index: a list holds their places, and is patched as
// they come and go. Any thread may use it. Each list has its own lock, since under a single one an
// insert waits for every search that has lost its core, and all new searches wait for the insert.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "kernels/approximate/rabitq.h"
#include "kernels/approximate/route.h"
#include "kernels/core/guarded.h"
#include "kernels/core/layout.h"
#include "kernels/search/centring.h"

namespace quarry::approximate {

// A row's place is its segment times kMaxTileRows, plus its slot.
inline constexpr std::size_t kMaxSegments = (std::size_t{1} << 32) / kMaxTileRows;

// Where a segment's rows are among some tiles.
struct SegmentTiles {
    static constexpr std::uint32_t kNone = UINT32_MAX;

    std::uint32_t base = kNone;  // in the order of their slots
    std::uint32_t recent = kNone;
    bool is_dense = false;  // each row of the base is in the slot of its number
    std::uint64_t version = 0;
    std::uint64_t base_version = 0;  // at which the base was loaded
};

struct IndexTiles {
    std::span<const TileRef> tile_refs;
    std::span<const SegmentTiles> segments;
    std::uint64_t rows = 0;

    struct Found {
        std::uint32_t tile;
        std::uint32_t row;
    };
    std::optional<Found> find(std::uint32_t place) const;
};

class InvertedLists {
public:
    using Quantizer = std::shared_ptr<const search::CentringTransform>;

    InvertedLists(const Quantizer& quantizer, std::uint64_t seed, Model model);
    // For lsh.
    InvertedLists(const Quantizer& quantizer, std::uint64_t seed, std::uint32_t bits);

    // About what a row takes. `bits` is 0 for lists.
    static std::size_t row_bytes(std::uint32_t dimensions, std::uint32_t bits);
    std::size_t bytes() const { return bytes_; }

    // 0 if it has never had the segment.
    std::uint64_t version(std::uint32_t segment) const;

    // All of a segment if `since` is 0, or else its new rows, with the marks of its filled slots if
    // any have been emptied. The tile has its codes.
    struct Update {
        std::uint32_t segment;
        std::uint64_t since;
        std::uint64_t version;
        TileView tile;
        std::span<const RowNote> notes;
        std::span<const std::uint64_t> occupied;
        bool has_labels;  // whether those of the notes are of this model
    };
    // Does nothing if it has a later version of the segment, or none as late as `since`.
    void update(const Update& update, Executor& executor);

    const search::CentringTransform& quantizer() const { return *quantizer_; }
    float curvature() const { return curvature_of(quantizer_->metric()); }
    const Rotation& rotation() const { return rotation_; }
    BlockLayout layout() const { return layout_; }
    const Model* model() const { return model_ ? &*model_ : nullptr; }

    struct List {
        std::vector<std::byte> blocks;
        std::uint32_t rows = 0;
        std::uint32_t changes = 0;
    };
    std::span<const Guarded<List>> lists() const { return lists_; }  // from list 1 on

    // A row's lists.
    struct Member {
        std::uint32_t first = kNoList;
        std::uint32_t second : 31 = kNoList;
        bool is_new : 1 = false;
    };
    struct Segments {
        std::vector<std::uint64_t> versions;
        std::vector<std::vector<Member>> members;  // by slot

        bool is_new(std::uint32_t place) const {
            const std::vector<Member>& own = members[place / kMaxTileRows];
            return place % kMaxTileRows < own.size() && own[place % kMaxTileRows].is_new;
        }
    };
    const Guarded<Segments>& segments() const { return segments_; }

    // Rows that the model's training has not seen.
    std::uint64_t new_rows() const { return new_rows_; }

    // Rows that are in no list, since the centred space cannot hold them.
    std::uint64_t blanks() const { return blanks_; }
    std::uint64_t outliers() const { return outliers_; }

private:
    struct Encoded;

    InvertedLists(Quantizer quantizer, Rotation rotation, std::size_t lists);

    Encoded encode(const Update& update, std::uint64_t known, Executor& executor) const;
    void count(Member member, int rows);
    void erase_gone(const Update& update, std::uint64_t known);
    void insert(const Update& update, std::uint64_t known, const Encoded& encoded);
    void append(std::uint32_t list, const std::uint8_t* bits, BitFactors factors,
                std::uint32_t place);
    void resize(List& list, std::uint32_t rows);

    Quantizer quantizer_;
    std::optional<Model> model_;
    Rotation rotation_;
    BlockLayout layout_;
    std::vector<float> rotated_centroids_;  // for lsh, of the origin

    // An update holds the one of its segment, and under that a single other lock at a time.
    std::array<std::mutex, 64> updating_;
    std::vector<Guarded<List>> lists_;
    Guarded<Segments> segments_;
    std::atomic<std::uint64_t> new_rows_ = 0;
    std::atomic<std::uint64_t> blanks_ = 0;
    std::atomic<std::uint64_t> outliers_ = 0;
    std::atomic<std::size_t> bytes_ = 0;
};

}  // namespace quarry::approximate
