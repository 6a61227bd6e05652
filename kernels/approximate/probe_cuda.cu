// The search of list_search.cpp, step for step, with a thread block for each query. The block keeps
// the query's route and its candidates in shared memory, so one launch takes every query to its
// end.
//
// Most of its time goes to the sums over the lists' bits. All the threads of a block take the
// same decisions from the same shared values. No result depends on the order in which they run.
#include "kernels/approximate/codes.cuh"
#include "kernels/approximate/probe_batch.h"
#include "kernels/core/device_cuda.cuh"

namespace quarry::approximate {
namespace {

constexpr unsigned kThreads = 256;
constexpr unsigned kWarps = kThreads / 32;
constexpr unsigned kTeams = kThreads / kTeamLanes;

// Three blocks share a multiprocessor. With four, registers spill.
constexpr unsigned kMaxStops = 3072;
constexpr unsigned kKeptStops = kMaxStops - 512;  // when more are to come
constexpr unsigned kMaxPassed = 2048;
constexpr unsigned kMaxCandidates = 768;
constexpr unsigned kMergedRows = 256;  // at most so many join the candidates at once

static_assert(ProbeBatch::kMaxK + 2 * kMergedRows <= kMaxCandidates);

struct Candidate {
    float key;
    float lower;
    float rank;  // of the list that it was found in
    std::uint32_t place;

    __device__ bool operator<(const Candidate& other) const {
        return key < other.key || (key == other.key && place < other.place);
    }
};

// Followed by the groups' ranks, and the query.
struct alignas(16) Shared {
    std::uint64_t stops[kMaxStops];    // a rank, and a list from 0
    std::uint64_t passed[kMaxPassed];  // the least that a row's key may be, and its place
    Candidate candidates[kMaxCandidates];
    std::uint32_t passed_count;  // in all the scans so far
    std::uint32_t candidate_count;
    std::uint32_t kept_count;
};

__device__ float key_in(std::uint64_t item) { return search::unordered(item >> 32); }

// A bitonic network whose comparators all ascend, so that it takes any count.
__device__ void sort(std::uint64_t* items, unsigned count) {
    for (unsigned width = 1; width < count; width *= 2) {
        for (unsigned gap = width; gap > 0; gap /= 2) {
            __syncthreads();
            for (unsigned i = threadIdx.x;; i += kThreads) {
                const unsigned low = 2 * i - (i & (gap - 1));
                if (low >= count) break;
                const unsigned high = low ^ (gap == width ? 2 * gap - 1 : gap);
                if (high >= count) continue;
                const std::uint64_t a = items[low];
                const std::uint64_t b = items[high];
                items[low] = std::min(a, b);
                items[high] = std::max(a, b);
            }
        }
    }
    __syncthreads();
}

// The order of the lists, as in route.cpp. It holds only the nearest of those that are not yet
// read.
class DeviceRoute {
public:
    __device__ DeviceRoute(const ListsView& lists, const DevicePoint<int2>& point, float square,
                           std::uint64_t* stops, std::uint64_t* groups)
        : lists_(lists), point_(point), square_(square), stops_(stops), groups_(groups) {
        const CodeArray& centres = lists.model.groups;
        for (std::uint32_t first = 0; first < centres.size; first += kTeams) {
            const std::uint32_t group = first + threadIdx.x / kTeamLanes;
            const float key = point.key(centres, group, centres.size, lists.curvature);
            if (group < centres.size && threadIdx.x % kTeamLanes == 0)
                groups[group] = numbered(key, group);
        }
        sort(groups, centres.size);
        open_groups(lists.curvature == 0 ? centres.size : lists.model.open_groups, kMinListsInView);
        const unsigned count = std::min<unsigned>(end_, +kListsForRadius);
        for (unsigned i = 0; i < count; ++i)
            position_.radius += lists.model.radii[static_cast<std::uint32_t>(stops[i])] / count;
        position_.first_rank = upcoming().rank;
        position_.first_reach = upcoming().reach;
    }

    struct Stop {
        std::uint32_t list;  // from 0
        float key;
        float rank;
        float reach;
    };
    __device__ Stop upcoming() const {
        const auto list = static_cast<std::uint32_t>(stops_[next_]);
        const float rank = key_in(stops_[next_]);
        const float key = rank + hope_of(list);
        return {list, key, rank, reach_of(square_, lists_.curvature, key)};
    }

    __device__ void advance() {
        ++next_;
        const std::size_t wanted = lists_in_view(++position_.lists_read, lists_.model.open_groups);
        if (wanted > in_view_ && opened_ < lists_.model.groups.size)
            open_groups(0, wanted + wanted / 2);
    }

