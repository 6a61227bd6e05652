// Some rows of one table, by their ids: a block's number above 16 bits of offset.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace quarry::search {

// It is a list while that is much the smaller, and otherwise a bitmap.
class IdSet {
public:
    IdSet() = default;
    // From the words() and stride_bits() of another.
    IdSet(std::span<const std::uint64_t> words, unsigned stride_bits);

    void add(std::uint64_t id);
    // Call it between the last add() and anything below.
    void seal();

    std::uint64_t size() const { return size_; }
    // So that going through it is faster than looking up the rows of its table.
    bool is_sparse() const { return size_ <= 2 * words_.size(); }
    bool contains(std::uint64_t id) const {
        if (stride_bits_ == kList) return lists(id);
        const std::uint64_t bit = bit_of(id, stride_bits_);
        return (id & 0xffff) >> stride_bits_ == 0 && bit / 64 < words_.size() &&
               (words_[bit / 64] >> bit % 64 & 1) != 0;
    }
    // The least id that is at least `from`.
    std::optional<std::uint64_t> next(std::uint64_t from) const;

    std::span<const std::uint64_t> words() const { return words_; }
    unsigned stride_bits() const { return stride_bits_; }

    // Becomes a bitmap, which is faster to look in, if that takes no more than `bytes`.
    void make_dense(std::size_t bytes);

private:
    static constexpr unsigned kList = 64;

    static std::uint64_t bit_of(std::uint64_t id, unsigned stride_bits) {
        return id >> 16 << stride_bits | (id & 0xffff);
    }
    bool lists(std::uint64_t id) const;
    void lay_out(unsigned stride_bits);
    void set(std::uint64_t id);

    std::vector<std::uint64_t> words_;
    unsigned stride_bits_ = kList;  // a bitmap has 2^this bits for each block
    std::uint64_t size_ = 0;
    bool sealed_ = true;
};

}  // namespace quarry::search
