// Gathers a build's tuples by list, in fixed memory and with one trip through a temporary file.
//
// Each list has an equal part of the memory. A part that fills goes to the file as a chunk, which
// points at the list's chunk before it. The order within a list does not matter.
#pragma once

#include <functional>
#include <vector>

#include "extension/index/tuple.h"
#include "extension/pg/temp_file.h"
#include "kernels/core/big_vector.h"

namespace quarry::approximate {

class ListSorter {
public:
    struct Size {
        std::uint32_t lists;
        std::uint32_t dimensions;
        double expected_rows;
        std::size_t memory_bytes;
    };

    explicit ListSorter(const Size& size);

    // The list is at most Size::lists, and may be kNoList.
    void add(const index::Tuple& tuple, std::uint32_t list);

    void read(std::uint32_t list, const std::function<void(const index::Tuple&)>& receive);

private:
    struct Chunk {
        std::uint64_t offset = 0;
        std::uint64_t bytes = 0;
    };

    struct List {
        Chunk last;
        std::size_t used = sizeof(Chunk);
    };

    std::span<std::byte> part(std::uint32_t list) {
        return std::span(memory_).subspan(list * part_bytes_, part_bytes_);
    }
    void spill(List& list, std::span<std::byte> chunk);

    std::size_t part_bytes_;
    BigVector<std::byte> memory_;
    std::vector<List> lists_;
    std::vector<std::byte> scratch_;
    pg::TempFile file_;
};

}  // namespace quarry::approximate
