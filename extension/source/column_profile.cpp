#include "extension/source/column_profile.h"

#include <bit>

#include "extension/source/key_columns.h"

namespace quarry::source {

void IntegerSet::add_block(const Block& block) {
    constexpr std::size_t kMaxBlocks = 1 << 18;  // 10 MB, for 16 million numbers
    std::uint64_t& bits = blocks_[block.number];
    not_serial_ |= (bits & block.bits) != 0 || blocks_.size() > kMaxBlocks;
    distinct_ += std::popcount(block.bits & ~bits);
    bits |= block.bits;
}

bool IntegerSet::serial() const {
    constexpr std::uint64_t kMinRows = 50;  // fewer measurements may all differ by chance
    if (not_serial_ || distinct_ < kMinRows) return false;
    const auto [first, last] = std::ranges::minmax_element(blocks_);
    const __int128_t range = __int128_t{last->first - first->first + 1} * 64 -
                             std::countr_zero(first->second) - std::countl_zero(last->second);
    return range <= __int128_t{2} * distinct_;
}

void IntegerSet::save(protocol::Writer& out) const {
    std::vector<Block> blocks;
    for (const auto& [number, bits] : blocks_) {
        if (!not_serial_ || blocks.size() <= kFewValues) blocks.push_back({number, bits});
    }
    out.put(not_serial_).put_array<Block>(blocks);
}

void IntegerSet::combine(protocol::Message& saved) {
    not_serial_ |= saved.get<bool>();
    for (const Block& block : saved.get_array<Block>()) {
        if (!settled()) add_block(block);
    }
}

ColumnProfile::ColumnProfile(Relation relation, pg::Column column, bool named, const char* argument)
    : relation_(relation),
      column_(std::move(column)),
      type_(ColumnType::of(column_.type)),
      named_(named),
      argument_(argument) {
    if (!named && type_->is_integer()) integers_.emplace();
}

std::vector<ColumnProfile> ColumnProfile::of(Relation relation, const ChosenColumns& chosen,
                                             const char* argument) {
    std::vector<ColumnProfile> profiles;
    std::size_t sharing = 0;
    for (const pg::Column& column : chosen.columns) {
        profiles.push_back({relation, column, chosen.named, argument});
        sharing += profiles.back().type().ordered() ? 0 : 1;
    }
    const Categories::Limits limits{
        kMaxCategories,
        std::max(maintenance_work_mem * kKiB / std::max<std::size_t>(sharing, 1), 16 * kKiB)};
    for (ColumnProfile& profile : profiles) {
        if (profile.type().ordered()) continue;
        profile.categories_ = std::make_unique<Categories>(profile.column_.type, limits);
    }
    return profiles;
}

void ColumnProfile::check_categories() const {
    if (!named_ || !categories_->overflowed()) return;
    const std::size_t found = categories_->size();
    throw Error(sqlstate::program_limit_exceeded,
                {concat("column ", pg::quoted(column_.name), " of ", pg::name_of(relation_),
                        " has too many different values to be a feature"),
                 found == kMaxCategories
                     ? concat("The limit is ", found, ".")
                     : concat("The first ", found, " fill its share of maintenance_work_mem."),
                 concat("Leave it out of ", argument_, ", or group its values in a view.")});
}

void ColumnProfile::save(protocol::Writer& out) const {
    out.put(nulls_).put(nans_);
    if (integers_) integers_->save(out);
    if (categories_) categories_->save(out);
}

std::vector<std::uint32_t> ColumnProfile::combine(protocol::Message& saved) {
    nulls_ += saved.get<std::uint64_t>();
    nans_ += saved.get<std::uint64_t>();
    if (integers_) integers_->combine(saved);
    if (!categories_) return {};
    std::vector<std::uint32_t> codes = categories_->combine(saved);
    check_categories();
    return codes;
}

bool ColumnProfile::has_many_values(std::uint64_t rows) const {
    // A subset of categories with fewer rows each than this could learn the rows by heart.
    constexpr std::size_t kMinCategoryRows = 5;
    if (named_ || !categories_) return false;
    const std::size_t found = categories_->size();
    return categories_->overflowed() ||
           (found > kFewValues && found * kMinCategoryRows > rows - nulls_);
}

// A serial number that nothing else marks as an identifier stays if there is no other column.
std::vector<bool> ColumnProfile::usable(std::span<const ColumnProfile> profiles, std::uint64_t rows,
                                        LeftOut& left_out) {
    std::vector<std::optional<LeftOut::Reason>> reasons(profiles.size());
    std::vector<bool> serial(profiles.size());
    bool any_other = false;
    for (std::size_t i = 0; const ColumnProfile& one : profiles) {
        if (one.has_many_values(rows)) reasons[i] = LeftOut::Reason::many_values;
        if (one.integers_ && one.integers_->many()) {
            if (looks_like_identifier(one.relation_, one.column_))
                reasons[i] = LeftOut::Reason::identifier;
            serial[i] = one.integers_->serial();
        }
        any_other |= !reasons[i] && !serial[i];
        ++i;
    }
    std::vector<bool> kept(profiles.size());
    for (std::size_t i = 0; i < profiles.size(); ++i) {
        const std::optional<LeftOut::Reason> reason =
            serial[i] && any_other ? LeftOut::Reason::identifier : reasons[i];
        if (reason) left_out.add(*reason, profiles[i].column_);
        kept[i] = !reason;
    }
    return kept;
}

}  // namespace quarry::source
