// A sample of each table's rows that does not depend on their order.
#pragma once

#include "extension/cognitive/partitions.h"
#include "kernels/cognitive/profile.h"
#include "kernels/core/mix.h"

namespace quarry::cognitive {

inline std::vector<RowValue> values_in(std::string_view bytes) {
    std::vector<RowValue> values(bytes.size() / sizeof(RowValue));
    bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(RowValue));
    return values;
}

class Sampler {
public:
    // `values` is at least the number of all the rows' values.
    Sampler(std::size_t tables, std::uint64_t values, std::uint64_t seed)
        : samples_(tables),
          others_(Partitions::for_hashing(values * sizeof(RowValue))),
          seed_(seed) {}

    // For a row that some tokens tell from all others.
    void add_unique(std::size_t table, std::span<const std::string_view> tokens, RowValues row) {
        std::uint64_t priority = 0;
        for (const std::string_view token : tokens) priority += hash_of(token, seed_);
        samples_[table].offer(priority, row);
    }

    // Equal rows would get one priority, so these wait until their copies can be numbered.
    void add(std::size_t table, RowValues row) {
        others_.add(others_.share_of(hash_of(bytes_of(row))), {field_of(table), bytes_of(row)});
    }

    std::vector<RowSample> finish() && {
        for (std::size_t share = 0; share < others_.size(); ++share) {
            Dictionary distinct;
            std::vector<std::uint64_t> copies;
            others_.for_each(share, [&](std::string_view record) {
                const std::uint32_t code = distinct.add(record);
                copies.resize(distinct.size());
                const auto table = take<std::size_t>(record);
                samples_[table].offer(mix(hash_of(record, seed_), copies[code]++),
                                      values_in(record));
            });
        }
        return std::move(samples_);
    }

private:
    std::vector<RowSample> samples_;
    Partitions others_;
    std::uint64_t seed_;
};

}  // namespace quarry::cognitive
