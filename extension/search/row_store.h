// Rows that are read many times, in turn or by their numbers. Past work_mem they spill.
#pragma once

#include "extension/pg/spill.h"
#include "kernels/core/tile.h"

namespace quarry::search {

class RowStore {
public:
    std::size_t size() const { return ends_.size() - 1; }

    // All rows are added before the first is read.
    void add(const Row& row) {
        const Head head{row.id, static_cast<std::uint32_t>(row.values.size()),
                        static_cast<std::uint32_t>(row.payload.size())};
        for (const std::string_view part :
             {pg::field_of(head), pg::bytes_of(row.values), row.payload})
            held_.insert(held_.end(), part.begin(), part.end());
        held_.resize(round_up(held_.size(), alignof(Head)));
        ends_.push_back(file_.size() + held_.size());
        if (held_.size() < work_mem * kKiB) return;
        file_.append(std::as_bytes(std::span(held_)));
        held_.clear();
    }

    // It lasts until the next call. Reads up to `ahead` bytes of the rows that follow with it.
    Row at(std::size_t number, std::size_t ahead) {
        const std::uint64_t begin = ends_[number];
        const std::uint64_t end = ends_[number + 1];
        const bool is_held = begin >= file_.size();
        if (!is_held && (begin < window_at_ || end > window_at_ + window_.size())) {
            window_.resize(std::min(end + ahead, file_.size()) - begin);
            file_.read(window_at_ = begin, std::as_writable_bytes(std::span(window_)));
        }
        std::string_view record(
            is_held ? &held_[begin - file_.size()] : &window_[begin - window_at_], end - begin);
        const auto head = pg::take<Head>(record);
        const auto values = pg::take_array<float>(record, head.values);
        return {head.id, 0, values, record.substr(0, head.payload_bytes)};
    }

private:
    struct Head {
        std::uint64_t id;
        std::uint32_t values;
        std::uint32_t payload_bytes;
    };

    pg::TempFile file_;
    std::vector<char> held_;  // what follows the file's rows
    std::vector<std::uint64_t> ends_{0};
    std::vector<char> window_;
    std::uint64_t window_at_ = 0;
};

}  // namespace quarry::search
