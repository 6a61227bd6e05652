#include "engine/cache/cache.h"

#include <algorithm>
#include <ranges>

namespace quarry::engine {
namespace {

// What an entry and each of its segments cost beside their buffers, generously.
constexpr std::size_t kEntryBytes = 4 * kKiB;
constexpr std::size_t kSegmentBytes = 512;

// Under the cache's lock, a count of one cannot rise.
bool pinned(const TilePtr& tile) { return tile && tile.use_count() > 1; }

// Takes parts out of a segment that no job has pinned. Returns whether it found any.
using Cut = std::function<bool(Segment&)>;

template <typename Match>
Cut cut_copies(Match match) {
    return [match](Segment& segment) {
        if (!segment.base || std::ranges::none_of(segment.base->copies, match)) return false;
        auto smaller = std::make_shared<CachedTile>(*segment.base);
        std::erase_if(smaller->copies, match);
        segment.base = std::move(smaller);
        return true;
    };
}

using Keeps = std::function<bool(const CachedTile&)>;

// A tile that keeps a copy, or its place in lists, still spares its backend all but a few rows.
Cut cut_values(const Keeps& keeps) {
    return [keeps](Segment& segment) {
        const TilePtr& tile = segment.base;
        if (!tile || !tile->values || !tile->may_be_codes_only() || !keeps(*tile)) return false;
        auto codes_only = std::make_shared<CachedTile>(*tile);
        codes_only->values = nullptr;
        codes_only->update_view();
        segment.base = std::move(codes_only);
        return true;
    };
}

Cut cut_segments_without(const Keeps& keeps) {
    return [keeps](Segment& segment) {
        if (segment.base && keeps(*segment.base)) return false;
        segment = {};
        return true;
    };
}

// What to try on an entry, in order.
std::vector<Cut> cuts_for(const CacheEntry& entry, const Gpu* gpu, const Claim& claim) {
    const bool own = &entry == claim.entry;
    const auto scanned = [own, claim](const EncodedTile& copy) {
        return own && copy.layout.get() == claim.layout;
    };
    const Cut copies = cut_copies(
        [scanned, gpu](const EncodedTile& copy) { return copy.gpu == gpu && !scanned(copy); });
    if (gpu != nullptr) return {copies};

    const Keeps is_scanned = [scanned](const CachedTile& tile) {
        return std::ranges::any_of(tile.copies, scanned);
    };
    const Cut values = cut_values([has_lists = entry.lists != nullptr](const CachedTile& tile) {
        return has_lists || !tile.copies.empty();
    });
    if (!own) return {values, cut_segments_without(is_scanned)};
    switch (claim.purpose) {
        case Claim::For::copies:
            return {copies, cut_values(is_scanned), cut_segments_without(is_scanned)};
        case Claim::For::lists:
            return {values, copies};
        case Claim::For::patch:
            return {values};
        case Claim::For::values:
            break;
    }
    return {};
}

protocol::CacheRow row_of(const protocol::IndexKey& key, const CacheEntry& entry) {
    protocol::CacheRow row{key, entry.index};
    if (entry.lists) row.host_bytes = entry.lists->memory.bytes();
    if (entry.lists && entry.lists->on_device)
        row.device_bytes = entry.lists->on_device->lists.bytes();
    for (const Segment& segment : entry.segments) {
        Segment::for_tiles(segment, [&](const TilePtr& tile) {
            ++row.tiles;
            row.rows += tile->live_rows();
            row.host_bytes += tile->head->bytes().size();
            if (tile->values) row.host_bytes += tile->values->bytes().size();
            if (tile->codes) row.host_bytes += tile->codes->bytes().size();
            for (const EncodedTile& copy : tile->copies) {
                (copy.ref.on_device ? row.device_bytes : row.host_bytes) += copy.ref.bytes;
            }
        });
    }
    return row;
}

}  // namespace

EntryPtr Cache::open(const protocol::ScanRequest& request) {
    const std::lock_guard lock(mutex_);
    EntryPtr& entry = entries_[request.key];
    if (!entry) {
        entry = std::make_shared<CacheEntry>();
        entry->bookkeeping = budget_.overdraw(kEntryBytes);
        entry->layouts = std::make_shared<FittedLayouts>();
        if (request.family != 0) {
            std::erase_if(families_, [](const auto& family) { return family.second.expired(); });
            const std::array<std::uint64_t, 3> name{request.key.database, request.family,
                                                    request.dimensions};
            if (auto shared = families_[name].lock()) entry->layouts = std::move(shared);
            families_[name] = entry->layouts;
        }
    }
    entry->index = request.index;
    entry->last_used = ++clock_;
    return entry;
}

void Cache::set_manifest(CacheEntry& entry, const std::shared_ptr<const Manifest>& manifest) {
    const std::lock_guard lock(mutex_);
    if (entry.manifest && entry.manifest->version >= manifest->version) return;
    entry.manifest = manifest;
    entry.segments.resize(std::max(entry.segments.size(), manifest->segments.size()));
    entry.bookkeeping = budget_.overdraw(kEntryBytes + kSegmentBytes * entry.segments.size());
}

EntryPtr Cache::find(const protocol::IndexKey& key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    return found != entries_.end() ? found->second : nullptr;
}

Segment Cache::find(const protocol::IndexKey& key, std::size_t segment) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end() || segment >= found->second->segments.size()) return {};
    found->second->last_used = ++clock_;
    return found->second->segments[segment];
}

