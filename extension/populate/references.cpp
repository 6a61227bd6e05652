#include "extension/populate/references.h"

#include <set>

namespace quarry::populate {
namespace {

constexpr auto kStream = static_cast<random::Stream>(2300);

}  // namespace

Reference::Reference(const Target& child, const Source& source,
                     std::shared_ptr<const ParentKeys> keys,
                     std::optional<NumberedParents> numbered, generate::RowRange range,
                     std::uint64_t seed)
    : source_(source),
      store_(std::move(keys)),
      numbered_(std::move(numbered)),
      seed_(generate::named_seed(seed, child.columns[source_.columns().back()].name)),
      hierarchy_(source_.key->parent == child.oid()),
      fills_blocks_(source.given == 0 && !hierarchy_ && !source.one_to_one &&
                    !source.key->closing && choices() > 0 &&
                    (source.per || source.places.size() == 1 || !source.key->match_full)),
      order_(std::max<std::uint64_t>(keys_.size(), 1), seed_) {
    for (const std::size_t place : source_.places) {
        const TargetColumn& column = child.columns[source_.key->columns[place]];
        const generate::ColumnType& theirs = keys_.type(parts_.size());
        const auto cast =
            parts_.size() < source_.given
                ? generate::Cast::find(column.type.base, -1, {theirs.base, -1})
                : generate::Cast::find(theirs.base, theirs.base_modifier, column.type);
        if (!cast) {
            throw generate::ColumnError(
                column.name,
                generate::mismatch(
                    concat("there is no cast between ", pg::call(format_type_be, column.type.oid),
                           " and the parent's ", pg::call(format_type_be, theirs.oid))));
        }
        copies_exactly_ &= pg::is_integer(theirs.base)
                               ? column.is_integer()
                               : column.type.base == theirs.base &&
                                     (column.type.base_modifier < 0 ||
                                      column.type.base_modifier == theirs.base_modifier);
        parts_.push_back({source_.key->columns[place], column.name, !column.not_null, *cast,
                          hierarchy_ ? child.position(source_.key->parent_columns[place]) : 0});
    }
    if (source_.per && child.per)
        lines_ = std::make_unique<ChildLines>(*child.per, choices(), seed);
    if ((source_.pick.n_distinct != 0 || !source_.pick.shares.empty()) && source_.given == 0 &&
        keys_.size() > 0 && range.rows > 0)
        rank_parents(shape_.emplace(Shape{range, {static_cast<std::uint64_t>(range.rows), seed_}}));
}

// A frequent parent is the one that `common` names, if the table has it.
void Reference::rank_parents(Shape& shape) const {
    const generate::Pick& pick = source_.pick;
    const std::uint64_t frequent = std::min<std::uint64_t>(pick.shares.size(), keys_.size());
    std::set<std::uint64_t> named;
    shape.frequent.assign(frequent, keys_.size());
    for (std::size_t i = 0; i < frequent && i < pick.common.size() && parts_.size() == 1; ++i) {
        const Datum key = generate::read_literal(pick.common[i], keys_.type(0).base, -1);
        const ParentKeys::Range found = pg::guard([&] { return keys_.find({&key, 1}); });
        if (!found.empty() && named.insert(found.begin).second) shape.frequent[i] = found.begin;
    }
    std::vector<std::uint64_t> spare;
    for (std::uint64_t i = 0; i < frequent; ++i) {
        if (named.erase(order_(i)) == 0) spare.push_back(order_(i));
    }
    auto next = spare.begin();
    for (const std::uint64_t parent : named) shape.stand_ins[parent] = *next++;
    const auto rows = static_cast<double>(shape.range.rows);
    double share = 0;
    for (std::size_t i = 0; i < frequent; ++i) {
        if (shape.frequent[i] == keys_.size()) shape.frequent[i] = *next++;
        shape.ends.push_back(std::llround(std::min(share += pick.shares[i], 1.0) * rows));
    }
    const auto all = static_cast<double>(keys_.size());
    const double used = pick.n_distinct == 0  ? all
                        : pick.n_distinct > 0 ? pick.n_distinct
                                              : -pick.n_distinct * rows;
    shape.others =
        std::max<std::uint64_t>(std::llround(std::clamp(used, 1.0, all)), frequent) - frequent;
}

std::uint64_t Reference::by_shape(const Shape& shape, std::uint64_t row) const {
    const std::uint64_t quantile = shape.quantiles((row - shape.range.first) % shape.range.rows);
    const std::size_t rank = std::ranges::upper_bound(shape.ends, quantile) - shape.ends.begin();
    if (rank < shape.frequent.size()) return shape.frequent[rank];
    if (shape.others == 0) return shape.frequent[quantile % rank];
    const std::uint64_t parent = order_(rank + quantile % shape.others);
    const auto stand_in = shape.stand_ins.find(parent);
    return stand_in == shape.stand_ins.end() ? parent : stand_in->second;
}

NullableDatum Reference::Part::converted(NullableDatum value) const {
    if (cast.changes_nothing()) return value;
    return generate::for_column(name, [&] { return pg::guard([&] { return cast(value); }); });
}

void Reference::start_block(std::int64_t first_row, std::size_t rows) {
    first_row_ = first_row;
    if (lines_) lines_->start_block(first_row, rows);
    if (!source_.digit) return;
    digits_.resize(rows);
    source_.digit->read(first_row, digits_);
}

std::uint64_t Reference::draw(std::uint64_t row, std::uint64_t count) {
    if (source_.pick.skew == 0) return random::Sequence({seed_, kStream, row}).below(count);
    if (!zipf_ || zipf_size_ != count) {
        zipf_.emplace(
            generate::Distribution::zipf,
            generate::Parameters{zipf_size_ = count, bits_as<std::uint64_t>(source_.pick.skew)},
            seed_);
    }
    return zipf_->draw(row) - 1;
}

// Frequent parents are scattered among the others. Parents that come later each get a row before
// any gets two, since they may need one that matches them to refer back to.
std::optional<std::uint64_t> Reference::choose(ParentKeys::Range group, std::size_t number,
                                               bool hidden) {
    const std::uint64_t count = group.end - group.begin;
    const std::uint64_t row = first_row_ + number;
    if (count == 0) return std::nullopt;
    if (lines_) return (*lines_)[number].parent;
    if (source_.digit) {
        return digits_[number] < count ? std::optional(group.begin + digits_[number])
                                       : std::nullopt;
    }
    if (source_.one_to_one && !hidden) {
        std::uint64_t& turn = source_.given == 0 ? turn_ : turns_[group.begin];
        if (turn == count) return std::nullopt;
        return source_.given == 0 ? order_(turn++) : group.begin + turn++;
    }
    if (shape_) return by_shape(*shape_, row);
    if (source_.given > 0) return group.begin + draw(row, count);
    if (source_.pick.skew > 0) return order_(draw(row, count));
    return source_.key->ahead ? order_(row % count) : draw(row, count);
}

void Reference::copy(std::uint64_t key, Row row, bool to_null) const {
    std::array<Datum, INDEX_MAX_KEYS> values;
    keys_.read(key, values.data());
    for (std::size_t i = source_.given; const Part& part : filled()) {
        row[part.column] =
            part.converted({values[i++], row[part.column].isnull || (to_null && part.nullable)});
    }
}

std::vector<generate::Datums> Reference::fill_block(std::int64_t first_row, std::size_t rows,
                                                    std::span<const generate::Datums> masks) {
    const std::size_t count = parts_.size();
    start_block(first_row, rows);
    const std::vector<generate::Datums> remade =
        numbered_ ? numbered_->keys(lines_->block()) : std::vector<generate::Datums>();
    std::vector<generate::Datums> columns(count);
    pg::guard([&] {
        auto* values = static_cast<Datum*>(palloc(count * rows * sizeof(Datum)));
        std::array<Datum, INDEX_MAX_KEYS> key;
        for (std::size_t number = 0; number < rows && !numbered_; ++number)
            keys_.prefetch(values[number] = choose({0, keys_.size()}, number, false).value_or(0));
        for (std::size_t number = 0; number < rows && !numbered_; ++number) {
            keys_.read(values[number], key.data());
            for (std::size_t i = 0; i < count; ++i) values[i * rows + number] = key[i];
        }
        for (std::size_t i = 0; i < count; ++i, values += rows) {
            if (numbered_) std::copy_n(remade[i].values, rows, values);
            columns[i] = {values, masks[i].nulls};
            if (parts_[i].cast.changes_nothing()) continue;
            generate::for_column(parts_[i].name, [&] {
                pg::guard([&] {
                    for (std::size_t number = 0; number < rows; ++number)
                        values[number] =
                            parts_[i].cast({values[number], masks[i].is_null(number)}).value;
                });
            });
        }
    });
    return columns;
}

bool Reference::leave_null(Row row) const {
    if (filled().empty() || !std::ranges::all_of(filled(), &Part::nullable)) return false;
    for (const Part& part : filled()) row[part.column] = part.converted({0, true});
    return true;
}

// A row's parent has a lesser key, so there is no loop. The least row is a root: it has NULL if it
// can, and else refers to itself.
bool Reference::fill_from_above(Row row, std::size_t number, ParentKeys::Range group,
                                std::uint64_t attempt) {
    std::array<Datum, INDEX_MAX_KEYS> own;
    bool has_key = true;
    for (std::size_t i = 0; i < parts_.size(); ++i) {
        own[i] = row[parts_[i].own].value;
        has_key &= !row[parts_[i].own].isnull;
    }
    const std::uint64_t self = has_key ? keys_.find({own.data(), parts_.size()}).begin : group.end;
    const std::uint64_t above = std::clamp(self, group.begin, group.end) - group.begin;
    const bool may_be_null =
        source_.key->match_full
            ? source_.given == 0 && std::ranges::all_of(filled(), &Part::nullable)
            : std::ranges::any_of(filled(), &Part::nullable);
    if (above <= attempt || (source_.one_to_one && !may_be_null)) {
        copy(std::clamp(self, group.begin, group.end - 1), row, may_be_null);
    } else if (source_.one_to_one) {
        copy(group.begin + above - 1, row, attempt > 0);
    } else {
        copy(group.begin + (draw(first_row_ + number, above) + attempt) % above, row, false);
    }
    return true;
}

bool Reference::fill(Row row, std::size_t number, std::uint64_t attempt) {
    std::array<Datum, INDEX_MAX_KEYS> given;
    bool unchecked = false;  // as a key is with a NULL in it
    for (std::size_t i = 0; i < source_.given; ++i) {
        const NullableDatum value = parts_[i].converted(row[parts_[i].column]);
        given[i] = value.value;
        unchecked |= value.isnull;
    }
    if (unchecked && (filled().empty() || leave_null(row))) return true;
    const ParentKeys::Range group = keys_.find({given.data(), unchecked ? 0 : source_.given});
    const bool all_or_none = source_.key->match_full;
    const bool may_be_null = !all_or_none || source_.given == 0;
    if (group.begin == group.end)
        return may_be_null && (!source_.digit || keys_.size() == 0) && leave_null(row);

    bool hidden = false;
    for (const Part& part : filled()) hidden |= row[part.column].isnull &= may_be_null;
    if (hidden && (all_or_none || filled().size() == 1) && leave_null(row)) return true;
    if (hierarchy_) return fill_from_above(row, number, group, attempt);

    std::optional<std::uint64_t> key = choose(group, number, hidden);
    if (!key) return !source_.digit && may_be_null && leave_null(row);
    if (!source_.one_to_one)
        key = group.begin + (*key - group.begin + attempt) % (group.end - group.begin);
    copy(*key, row, false);
    return true;
}

}  // namespace quarry::populate