    __device__ std::uint32_t lists_read() const { return position_.lists_read; }
    __device__ bool has_ended() const { return lists_read() == lists_.model.centroids.size; }
    // Whether a list that it had no room for comes next.
    __device__ bool is_lost() const { return next_ == end_ || stops_[next_] > first_dropped_; }

    __device__ Progress progress(BestRows best) const {
        RoutePosition at = position_;
        at.next_rank = upcoming().rank;
        at.next_reach = upcoming().reach;
        const std::size_t ahead = next_ + ahead_of(lists_read()) - lists_read();
        at.ahead_rank = key_in(stops_[std::min<std::size_t>(ahead, end_ - 1)]);
        return progress_of(at, best);
    }

private:
    __device__ float hope_of(std::uint32_t list) const {
        return lists_.curvature == 0 ? optimism(0, lists_.model.spread, lists_.model.radii[list])
                                     : 0;
    }

    // Also forgets the lists that have been read.
    __device__ void sort_stops() {
        __syncthreads();
        for (unsigned i = threadIdx.x; i < next_; i += kThreads) stops_[i] = UINT64_MAX;
        sort(stops_, end_);
        end_ -= next_;
        next_ = 0;
    }

    __device__ void open_groups(std::size_t count, std::size_t lists) {
        const ModelView& model = lists_.model;
        for (; opened_ < model.groups.size && (opened_ < count || in_view_ < lists); ++opened_) {
            const auto group = static_cast<std::uint32_t>(groups_[opened_]);
            const std::uint32_t end = model.group_ends[group];
            for (std::uint32_t first = group == 0 ? 0 : model.group_ends[group - 1]; first < end;
                 first += kTeams) {
                if (end_ + kTeams > kMaxStops) make_room();
                const std::uint32_t list = first + threadIdx.x / kTeamLanes;
                const float key = point_.key(model.centroids, list, end, lists_.curvature);
                if (list < end && threadIdx.x % kTeamLanes == 0)
                    stops_[end_ + list - first] = numbered(key - hope_of(list), list);
                const std::uint32_t added = std::min(end - first, +kTeams);
                end_ += added;
                in_view_ += added;
            }
        }
        sort_stops();
    }

    __device__ void make_room() {
        sort_stops();
        if (end_ <= kKeptStops) return;
        first_dropped_ = std::min(first_dropped_, stops_[kKeptStops]);
        end_ = kKeptStops;
        __syncthreads();
    }

