// Puts a parent's key into a row.
#pragma once

#include "extension/generate/cast.h"
#include "extension/populate/lines.h"
#include "extension/populate/parent_keys.h"
#include "kernels/generate/permutation.h"

namespace quarry::populate {

// A row under way, by the positions of the target's columns.
using Row = std::span<NullableDatum>;

// Parents that are generated again from their numbers, in the place of stored keys.
struct NumberedParents {
    std::uint64_t count;
    std::function<std::vector<generate::Datums>(std::span<const ChildLines::Line>)> keys;
};

class Reference {
public:
    Reference(const Target& child, const Source& source, std::shared_ptr<const ParentKeys> keys,
              std::optional<NumberedParents> numbered, generate::RowRange range,
              std::uint64_t seed);

    // How many keys a row may have to choose among.
    std::uint64_t choices() const { return numbered_ ? numbered_->count : keys_.largest_group(); }
    // Whether the columns hold the parent's values unchanged.
    bool copies_exactly() const { return copies_exactly_; }

    // Null unless each parent has its own number of rows.
    ChildLines* lines() const { return lines_.get(); }

    // Whether a row's parent follows from the row's number alone, and no row lacks one.
    bool fills_blocks() const { return fills_blocks_; }
    // For such a reference. It takes and gives the columns that it fills, of which the first say
    // which are to be NULL, and allocates in the current memory context.
    std::vector<generate::Datums> fill_block(std::int64_t first_row, std::size_t rows,
                                             std::span<const generate::Datums> masks);

    // These raise PostgreSQL's errors.

    void start_block(std::int64_t first_row, std::size_t rows);

    // The columns to be filled say which are to be NULL. A further attempt takes another parent.
    // Returns false if there is none.
    bool fill(Row row, std::size_t number, std::uint64_t attempt = 0);

private:
    struct Shape;
    struct Part {
        std::size_t column;
        std::string name;
        bool nullable;
        generate::Cast cast;  // to the parent's type if it is given, else from it
        std::size_t own;      // in a hierarchy, the column that it refers to

        NullableDatum converted(NullableDatum value) const;  // its errors name the column
    };

    std::span<const Part> filled() const { return std::span(parts_).subspan(source_.given); }
    std::uint64_t draw(std::uint64_t row, std::uint64_t count);
    void rank_parents(Shape& shape) const;
    std::uint64_t by_shape(const Shape& shape, std::uint64_t row) const;
    std::optional<std::uint64_t> choose(ParentKeys::Range group, std::size_t number, bool hidden);
    bool fill_from_above(Row row, std::size_t number, ParentKeys::Range group,
                         std::uint64_t attempt);
    void copy(std::uint64_t key, Row row, bool to_null) const;
    bool leave_null(Row row) const;

    const Source& source_;
    std::shared_ptr<const ParentKeys> store_;
    const ParentKeys& keys_ = *store_;
    std::optional<NumberedParents> numbered_;
    std::uint64_t seed_;
    bool hierarchy_;
    bool copies_exactly_ = true;
    bool fills_blocks_;
    std::vector<Part> parts_;

    std::int64_t first_row_ = 0;
    std::vector<std::uint64_t> digits_;             // of the block
    std::uint64_t turn_ = 0;                        // of a one-to-one key
    std::map<std::uint64_t, std::uint64_t> turns_;  // the same for each group, if columns are given
    generate::Permutation order_;
    std::optional<generate::Sampler> zipf_;
    std::uint64_t zipf_size_ = 0;
    std::unique_ptr<ChildLines> lines_;

    // Of a reference with the shape of a live one, whose rows are given its quantiles.
    struct Shape {
        generate::RowRange range;
        generate::Permutation quantiles;
        std::vector<std::uint64_t> frequent = {};  // parents, by their number
        std::vector<std::uint64_t> ends = {};      // of their quantiles
        std::uint64_t others = 0;                  // how many further parents are used
        // Those are next in order_, but for any that is frequent.
        std::map<std::uint64_t, std::uint64_t> stand_ins = {};
    };
    std::optional<Shape> shape_;
};

}  // namespace quarry::populate
