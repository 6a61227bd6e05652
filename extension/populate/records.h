// Bytes that are written once and then read at random: in memory up to a limit, and else in a
// mapped temporary file.
#pragma once

#include <memory>
#include <vector>

#include "engine/protocol/wire.h"
#include "extension/pg/temp_file.h"

namespace quarry::populate {

class Records {
public:
    explicit Records(std::size_t memory = 0) : memory_(memory) {}

    std::uint64_t size() const { return (file_ ? file_->size() : 0) + held_.size(); }

    void append(std::span<const std::byte> record) {
        if (held_.size() + record.size() > held_.capacity()) make_room(record.size());
        held_.insert(held_.end(), record.begin(), record.end());
    }

    // After the last is appended.
    void finish() {
        if (file_) {
            file_->append(held_);
            held_ = std::vector<std::byte>();
        }
        data_ = file_ ? file_->map().data() : held_.data();
    }
    const std::byte* data() const { return data_; }

    // For parallel workers, which share the file. The message must outlive this.
    void save(protocol::Writer& out) const {
        out.put(file_ != nullptr);
        file_ ? out.put(file_->name()) : out.put_array<std::byte>(held_);
    }
    void restore(protocol::Message& in) {
        if (in.get<bool>()) {
            file_ = std::make_unique<pg::TempFile>();
            file_->borrow(in.get<pg::TempFile::Name>());
            data_ = file_->map().data();
        } else {
            data_ = in.get_array<std::byte>().data();
        }
    }

private:
    void make_room(std::size_t more) {
        const std::size_t limit = std::max<std::size_t>(memory_, 64 * kKiB);
        if (held_.size() + more > limit) {
            if (!file_) (file_ = std::make_unique<pg::TempFile>())->make_shareable();
            file_->append(held_);
            held_.clear();
        }
        held_.reserve(std::max(more, std::min(limit, 2 * (held_.size() + more))));
    }

    std::size_t memory_;
    std::vector<std::byte> held_;
    std::unique_ptr<pg::TempFile> file_;
    const std::byte* data_ = nullptr;
};

}  // namespace quarry::populate