    const ListsView& lists_;
    DevicePoint<int2> point_;
    float square_;
    std::uint64_t* stops_;
    const std::uint64_t* groups_;
    unsigned next_ = 0;
    unsigned end_ = 0;
    unsigned opened_ = 0;
    unsigned in_view_ = 0;
    std::uint64_t first_dropped_ = UINT64_MAX;
    RoutePosition position_{};
};

// Four words that each have one byte of four rows become four that each have four bytes of one row.
__device__ __forceinline__ void transpose(unsigned (&words)[4]) {
    const unsigned low01 = __byte_perm(words[0], words[1], 0x5140);
    const unsigned high01 = __byte_perm(words[0], words[1], 0x7362);
    const unsigned low23 = __byte_perm(words[2], words[3], 0x5140);
    const unsigned high23 = __byte_perm(words[2], words[3], 0x7362);
    words[0] = __byte_perm(low01, low23, 0x5410);
    words[1] = __byte_perm(low01, low23, 0x7632);
    words[2] = __byte_perm(high01, high23, 0x5410);
    words[3] = __byte_perm(high01, high23, 0x7632);
}

// The row of a block whose sum a lane gets.
__device__ __forceinline__ unsigned own_row() { return threadIdx.x % 8 * 4 + threadIdx.x % 32 / 8; }

// For each row of a block, the sum of the table's entries at its set bits. A lane reads every
// fourth byte of four rows. A bit is masked where it lies, so each of four sums counts 2^bit times
// over.
//
// A step takes 16 bytes of each row. The last one may pass the bits, where the table has zeros. Its
// first 12 bytes are then still within the block, which has 12 more for each row.
__device__ __forceinline__ int sum_block(const std::byte* block, const int4* table,
                                         unsigned row_bytes) {
    const unsigned lane = threadIdx.x % 32;
    const auto* bits = reinterpret_cast<const unsigned*>(block) + lane;
    table += lane / 8 * 2;
    int sums[4][4] = {};
#pragma unroll 3
    for (unsigned step = 0; step < ceil_div(row_bytes, 16U); ++step) {
        unsigned words[4];
#pragma unroll
        for (unsigned i = 0; i < 4; ++i)
            words[i] = i < 3 || 16 * step + 12 < row_bytes ? __ldg(bits + 128 * step + 32 * i) : 0;
        transpose(words);
#pragma unroll
        for (unsigned half = 0; half < 2; ++half) {
            const int4 entries = table[8 * step + half];
#pragma unroll
            for (unsigned row = 0; row < 4; ++row) {
                const auto word = static_cast<int>(words[row] >> 4 * half);
                sums[row][0] = __dp4a(word & 0x01010101, entries.x, sums[row][0]);
                sums[row][1] = __dp4a(word & 0x02020202, entries.y, sums[row][1]);
                sums[row][2] = __dp4a(word & 0x04040404, entries.z, sums[row][2]);
                sums[row][3] = __dp4a(word & 0x08080808, entries.w, sums[row][3]);
            }
        }
    }
    int eights[4];
#pragma unroll
    for (unsigned row = 0; row < 4; ++row)
        eights[row] = 8 * sums[row][0] + 4 * sums[row][1] + 2 * sums[row][2] + sums[row][3];
    // In each exchange a lane gives away half of its rows, and adds up the other half.
    const auto exchange = [lane](int low, int high, unsigned other) {
        const bool keeps_high = (lane & other) != 0;
        return (keeps_high ? high : low) + __shfl_xor_sync(~0U, keeps_high ? low : high, other);
    };
    const int even = exchange(eights[0], eights[2], 16);
    const int odd = exchange(eights[1], eights[3], 16);
    return exchange(even, odd, 8) / 8;
}

// The rows that may be among a query's k nearest, in the order of their int8 keys.
class DeviceProber {
public:
    __device__ DeviceProber(const ProbeBatch& batch, Shared& shared, const PackedQuery& query)
        : lists_(batch.lists),
          rule_(batch.rule),
          shared_(shared),
          query_(query),
          point_{reinterpret_cast<const int2*>(table() + 8 * steps()), ceil_div(dimensions(), 4U),
                 query.unit} {}

    __device__ const DevicePoint<int2>& point() const { return point_; }
    __device__ std::uint32_t count() const { return count_; }
    __device__ std::uint32_t rows_scanned() const { return rows_scanned_; }

    // Returns false if too many rows are too close to tell apart.
    __device__ bool read(const DeviceRoute::Stop& stop) {
        const ListExtent list = lists_.extents[stop.list];
        rows_scanned_ += list.rows;
        const float margin = rule_.margin(stop.reach, query_.deviation);
        Window window{kth_ + error_ - stop.key};
        std::uint32_t step = rule_.first_step();
        for (std::uint32_t left = step; true;) {
            const std::uint32_t passed = scan(list, margin, window);
            if (passed > left || passed > kMaxPassed)
                sort(shared_.passed, std::min(passed, +kMaxPassed));
            if (passed > kMaxPassed) {
                window.last = shared_.passed[kMaxPassed * kMaxPassed / 2 / passed];
                continue;
            }
            for (std::uint32_t at = 0; at < passed;) {
                if (count_ + kMergedRows > kMaxCandidates) return false;
                const std::uint32_t count = std::min({left, passed - at, +kMergedRows});
                estimate_by_codes({at, at + count, window.limit, stop.rank});
                merge();
                at += count;
                if ((left -= count) > 0) continue;
                left = step *= 2;
                window.limit = std::min(window.limit, kth_ + error_ - stop.key);
                if (at < passed && key_in(shared_.passed[at]) > window.limit) return true;
            }
            if (window.last == UINT64_MAX) return true;
            window = {window.limit, window.last};
        }
    }

    __device__ bool may_stop(const DeviceRoute& route) const {
        float ranks = 0;
        for (std::uint32_t i = 0; i < rule_.k; ++i) ranks += shared_.candidates[i].rank;
        const Progress progress = route.progress({kth_, ranks / static_cast<float>(rule_.k)});
        if (!rule_.may_stop(progress, 0)) return false;
        const bool is_new =
            threadIdx.x < rule_.k &&
            lists_.states[slot_of(shared_.candidates[threadIdx.x].place)] == SlotState::new_row;
        return rule_.may_stop(progress, __syncthreads_count(is_new));
    }

private:
    __device__ std::uint32_t dimensions() const { return lists_.model.centroids.dimensions; }
    __device__ unsigned steps() const { return PackedQuery::table_bytes(lists_.layout) / 128; }
    __device__ const int4* table() const { return reinterpret_cast<const int4*>(&query_ + 1); }
    __device__ std::size_t slot_of(std::uint32_t place) const {
        return std::size_t{place / kMaxTileRows} * lists_.slots + place % kMaxTileRows;
    }