void Cache::drop_copies(CacheEntry& entry, const Layout* layout) {
    entry.note_change();
    const Cut cut =
        cut_copies([layout](const EncodedTile& copy) { return copy.layout.get() == layout; });
    for (Segment& segment : entry.segments) cut(segment);
}

std::size_t Cache::room_for(const CacheEntry& entry, std::uint64_t uses) const {
    std::size_t room = budget_.room();
    for (const auto& [key, other] : entries_) {
        if (other.get() != &entry && other->last_used + uses <= clock_)
            room += row_of(key, *other).host_bytes;
    }
    return room;
}

bool Cache::evict_one(const Gpu* gpu, const Claim& claim) {
    // Declared first, so that their memory is freed after the lock is released.
    Segment victim;
    std::shared_ptr<CachedLists> lists;
    std::shared_ptr<CachedDeviceLists> device_lists;
    const std::lock_guard lock(mutex_);
    std::vector<decltype(entries_)::iterator> order;
    for (auto it = entries_.begin(); it != entries_.end(); ++it) order.push_back(it);
    std::ranges::sort(order, {}, [&](auto it) {
        return it->second.get() == claim.entry ? UINT64_MAX : it->second->last_used;
    });
    for (const auto it : order) {
        CacheEntry& entry = *it->second;
        entry.note_change();  // or its own pins would hold every tile
        for (const Cut& cut : cuts_for(entry, gpu, claim)) {
            for (Segment& segment : std::views::reverse(entry.segments)) {
                if (segment.version == 0 || pinned(segment.base) || pinned(segment.recent)) {
                    continue;
                }
                victim = segment;
                if (!cut(segment)) {
                    victim = {};
                    continue;
                }
                if (segment.version == 0)
                    lists = std::move(entry.lists);  // which need every segment
                return true;
            }
        }
        if (entry.lists && entry.lists->on_device.use_count() == 1 &&
            &entry.lists->on_device->gpu == gpu) {
            device_lists = std::move(entry.lists->on_device);
            return true;
        }
        if (gpu == nullptr && it->second.use_count() == 1) {
            entries_.erase(it);
            return true;
        }
    }
    return false;
}

