#include "kernels/search/id_set.h"

#include <algorithm>
#include <bit>

namespace quarry::search {

IdSet::IdSet(std::span<const std::uint64_t> words, unsigned stride_bits)
    : words_(words.begin(), words.end()), stride_bits_(stride_bits), size_(words.size()) {
    if (stride_bits == kList) return;
    size_ = 0;
    for (const std::uint64_t word : words) size_ += std::popcount(word);
}

// Clearing 512 bytes takes about as long as sorting one id.
void IdSet::add(std::uint64_t id) {
    if (stride_bits_ != kList) return set(id);
    words_.push_back(id);
    sealed_ = false;
    if (words_.size() >= 1024 && std::has_single_bit(words_.size()))
        make_dense(512 * words_.size());
}

void IdSet::seal() {
    if (stride_bits_ != kList || sealed_) return;
    std::ranges::sort(words_);
    words_.erase(std::ranges::unique(words_).begin(), words_.end());
    size_ = words_.size();
    sealed_ = true;
}

bool IdSet::lists(std::uint64_t id) const { return std::ranges::binary_search(words_, id); }

std::optional<std::uint64_t> IdSet::next(std::uint64_t from) const {
    if (stride_bits_ == kList) {
        const auto found = std::ranges::lower_bound(words_, from);
        return found != words_.end() ? std::optional(*found) : std::nullopt;
    }
    if ((from & 0xffff) >> stride_bits_ != 0) from = (from | 0xffff) + 1;
    const std::uint64_t first = bit_of(from, stride_bits_);
    std::uint64_t wanted = ~std::uint64_t{0} << first % 64;
    for (std::size_t i = first / 64; i < words_.size(); ++i, wanted = ~std::uint64_t{0}) {
        if ((words_[i] & wanted) == 0) continue;
        const std::uint64_t bit = 64 * i + std::countr_zero(words_[i] & wanted);
        return bit >> stride_bits_ << 16 | (bit & ((1U << stride_bits_) - 1));
    }
    return std::nullopt;
}

void IdSet::make_dense(std::size_t bytes) {
    if (stride_bits_ != kList) return;
    std::uint64_t last = 0;
    std::uint64_t offsets = 0;
    for (const std::uint64_t id : words_) {
        last = std::max(last, id);
        offsets |= id & 0xffff;
    }
    const auto stride_bits = static_cast<unsigned>(std::bit_width(offsets));
    if (bit_of(last, stride_bits) / 8 <= bytes) lay_out(stride_bits);
}

void IdSet::lay_out(unsigned stride_bits) {
    IdSet wider({}, stride_bits);
    if (stride_bits_ == kList) {
        for (const std::uint64_t id : words_) wider.set(id);
    } else {
        for (auto id = next(0); id; id = next(*id + 1)) wider.set(*id);
    }
    *this = std::move(wider);
}

// NOLINTNEXTLINE(misc-no-recursion): the wider bitmap has room
void IdSet::set(std::uint64_t id) {
    if ((id & 0xffff) >> stride_bits_ != 0) lay_out(std::bit_width(id & 0xffff));
    const std::uint64_t bit = bit_of(id, stride_bits_);
    if (bit / 64 >= words_.size()) words_.resize(bit / 64 + 1);
    size_ += ~words_[bit / 64] >> bit % 64 & 1;
    words_[bit / 64] |= std::uint64_t{1} << bit % 64;
}

}  // namespace quarry::search
