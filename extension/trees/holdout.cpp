#include "extension/trees/holdout.h"

#include "extension/pg/memory.h"

namespace quarry::trees {

Holdout::Holdout(double share, std::uint64_t seed, std::span<const Oid> types, std::size_t keys)
    : share_(share),
      seed_(seed),
      kept_(types.size() - keys),
      values_(std::make_shared<pg::Spill>(work_mem * kKiB)) {
    for (const Oid type : types) storage_.push_back(pg::Storage::of(type));
}

// Each value is a record: empty for NULL, and else a mark and its bytes.
bool Holdout::takes(const source::Row& row) {
    const bool keyed = kept_ < storage_.size() && row.values.back();
    std::uint64_t hash = seed_;
    for (std::size_t i = keyed ? kept_ : 0; i < storage_.size(); ++i) {
        pg::Value value = row.values[i];
        hash = value ? pg::hash_of(storage_[i].bytes_of(*value), hash) : mix(hash, 0);
    }
    if (!keyed) hash = hasher_(hash);
    if (static_cast<double>(hash >> 11) * 0x1p-53 >= share_) return false;
    for (std::size_t i = 0; i < kept_; ++i) {
        pg::Value value = row.values[i];
        values_.add({value ? "mark" : "", value ? storage_[i].bytes_of(*value) : ""});
    }
    return true;
}

void Holdout::read(const std::function<void(const source::Row&)>& receive) const {
    const pg::Scratch memory;
    std::vector<pg::Value> row(kept_);
    for (pg::Spill::Stream::Reader reader(values_);;) {
        pg::check_interrupts();
        const pg::Scratch::Use use(memory);
        for (std::size_t i = 0; i < kept_; ++i) {
            const std::optional<std::string_view> record = reader.next();
            if (!record) return;
            row[i] = record->empty() ? pg::Value() : storage_[i].value_of(record->substr(4));
        }
        receive({row, 0});
    }
}

}  // namespace quarry::trees