    // When more rows are within the limit than there is room for, they are taken a part at a time.
    struct Window {
        float limit;
        std::uint64_t after = 0;
        std::uint64_t last = UINT64_MAX;
    };

    // Notes the rows that their bits do not rule out, and returns how many there are.
    __device__ std::uint32_t scan(ListExtent list, float margin, const Window& window) {
        __syncthreads();
        const BlockLayout layout = lists_.layout;
        for (unsigned i = threadIdx.x / 32; 32 * i < list.rows; i += kWarps) {
            const std::byte* block = lists_.blocks + (list.first_block + i) * layout.block_bytes();
            const auto own = [&](std::size_t at) {
                return __ldg(reinterpret_cast<const float*>(block + at) + own_row());
            };
            const float base = own(layout.bases_at());
            const float scale = own(layout.scales_at());
            const auto place = bits_as<std::uint32_t>(own(layout.places_at()));
            const int sum = sum_block(block, table(), layout.bytes_per_row) - query_.least_sum;
            const float lower = base - scale * (sum * query_.step + (query_.offset + margin));
            if (!(lower <= window.limit) || 32 * i + own_row() >= list.rows) continue;
            const std::uint64_t row = numbered(lower, place);
            if (row <= window.after || row > window.last) continue;
            const std::uint32_t at = atomicAdd(&shared_.passed_count, 1U) - passed_before_;
            if (at < kMaxPassed) shared_.passed[at] = row;
        }
        __syncthreads();
        const std::uint32_t passed = shared_.passed_count - passed_before_;
        passed_before_ += passed;
        return passed;
    }

    // Some of the noted rows, and the rank of their list.
    struct Step {
        std::uint32_t first;
        std::uint32_t end;
        float limit;
        float rank;
    };

    // Appends those of the noted rows that their int8 codes do not rule out either. A row is in two
    // lists, and the lists may have rows that are later than the codes.
    __device__ void estimate_by_codes(const Step& step) {
        for (std::uint32_t first = step.first + threadIdx.x / 32 * (32 / kTeamLanes);
             first < step.end; first += kTeams) {
            const std::uint32_t i = first + threadIdx.x % 32 / kTeamLanes;
            const std::uint64_t row = shared_.passed[std::min(i, step.end - 1)];
            const auto place = static_cast<std::uint32_t>(row);
            const bool exists =
                i < step.end && key_in(row) <= step.limit && place / kMaxTileRows < lists_.segments;
            const SlotState state = exists ? lists_.states[slot_of(place)] : SlotState::empty;
            const CodeProduct product = point_.times(
                exists ? lists_.codes + slot_of(place) * code_bytes(dimensions()) : nullptr);
            const CodeKey own = key_of(product, query_.square, lists_.curvature, dimensions());
            if (state == SlotState::empty || threadIdx.x % kTeamLanes != 0 ||
                !(own.key - own.error <= kth_))
                continue;
            bool is_known = false;
            for (std::uint32_t j = 0; j < count_; ++j)
                is_known |= shared_.candidates[j].place == place;
            if (!is_known) {
                shared_.candidates[atomicAdd(&shared_.candidate_count, 1U)] = {
                    own.key, own.key - own.error, step.rank, place};
            }
        }
    }

    // Sorts them by counting, and forgets those after the last that the k-th does not rule out.
    __device__ void merge() {
        Candidate* const candidates = shared_.candidates;
        __syncthreads();
        const std::uint32_t count = shared_.candidate_count;
        constexpr unsigned kEach = ceil_div(kMaxCandidates, kThreads);
        Candidate own[kEach];
        std::uint32_t places[kEach] = {};
#pragma unroll
        for (unsigned i = 0; i < kEach; ++i) {
            if (count == count_ || threadIdx.x + i * kThreads >= count) continue;
            own[i] = candidates[threadIdx.x + i * kThreads];
            for (std::uint32_t j = 0; j < count; ++j) places[i] += candidates[j] < own[i] ? 1 : 0;
        }
        if (threadIdx.x == 0) shared_.kept_count = 0;
        __syncthreads();
        if (count == count_) return;
#pragma unroll
        for (unsigned i = 0; i < kEach; ++i) {
            if (threadIdx.x + i * kThreads < count) candidates[places[i]] = own[i];
        }
        __syncthreads();
        if (count >= rule_.k) kth_ = candidates[rule_.k - 1].key;
        for (std::uint32_t i = threadIdx.x; i < count; i += kThreads) {
            if (candidates[i].lower <= kth_) atomicMax(&shared_.kept_count, i + 1);
        }
        __syncthreads();
        count_ = shared_.kept_count;
        if (threadIdx.x == 0) shared_.candidate_count = count_;
        error_ = 0;
        for (std::uint32_t i = 0; i < std::min(count_, rule_.k); ++i)
            error_ = std::max(error_, candidates[i].key - candidates[i].lower);
        __syncthreads();
    }

