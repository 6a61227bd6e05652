// Several GPUs: who takes which tiles, and where its thread and buffers sit. The GPUs are
// stand-ins, and so is the host's topology.
#include "engine/runtime/work_list.h"

#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <random>

#include "kernels/core/scratch_folder.h"

namespace quarry::engine {
namespace {

class FakeDevice final : public Device {
public:
    const DeviceInfo& info() const override { return info_; }
    std::byte* reserve(std::size_t /*bytes*/) override { return nullptr; }
    std::byte* upload(std::span<const std::byte> /*bytes*/) override { return nullptr; }
    void write(std::byte* /*to*/, std::span<const std::byte> /*bytes*/) override {}
    void read(const std::byte* /*from*/, std::span<std::byte> /*bytes*/) override {}
    void release(std::byte* /*uploaded*/) noexcept override {}
    bool pin(std::span<std::byte> /*pages*/) noexcept override { return true; }
    void unpin(std::span<std::byte> /*pages*/) noexcept override {}
    void resize_workspace(std::size_t /*bytes*/) override {}
    std::unique_ptr<Feed> feed(std::span<const EncodedRef> /*copies*/,
                               std::size_t /*batch*/) override {
        return nullptr;
    }
    std::uint64_t bytes_fed() const override { return 0; }

private:
    DeviceInfo info_;
};

class WorkListTest : public ::testing::Test {
protected:
    Gpu* add_gpu(const NumaNode& node = {}) {
        gpus_.push_back(
            &owned_.emplace_back(std::make_unique<FakeDevice>(), nullptr, 1, Lease(), node));
        return gpus_.back();
    }

    HostBuffer& add_tile_ref(Gpu* resident_on, std::size_t bytes = 8) {
        HostBuffer& buffer = buffers_.emplace_back(budget_.overdraw(bytes));
        tile_refs_.push_back(
            {{{}, {buffer.bytes().data(), bytes, resident_on != nullptr}}, resident_on, &buffer});
        return buffer;
    }

    std::vector<WorkList> work_lists() const { return assign_tiles(tile_refs_, gpus_); }

    struct Pass {
        std::vector<std::size_t> streamed;  // by each GPU
        double time = 0;
    };

