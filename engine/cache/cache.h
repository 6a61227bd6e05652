// Tiles of indexes, in host and device memory.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/cache/cached_tile.h"
#include "engine/protocol/wire.h"
#include "engine/runtime/work_list.h"
#include "kernels/approximate/device_lists.h"

namespace quarry::engine {

// A feature's number for one of its layouts.
struct LayoutId {
    const char* feature = nullptr;
    std::uint32_t variant = 0;

    friend auto operator<=>(const LayoutId&, const LayoutId&) = default;
};

struct Manifest {
    std::uint64_t version = 0;
    std::uint64_t rows = 0;
    std::vector<protocol::SegmentState> segments;
    std::shared_ptr<const search::CentringTransform> quantizer;  // of its codes, if it has any
};

// A pinned tile, with where its rows can be fetched from.
struct HeldTile {
    TilePtr tile;
    std::uint32_t segment;
    std::uint64_t version;
};

// The bases of a scan that found them all in their places, kept for the next one like it. Looking
// through thousands of tiles again would add a fifth to the time of a query on a GPU.
struct ResidentScan {
    std::uint64_t id_base = 0;
    const Layout* layout = nullptr;
    std::vector<Gpu*> gpus;
    std::uint64_t rows = 0;
    bool has_all_values = true;
    std::vector<HeldTile> tiles = {};
    std::vector<WorkList> work_lists = {};
};

struct CachedDeviceLists {
    CachedDeviceLists(Gpu& own, const approximate::InvertedLists& original,
                      const approximate::IndexTiles& tiles)
        : gpu(own), lists(original, tiles) {}

    Gpu& gpu;
    approximate::DeviceLists lists;
    std::shared_ptr<DeviceBuffer> memory = nullptr;
};

struct CachedLists {
    protocol::ModelName model;
    approximate::InvertedLists lists;
    Lease memory = {};  // under the cache's lock

    // Whoever holds the mutex may use the copy. The pointer is under the cache's lock.
    std::timed_mutex device_mutex = {};
    std::shared_ptr<CachedDeviceLists> on_device = nullptr;
};

// All the tiles of an index, for the searches of its lists. The lists are as new, or newer.
struct Snapshot {
    std::uint64_t version = 0;
    std::shared_ptr<CachedLists> lists;
    bool has_all_values = true;
    bool has_all_codes = true;
    std::vector<HeldTile> tiles = {};
    std::vector<TileRef> tile_refs = {};
    std::vector<approximate::SegmentTiles> segments = {};
};

struct FittedLayout {
    std::shared_ptr<const Layout> layout;
    std::uint64_t rows = 0;  // that the index had when the layout was fitted to it
    std::shared_ptr<const search::CentringTransform> quantizer = nullptr;  // if made from codes
};
using FittedLayouts = std::map<LayoutId, FittedLayout>;

// Read and change it under Cache::with().
struct CacheEntry {
    std::uint32_t index = 0;
    std::uint64_t last_used = 0;
    std::shared_ptr<const Manifest> manifest;
    std::vector<Segment> segments;
    std::shared_ptr<CachedLists> lists;
    std::shared_ptr<FittedLayouts> layouts;                        // of its family
    std::map<LayoutId, std::shared_ptr<const Layout>> encoded_by;  // those that made its copies
    std::shared_ptr<const ResidentScan> resident;
    std::shared_ptr<const Snapshot> snapshot;
    std::uint64_t changes = 0;
    std::size_t next_to_load = 0;  // so that sessions that load at once load different segments
    Lease bookkeeping;
    std::mutex patching;  // taken before the cache's lock

    // These tell when a scan is to load a segment again: see engine/jobs/reloads.h.
    bool may_be_untidy = false;
    std::chrono::steady_clock::time_point tidied_at;
    std::uint64_t value_credit = 0;

    // For a change to any base.
    void note_change() {
        resident = nullptr;
        snapshot = nullptr;
        ++changes;
    }
};

using EntryPtr = std::shared_ptr<CacheEntry>;

// Who asks for memory, which decides what may give way. Other indexes go first, least recently used
// first. An index never evicts the copies that its own scan reads: under LRU a scan of more than
// fits would miss on every tile, while this way what fits stays and only the rest streams.
struct Claim {
    enum class For : std::uint8_t {
        copies,  // in the layout
        lists,   // and what they need, which takes the place of the index's copies and values
        patch,   // takes the place of its values
        values   // float32 rows, which yield to everything else of their own index
    };

    const CacheEntry* entry = nullptr;
    const Layout* layout = nullptr;
    For purpose = For::copies;
};

class Cache {
public:
    explicit Cache(Budget& host) : host_(host), budget_(&host) {}

    // Shrinks to the budgets, as far as pins allow.
    void trim(std::span<Gpu* const> gpus);
    Budget& budget() { return budget_; }
    // Counts the part of that which jobs keep.
    Budget& kept() { return kept_; }

    // Finds or makes an index's entry, and counts that as a use.
    EntryPtr open(const protocol::ScanRequest& request);
    void set_manifest(CacheEntry& entry, const std::shared_ptr<const Manifest>& manifest);

    // Null if there is none.
    EntryPtr find(const protocol::IndexKey& key);

    // What is cached of a segment, which may be nothing. Counts as a use.
    Segment find(const protocol::IndexKey& key, std::size_t segment);

    // Forgets a layout's copies. Call it under with().
    static void drop_copies(CacheEntry& entry, const Layout* layout);

    // What is free, or is held by other indexes that have been idle for the cache's last `uses`
    // uses. Call it under with().
    std::size_t room_for(const CacheEntry& entry, std::uint64_t uses) const;

    // Both run a short function under the cache's lock.
    template <typename Function>
    auto with(const Function& function) {
        const std::lock_guard lock(mutex_);
        return function();
    }

    template <typename Function>
    void change(CacheEntry& entry, const Function& function) {
        const std::lock_guard lock(mutex_);
        entry.note_change();
        function();
    }

    // These evict to make room, and return nothing if that is not enough.
    std::shared_ptr<HostBuffer> allocate(std::size_t bytes, const Claim& claim);
    std::shared_ptr<DeviceBuffer> upload(Gpu& gpu, std::span<const std::byte> bytes,
                                         const Claim& claim);
    std::shared_ptr<DeviceBuffer> reserve(Gpu& gpu, std::size_t bytes, const Claim& claim = {});
    // Counts what the lists have grown or shrunk by, and makes room for it.
    void charge(const CacheEntry& entry, CachedLists& lists);

    std::optional<Lease> lease_for_job(std::size_t bytes);
    std::optional<Lease> lease_for_parked_job(std::size_t bytes);

    void evict(const protocol::IndexKey& key);
    std::vector<protocol::CacheRow> list();

private:
    // Frees something on the GPU, or on the host if that is null. Returns whether it did.
    bool evict_one(const Gpu* gpu, const Claim& claim);
    std::shared_ptr<DeviceBuffer> on_gpu(Gpu& gpu, std::size_t bytes, const Claim& claim,
                                         const std::function<std::byte*()>& allocate);

    Budget& host_;
    Budget budget_;
    Budget kept_;
    Budget parked_{&budget_};
    std::mutex mutex_;
    std::map<protocol::IndexKey, EntryPtr> entries_;
    // By database, family and dimensions.
    std::map<std::array<std::uint64_t, 3>, std::weak_ptr<FittedLayouts>> families_;
    std::uint64_t clock_ = 0;
};

}  // namespace quarry::engine
