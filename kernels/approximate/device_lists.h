// A copy on a GPU of an index's lists, its model and its rows' int8 codes, for searches of many
// queries. It follows the lists as they change, by copying only the lists and segments that have.
// One thread at a time may use it.
#pragma once

#include "kernels/approximate/inverted_lists.h"
#include "kernels/approximate/probe_batch.h"

namespace quarry::approximate {

class DeviceLists {
public:
    // It has an eighth more room than the index needs now. The lists must have a model.
    DeviceLists(const InvertedLists& lists, const IndexTiles& tiles);

    std::size_t bytes() const { return parts_.end; }
    void set_memory(Device& device, std::byte* memory);

    // Every tile must have its codes. Returns false if the index has outgrown the room.
    bool update(const IndexTiles& tiles, Executor& executor);
    std::uint64_t take_bytes_copied() { return bytes_copied_.exchange(0); }

    const InvertedLists& original() const { return lists_; }
    Device& device() const { return *device_; }
    ListsView view() const;
    // For the queries and the hits of one launch.
    std::span<std::byte> batch_memory() const {
        return {memory_ + parts_.batch, parts_.end - parts_.batch};
    }

private:
    struct ListCopy {
        std::uint32_t blocks = 0;  // that it has room for
        std::uint32_t changes = 0;
    };
    struct SegmentCopy {
        std::optional<std::uint64_t> version;
        std::uint64_t base_version = 0;
    };
    // Where each begins in the memory.
    struct Parts {
        std::size_t extents, blocks, states, codes, batch, end;
    };

    template <typename Range>
    void write(std::size_t at, const Range& items);
    bool update_list(std::size_t list);
    void update_segment(const IndexTiles& tiles, std::size_t segment);
    void write_codes(const TileView& tile, std::size_t first_slot, bool may_fill_gaps);

    const InvertedLists& lists_;
    std::uint32_t slots_;
    std::size_t max_blocks_ = 0;
    Parts parts_{};
    Device* device_ = nullptr;
    std::byte* memory_ = nullptr;

    std::vector<ListExtent> extents_;
    std::vector<ListCopy> list_copies_;
    std::vector<SegmentCopy> segment_copies_;
    std::size_t segments_ = 0;  // that have been copied
    std::atomic<std::size_t> used_blocks_ = 0;
    std::atomic<bool> has_new_extents_ = true;
    std::atomic<std::uint64_t> bytes_copied_ = 0;
};

}  // namespace quarry::approximate