    // Each GPU takes `costs` for a tile, and claims more when it is done. Checks that every tile
    // runs once, and a resident one at home.
    Pass run_pass(std::span<const double> costs) const {
        const std::vector<WorkList> assigned = work_lists();
        WorkStealingQueue shared_work(assigned, gpus_);
        Pass ran{std::vector<std::size_t>(gpus_.size())};
        std::vector<double> clocks(shared_work.devices());
        std::vector<int> seen(tile_refs_.size());
        for (auto next = clocks.begin(); *next != HUGE_VAL;
             next = std::ranges::min_element(clocks)) {
            const WorkList work_list =
                shared_work.claim(static_cast<std::size_t>(next - clocks.begin()));
            const auto gpu =
                static_cast<std::size_t>(std::ranges::find(gpus_, work_list.gpu) - gpus_.begin());
            ran.time = std::max(ran.time, *next);
            *next += work_list.tile_refs.empty()
                         ? HUGE_VAL
                         : costs[gpu] * static_cast<double>(work_list.tile_refs.size());
            for (std::size_t i = 0; i < work_list.tile_refs.size(); ++i) {
                const PlacedTileRef& tile_ref = tile_refs_[work_list.origins[i]];
                ++seen[work_list.origins[i]];
                EXPECT_EQ(work_list.tile_refs[i].copy.data, tile_ref.tile_ref.copy.data);
                EXPECT_TRUE(tile_ref.gpu == nullptr || tile_ref.gpu == work_list.gpu);
                ran.streamed[gpu] += tile_ref.gpu == nullptr ? 1 : 0;
            }
        }
        EXPECT_EQ(seen, std::vector<int>(tile_refs_.size(), 1));
        return ran;
    }

private:
    Budget budget_;
    std::deque<Gpu> owned_;
    std::vector<Gpu*> gpus_;
    std::deque<HostBuffer> buffers_;
    std::vector<PlacedTileRef> tile_refs_;
};

TEST_F(WorkListTest, AFasterGpuTakesMoreOfTheStreamedTiles) {
    add_gpu();
    add_gpu();
    for (int i = 0; i < 1200; ++i) add_tile_ref(nullptr);
    EXPECT_EQ(run_pass(std::array{1.0, 1.0}).streamed, (std::vector<std::size_t>{600, 600}));
    for (const double slower : {1.5, 2.0, 3.0}) {
        const Pass ran = run_pass(std::array{slower, 1.0});
        EXPECT_NEAR(ran.streamed[0], 1200 / (1 + slower), 75) << slower;
        EXPECT_LT(ran.time, 1.2 * 1200 * slower / (1 + slower)) << slower;
    }
}

TEST_F(WorkListTest, EveryTileRunsOnceAtAnySpeeds) {
    std::mt19937 random(1);
    const std::array homes{add_gpu(), add_gpu(), add_gpu(), static_cast<Gpu*>(nullptr)};
    std::lognormal_distribution<double> cost(0, 2);
    for (int i = 0; i < 300; ++i) {
        add_tile_ref(random() % 2 == 0 ? nullptr : homes[random() % homes.size()]);
        run_pass(std::array{cost(random), cost(random), cost(random)});
    }
}

TEST_F(WorkListTest, AGpusNodeIsReadFromTheSystem) {
    const testing::ScratchFolder root;
    const auto node_of = [&](std::string_view bus_id) {
        return NumaNode::of_device(bus_id, root.path());
    };
    root.write("sys/bus/pci/devices/0000:3b:00.0/numa_node", "1");
    root.write("sys/bus/pci/devices/0000:af:00.0/numa_node", "-1");
    root.write("sys/devices/system/node/node1/cpulist", "2-4,9,5000-5001");
    EXPECT_EQ(node_of("0000:3B:00.0").number, -1);
    root.write("sys/devices/system/node/online", "1");
    EXPECT_EQ(node_of("0000:3B:00.0").number, -1) << "one node needs no care";

    root.write("sys/devices/system/node/online", "0-1");
    const NumaNode node = node_of("0000:3B:00.0");
    EXPECT_EQ(node.number, 1);
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        ASSERT_EQ(CPU_ISSET(cpu, &node.cpus), (cpu >= 2 && cpu <= 4) || cpu == 9) << cpu;
    }
    for (const char* other : {"0000:AF:00.0", "0000:00:01.0", ""})
        EXPECT_EQ(node_of(other).number, -1);
}

cpu_set_t allowed_cpus() {
    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof allowed, &allowed);
    return allowed;
}

TEST_F(WorkListTest, AThreadStaysOnItsGpusNodeForAPass) {
    const cpu_set_t before = allowed_cpus();
    if (CPU_COUNT(&before) < 2) GTEST_SKIP() << "there is one CPU";
    NumaNode node{1};
    Gpu& without_cpus = *add_gpu(node);
    CPU_SET(sched_getcpu(), &node.cpus);
    const auto is = [](const cpu_set_t& expected) {
        const cpu_set_t now = allowed_cpus();
        return CPU_EQUAL(&now, &expected);
    };
    {
        const GpuTimeSlice time_slice(*add_gpu(node));
        EXPECT_TRUE(is(node.cpus));
    }
    EXPECT_TRUE(is(before));
    const GpuTimeSlice time_slice(without_cpus);
    EXPECT_TRUE(is(before));
}

TEST_F(WorkListTest, APinnedBufferSitsOnItsGpusNodeAndIsAssignedThere) {
    add_gpu({1000});
    Gpu* near = add_gpu({0});
    for (int i = 0; i < 4; ++i) {
        HostBuffer& buffer = add_tile_ref(nullptr, kMiB);
        buffer.bytes()[0] = {};
        int policy = 0;
        unsigned long nodes = 0;
        const auto ask = [&] {
            return syscall(SYS_get_mempolicy, &policy, &nodes, 65, buffer.bytes().data(),
                           MPOL_F_ADDR);
        };
        if (ask() != 0) GTEST_SKIP() << "the system has no memory policies";
        buffer.pin(near->device());
        ask();
        EXPECT_EQ(std::pair(policy, nodes), std::pair(int{MPOL_PREFERRED}, 1UL));
    }
    ASSERT_EQ(work_lists().size(), 1U);
    EXPECT_EQ(work_lists().front().gpu, near);
}

}  // namespace
}  // namespace quarry::engine
