#include "kernels/core/columns.h"

#include "kernels/core/payload.h"

namespace quarry {
namespace {

constexpr std::uint64_t kSignBit = std::uint64_t{1} << 63;

ColumnId::KeyBuffer key_bytes(std::int64_t value) {
    return bits_as<ColumnId::KeyBuffer>(__builtin_bswap64(value ^ kSignBit));
}

// Keys sort by this as far as their first eight bytes tell.
std::uint64_t prefix_of(std::string_view key) {
    std::uint64_t prefix = 0;
    key.copy(reinterpret_cast<char*>(&prefix), sizeof prefix);
    return __builtin_bswap64(prefix);
}

}  // namespace

std::string integer_key(std::int64_t value) {
    const ColumnId::KeyBuffer bytes = key_bytes(value);
    return {bytes.data(), bytes.size()};
}

std::optional<std::string_view> ColumnId::key_in(std::string_view payload,
                                                 KeyBuffer& buffer) const {
    const std::optional<std::string_view> value = payload_value(payload, position);
    if (!value || !is_integer) return value;
    if (value->empty() || value->size() > buffer.size()) throw damaged_payload();
    const std::size_t unused = buffer.size() - value->size();
    value->copy(&buffer[unused], value->size());
    buffer = key_bytes(bits_as<std::int64_t>(buffer) >> 8 * unused);
    return std::string_view(buffer.data(), buffer.size());
}

RankColumn::RankColumn(const TileView& tile, ColumnId id)
    : id_(id), ranks_(round_up(tile.rows(), 64U), -1) {
    struct Entry {
        std::uint64_t prefix;
        std::string_view rest;  // the whole key, unless the prefix is
        std::uint32_t row;
    };
    std::vector<Entry> entries;
    entries.reserve(tile.rows());
    ColumnId::KeyBuffer buffer{};
    for (std::uint32_t row = 0; row < tile.rows(); ++row) {
        if (const auto key = id.key_in(tile.payload(row), buffer))
            entries.push_back({prefix_of(*key), id.is_integer ? "" : *key, row});
    }
    const auto less = [](const Entry& a, const Entry& b) {
        return a.prefix != b.prefix ? a.prefix < b.prefix : a.rest < b.rest;
    };
    std::ranges::sort(entries, less);
    for (std::size_t i = 0; i < entries.size(); ++i) {
        if (i == 0 || less(entries[i - 1], entries[i])) {
            ++size_;
            if (!id.is_integer) starts_.push_back(static_cast<std::uint32_t>(keys_.size()));
            keys_ += id.key_in(tile.payload(entries[i].row), buffer).value_or("");
        }
        ranks_[entries[i].row] = static_cast<std::int16_t>(size_ - 1);
    }
    starts_.push_back(static_cast<std::uint32_t>(keys_.size()));
    std::ranges::replace(std::span(ranks_).first(tile.rows()), -1, size_);
    keys_.shrink_to_fit();
    starts_.shrink_to_fit();
}

std::size_t RankColumn::bytes() const {
    return sizeof *this + keys_.size() + std::span(starts_).size_bytes() + ranks().size_bytes();
}

bool ColumnCache::ids_ascend(const TileView& tile) {
    const std::lock_guard lock(mutex_);
    if (!ids_ascend_) {
        ids_ascend_ = true;
        for (std::uint32_t row = 1; row < tile.rows(); ++row)
            *ids_ascend_ &= tile.id(row - 1) < tile.id(row);
    }
    return *ids_ascend_;
}

const RankColumn& ColumnCache::get(const TileView& tile, ColumnId id) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(columns_, id, &RankColumn::id);
    if (found != columns_.end()) return *found;
    charge_(columns_.emplace_back(tile, id).bytes());
    return columns_.back();
}

}  // namespace quarry