    const ListsView& lists_;
    const ProbeRule& rule_;
    Shared& shared_;
    const PackedQuery& query_;
    DevicePoint<int2> point_;
    std::uint32_t count_ = 0;
    float kth_ = INFINITY;
    float error_ = 0;  // the most of the k best keys
    std::uint32_t rows_scanned_ = 0;
    std::uint32_t passed_before_ = 0;
};

// Returns whether it came to an end.
__device__ bool follow(DeviceRoute& route, DeviceProber& prober, const ProbeBatch& batch) {
    const ProbeRule& rule = batch.rule;
    for (std::uint32_t look_at = rule.probes; true;) {
        if (prober.rows_scanned() > batch.max_rows || !prober.read(route.upcoming())) return false;
        route.advance();
        if (route.has_ended()) return true;
        if (route.is_lost()) return false;
        if (route.lists_read() < look_at || prober.count() < rule.k) continue;
        if (rule.probes != 0 || prober.may_stop(route)) return true;
        look_at = ProbeRule::next_look(route.lists_read());
    }
}

__host__ __device__ std::size_t query_at(const ListsView& lists) {
    return sizeof(Shared) +
           round_up<std::size_t>(lists.model.groups.size, 2) * sizeof(std::uint64_t);
}

__host__ __device__ std::size_t query_bytes(const ListsView& lists) {
    return PackedQuery::bytes(lists.layout, lists.model.centroids.dimensions);
}

__global__ __launch_bounds__(kThreads, 3) void probe(const __grid_constant__ ProbeBatch batch) {
    extern __shared__ int4 memory[];
    auto& shared = *reinterpret_cast<Shared*>(memory);
    int4* const packed = memory + query_at(batch.lists) / sizeof(int4);
    const std::size_t bytes = query_bytes(batch.lists);
    for (unsigned i = threadIdx.x; i < bytes / sizeof(int4); i += kThreads)
        packed[i] = reinterpret_cast<const int4*>(batch.queries + blockIdx.x * bytes)[i];
    Probed& probed = batch.probed[blockIdx.x];
    if (threadIdx.x == 0) {
        shared.passed_count = shared.candidate_count = 0;
        probed = {0, Probed::kUnsettled, 0, 0};
    }
    __syncthreads();
    const auto& query = *reinterpret_cast<const PackedQuery*>(packed);
    if (std::isnan(query.unit)) return;

    DeviceProber prober(batch, shared, query);
    DeviceRoute route(batch.lists, prober.point(), query.square, shared.stops,
                      reinterpret_cast<std::uint64_t*>(&shared + 1));
    if (!follow(route, prober, batch)) return;

    __syncthreads();
    if (threadIdx.x == 0) shared.kept_count = atomicAdd(batch.hit_count, prober.count());
    __syncthreads();
    const std::uint32_t first = shared.kept_count;
    if (first + prober.count() > batch.max_hits) return;
    for (unsigned i = threadIdx.x; i < prober.count(); i += kThreads)
        batch.hits[first + i] = {shared.candidates[i].place, shared.candidates[i].lower};
    if (threadIdx.x == 0)
        probed = {first, prober.count(), route.lists_read(), prober.rows_scanned()};
}

}  // namespace

QUARRY_GPU_EXPORT bool quarry_gpu_probe(Device& any, const ProbeBatch& batch) {
    auto& device = static_cast<cuda::CudaDevice&>(any);
    const std::size_t bytes = query_at(batch.lists) + query_bytes(batch.lists);
    const std::size_t most = device.properties().sharedMemPerBlockOptin;
    if (bytes > most) return false;
    device.select();
    cuda::check(cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     static_cast<int>(most)),
                "give a kernel its shared memory");
    probe<<<batch.size, kThreads, bytes, device.stream()>>>(batch);
    device.wait();
    return true;
}

}  // namespace quarry::approximate
