// The distinct values of a column of any type, numbered from 0 in the order that they come. They
// are told apart by their bytes, which is quick and needs none of the type's functions.
#pragma once

#include "engine/protocol/wire.h"
#include "extension/pg/dictionary.h"
#include "extension/pg/memory.h"
#include "extension/pg/payload.h"

namespace quarry::pg {

class DistinctValues {
public:
    explicit DistinctValues(Oid type) : storage_(Storage::of(type)) {
        if (storage_.by_value) recent_.resize(std::size_t{1} << kRecentBits);
    }

    std::uint32_t size() const { return codes_.size(); }
    std::size_t memory_bytes() const { return codes_.bytes(); }

    // A new value gets the code size().
    std::uint32_t add(Datum value) {
        if (!storage_.by_value) return codes_.add(storage_.bytes_of(value));
        Recent& recent = recent_[value * 0x9e3779b97f4a7c15 >> (64 - kRecentBits)];
        if (recent.value != value || recent.code == kNone)
            recent = {value, codes_.add(storage_.bytes_of(value))};
        return recent.code;
    }

    std::string_view bytes(std::uint32_t code) const { return codes_[code]; }
    // In the current memory context.
    Datum value(std::uint32_t code) const { return storage_.value_of(codes_[code]); }

    void save(protocol::Writer& out) const {
        out.put(size());
        for (std::uint32_t code = 0; code < size(); ++code) out.put_text(codes_[code]);
    }

    // Calls visit(value) for each value that another process has saved, in the order of its codes.
    template <typename Visit>
    void load(protocol::Message& saved, const Visit& visit) const {
        const Scratch memory;
        for (auto left = saved.get<std::uint32_t>(); left > 0; --left) {
            check_interrupts();
            const Scratch::Use use(memory);
            visit(storage_.value_of(saved.get_text()));
        }
    }

private:
    static constexpr unsigned kRecentBits = 11;
    static constexpr std::uint32_t kNone = UINT32_MAX;

    struct Recent {
        Datum value = 0;
        std::uint32_t code = kNone;
    };

    Storage storage_;
    Dictionary codes_;
    std::vector<Recent> recent_;  // of a type that is passed by value
};

}  // namespace quarry::pg
