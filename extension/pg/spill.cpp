#include "extension/pg/spill.h"

namespace quarry::pg {
namespace {

// Small chunks are written together.
constexpr std::size_t kWriteBytes = 256 * kKiB;

// What a chunk in memory costs, with malloc's share and that of the lists that name it.
std::size_t cost(const std::vector<char>& chunk) { return chunk.capacity() + 96; }

void write_out(TempFile& file, std::vector<char>& pending) {
    if (!pending.empty()) file.append(std::as_bytes(std::span(pending)));
    pending.clear();
}

std::string_view take_record(std::string_view& chunk) {
    const auto length = take<std::uint32_t>(chunk);
    const std::string_view record = chunk.substr(0, length);
    chunk.remove_prefix(round_up<std::size_t>(length, sizeof length));
    return record;
}

std::string_view read_into(std::vector<char>& buffer, const TempFile& file, Spill::Link place) {
    if (buffer.size() < place.bytes) buffer.resize(place.bytes);
    file.read(place.offset, std::as_writable_bytes(std::span(buffer).first(place.bytes)));
    return {buffer.data(), place.bytes};
}

}  // namespace

void Spill::read_chain(const TempFile& file, Link last, const Visit& visit) {
    for (std::vector<char> buffer; last.bytes != 0;) {
        std::string_view bytes = read_into(buffer, file, {last.offset, last.bytes + sizeof last});
        visit(bytes.substr(0, last.bytes));
        bytes.remove_prefix(last.bytes);
        last = take<Link>(bytes);
    }
}

// Full chunks go first. So the chunks of a single stream end at the same places whatever the
// memory.
void Spill::make_room() {
    std::vector<char> pending;
    for (Stream* stream : holding_) stream->release(stream->held_.size() - 1, pending);
    if (held_bytes_ > memory_bytes_ / 2 && holding_.size() > 1) {
        for (Stream* stream : std::exchange(holding_, {})) stream->release(1, pending);
    }
    write_out(file_, pending);
}

Spill::Stream::~Stream() {
    spill_->holding_.erase(this);
    for (const std::vector<char>& chunk : held_) spill_->held_bytes_ -= cost(chunk);
}

// Moves the first chunks from memory to `pending`, which is on its way to the file.
void Spill::Stream::release(std::size_t chunks, std::vector<char>& pending) {
    for (std::vector<char>& chunk : std::span(held_).first(chunks)) {
        const Link place{spill_->file_.size() + pending.size(), chunk.size()};
        const std::string_view link = field_of(last_);
        pending.insert(pending.end(), chunk.begin(), chunk.end());
        pending.insert(pending.end(), link.begin(), link.end());
        last_ = place;
        if (pending.size() >= kWriteBytes) write_out(spill_->file_, pending);
    }
    for (const std::vector<char>& chunk : std::span(held_).first(chunks))
        spill_->held_bytes_ -= cost(chunk);
    held_.erase(held_.begin(), held_.begin() + static_cast<std::ptrdiff_t>(chunks));
    held_.shrink_to_fit();
}

Spill::Link Spill::Stream::flush() {
    std::vector<char> pending;
    release(held_.size(), pending);
    spill_->holding_.erase(this);
    write_out(spill_->file_, pending);
    return last_;
}

// A stream's first chunk in memory grows by doubling, since there may be very many small streams.
char* Spill::Stream::extend(std::size_t bytes) {
    Spill& spill = *spill_;
    if (held_.empty() || held_.back().size() + bytes > held_.back().capacity()) {
        if (spill.held_bytes_ > spill.memory_bytes_) spill.make_room();
        if (held_.empty()) spill.holding_.insert(this);
        if (held_.empty() || held_.back().size() + bytes > spill.chunk_bytes_)
            spill.held_bytes_ += cost(held_.emplace_back());
        std::vector<char>& chunk = held_.back();
        const std::size_t doubled = held_.size() > 1 ? spill.chunk_bytes_ : 2 * chunk.size();
        spill.held_bytes_ -= cost(chunk);
        chunk.reserve(std::max(chunk.size() + bytes, std::min(doubled, spill.chunk_bytes_)));
        spill.held_bytes_ += cost(chunk);
    }
    std::vector<char>& chunk = held_.back();
    chunk.resize(chunk.size() + bytes);
    return chunk.data() + chunk.size() - bytes;
}

void Spill::Stream::add(Parts parts) {
    std::uint32_t length = 0;
    for (const std::string_view part : parts) length += static_cast<std::uint32_t>(part.size());
    char* out = extend(round_up<std::size_t>(sizeof length + length, sizeof length));
    std::memcpy(out, &length, sizeof length);
    for (out += sizeof length; const std::string_view part : parts) {
        copy_to(part, out);
        out += part.size();
    }
}

void Spill::Stream::for_each_chunk(const Visit& visit) const {
    for (const std::vector<char>& chunk : held_) {
        check_interrupts();
        visit({chunk.data(), chunk.size()});
    }
    read_chain(spill_->file_, last_, visit);
}

Spill::Stream::Reader::Reader(const Stream& stream) : stream_(stream) {
    for (Link link = stream.last_; link.bytes != 0;) {
        spilled_.push_back(link);
        stream.file().read(link.offset + link.bytes, std::as_writable_bytes(std::span(&link, 1)));
    }
    std::ranges::reverse(spilled_);
}

std::string_view Spill::Stream::Reader::chunk(std::size_t number) {
    check_interrupts();
    if (number < spilled_.size()) return read_into(buffer_, stream_.file(), spilled_[number]);
    return bytes_of(std::span(stream_.held_[number - spilled_.size()]));
}

std::optional<std::string_view> Spill::Stream::Reader::next() {
    if (rest_.empty() && next_chunk_ < chunks()) rest_ = chunk(next_chunk_++);
    return rest_.empty() ? std::nullopt : std::optional(take_record(rest_));
}

}  // namespace quarry::pg
