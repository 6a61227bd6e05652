#include "kernels/approximate/device_probe.h"

#include <algorithm>

#include "kernels/approximate/probe_query.h"
#include "kernels/core/big_vector.h"

namespace quarry::approximate {
namespace {

constexpr std::size_t kMaxBatchQueries = 12'288;

void pack(const ProbeQuery& query, BlockLayout layout, std::span<std::byte> out) {
    const QueryTable::View view = query.table().view();
    PackedQuery header{query.point().unit(), query.point().square(),    view.step,
                       view.offset,          query.table().deviation(), 0};
    const std::span table = out.subspan(sizeof header, PackedQuery::table_bytes(layout));
    std::ranges::fill(table, std::byte{});
    for (std::size_t bit = 0; bit < 8; ++bit) {
        for (std::size_t byte = 0; byte < layout.bytes_per_row; ++byte) {
            const std::int8_t level = query.table().levels()[bit * layout.bytes_per_row + byte];
            table[PackedQuery::table_place(byte, bit)] = static_cast<std::byte>(level);
            header.least_sum += std::min<int>(level, 0);
        }
    }
    std::memcpy(out.data(), &header, sizeof header);
    const std::span point = out.subspan(sizeof header + table.size());
    std::memcpy(point.data(), query.point().integers().data(), point.size());
}

}  // namespace

std::vector<std::size_t> probe_on_device(const ListsOnGpu& gpu, const DeviceProbe& probe,
                                         Executor& executor) {
    const search::Ranking& ranking = probe.ranking;
    Device& device = gpu.lists.device();
    const ListsView view = gpu.lists.view();
    const std::span memory = gpu.lists.batch_memory();

    // The batch's memory holds the count of hits, and then the arrays in the order of their fields.
    const std::size_t each = PackedQuery::bytes(view.layout, ranking.spec().dimensions);
    const std::size_t room = memory.size() - sizeof(PackedQuery);
    const std::size_t usual_hits = 2 * probe.rule.k + 32;
    const std::size_t most =
        std::min(kMaxBatchQueries, room / (each + sizeof(Probed) + usual_hits * sizeof(ProbeHit)));
    const std::size_t slice = ceil_div(ranking.size(), ceil_div(ranking.size(), most));
    BigVector<std::byte> packed(sizeof(PackedQuery) + slice * each);
    std::fill_n(packed.begin(), sizeof(PackedQuery), std::byte{});
    std::byte* const start = memory.data();
    auto* const probed_at = reinterpret_cast<Probed*>(start + packed.size());
    ProbeBatch launch{
        view,
        probe.rule,
        probe.max_rows,
        0,
        start + sizeof(PackedQuery),
        probed_at,
        reinterpret_cast<std::uint32_t*>(start),
        static_cast<std::uint32_t>((room - slice * (each + sizeof(Probed))) / sizeof(ProbeHit)),
        reinterpret_cast<ProbeHit*>(probed_at + slice)};
    const auto read = [&](const void* from, auto& items) {
        device.read(static_cast<const std::byte*>(from), std::as_writable_bytes(std::span(items)));
    };

    std::vector<std::size_t> unsettled;
    for (std::size_t first = 0; first < ranking.size(); first += slice) {
        executor.checkpoint();
        launch.size = static_cast<std::uint32_t>(std::min(slice, ranking.size() - first));
        executor.run_ranges(launch.size, 32, [&](std::size_t begin, std::size_t end) {
            ProbeQuery query(gpu.lists.original());
            for (std::size_t i = begin; i < end; ++i) {
                const std::span out(&packed[sizeof(PackedQuery) + i * each], each);
                if (query.set(ranking.query(first + i))) {
                    pack(query, view.layout, out);
                } else {
                    const PackedQuery none{NAN, 0, 0, 0, 0, 0};
                    std::memcpy(out.data(), &none, sizeof none);
                }
            }
        });
        device.write(start, std::span(packed).first(sizeof(PackedQuery) + launch.size * each));

        std::vector probed(launch.size, Probed{0, Probed::kUnsettled, 0, 0});
        if (const std::lock_guard turn(gpu.time_slice); gpu.kernel(device, launch))
            read(launch.probed, probed);
        std::size_t count = 0;
        for (std::size_t i = 0; i < probed.size(); ++i) {
            if (probed[i].hits == Probed::kUnsettled) {
                unsettled.push_back(first + i);
            } else {
                count = std::max<std::size_t>(count, probed[i].first_hit + probed[i].hits);
            }
        }
        BigVector<ProbeHit> hits(count);
        read(launch.hits, hits);
        const Executor::Slicing slicing{ceil_div<std::size_t>(256, probe.rule.k), 64};
        executor.run_slices(probed.size(), slicing, [&](std::size_t begin, std::size_t end) {
            for (std::size_t i = begin; i < end; ++i) {
                if (const Probed& own = probed[i]; own.hits != Probed::kUnsettled)
                    probe.take(first + i, own, std::span(hits).subspan(own.first_hit, own.hits));
            }
        });
    }
    return unsettled;
}

}  // namespace quarry::approximate