void Cache::trim(std::span<Gpu* const> gpus) {
    const auto over = [](const Budget& budget) { return budget.used() > budget.limit(); };
    while ((over(budget_) || over(host_)) && evict_one(nullptr, {})) {
    }
    for (Gpu* gpu : gpus) {
        while (over(gpu->budget()) && evict_one(gpu, {})) {
        }
    }
}

std::shared_ptr<HostBuffer> Cache::allocate(std::size_t bytes, const Claim& claim) {
    if (bytes > budget_.limit()) return nullptr;
    do {
        std::optional<Lease> lease = budget_.lease(bytes);
        if (!lease) continue;
        try {
            return std::make_shared<HostBuffer>(std::move(*lease));
        } catch (const std::bad_alloc&) {
            continue;  // The system has less to give than the budget, which is the same as no room.
        }
    } while (evict_one(nullptr, claim));
    return nullptr;
}

// The allocation itself fails when another process has taken the memory.
std::shared_ptr<DeviceBuffer> Cache::on_gpu(Gpu& gpu, std::size_t bytes, const Claim& claim,
                                            const std::function<std::byte*()>& allocate) {
    if (bytes > gpu.budget().limit()) return nullptr;
    do {
        std::optional<Lease> lease = gpu.budget().lease(bytes);
        if (!lease) continue;
        if (std::byte* data = allocate()) {
            return std::make_shared<DeviceBuffer>(gpu, data, std::move(*lease));
        }
    } while (evict_one(&gpu, claim));
    return nullptr;
}

std::shared_ptr<DeviceBuffer> Cache::upload(Gpu& gpu, std::span<const std::byte> bytes,
                                            const Claim& claim) {
    return on_gpu(gpu, bytes.size(), claim, [&] { return gpu.device().upload(bytes); });
}

std::shared_ptr<DeviceBuffer> Cache::reserve(Gpu& gpu, std::size_t bytes, const Claim& claim) {
    return on_gpu(gpu, bytes, claim, [&] { return gpu.device().reserve(bytes); });
}

void Cache::charge(const CacheEntry& entry, CachedLists& lists) {
    with([&] {
        const std::size_t bytes = lists.lists.bytes();
        lists.memory.shrink(std::min(lists.memory.bytes(), bytes));
        lists.memory.absorb(budget_.overdraw(bytes - lists.memory.bytes()));
    });
    while (budget_.used() > budget_.limit() &&
           evict_one(nullptr, {&entry, nullptr, Claim::For::lists})) {
    }
}

std::optional<Lease> Cache::lease_for_job(std::size_t bytes) {
    if (bytes > host_.limit()) return std::nullopt;
    do {
        if (auto lease = host_.lease(bytes)) return lease;
    } while (evict_one(nullptr, {}));
    return std::nullopt;
}

// One such job is let in even where it takes more than their share.
std::optional<Lease> Cache::lease_for_parked_job(std::size_t bytes) {
    parked_.set_limit(std::max(budget_.limit() / 4, bytes));
    while (bytes <= std::min(parked_.room(), budget_.limit())) {
        if (auto lease = parked_.lease(bytes)) return lease;
        if (!evict_one(nullptr, {})) break;
    }
    return std::nullopt;
}

// A scan that is under way keeps the entry, emptied.
void Cache::evict(const protocol::IndexKey& key) {
    std::vector<Segment> victims;
    std::shared_ptr<CachedLists> lists;
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return;
    found->second->note_change();
    lists = std::move(found->second->lists);
    victims.resize(found->second->segments.size());
    victims.swap(found->second->segments);
    if (found->second.use_count() == 1) entries_.erase(found);
}

std::vector<protocol::CacheRow> Cache::list() {
    std::vector<protocol::CacheRow> rows;
    const std::lock_guard lock(mutex_);
    for (const auto& [key, entry] : entries_) {
        const protocol::CacheRow row = row_of(key, *entry);
        if (row.tiles > 0 && row.index != 0) rows.push_back(row);
    }
    return rows;
}

}  // namespace quarry::engine
