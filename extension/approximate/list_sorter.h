// Gathers a build's tuples by list, in fixed memory and with one trip through a temporary file.
//
// Lists take parts of the memory as they need them. When none is left, a list that has filled its
// own sends each to the file as a chunk, which points at the list's chunk before it. The order
// within a list does not matter.
#pragma once

#include <functional>
#include <vector>

#include "extension/pg/temp_file.h"
#include "extension/storage/tuple.h"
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
        std::vector<std::span<std::byte>> parts;  // as much of each as is in use
        std::size_t filling = 0;
    };

    void take_part(List& list);
    void move_on(List& list);
    void spill(List& list, std::span<std::byte> chunk);

    std::size_t part_bytes_;
    BigVector<std::byte> memory_;
    std::size_t taken_bytes_ = 0;
    std::vector<List> lists_;
    std::vector<std::byte> scratch_;
    pg::TempFile file_;
};

}  // namespace quarry::approximate
