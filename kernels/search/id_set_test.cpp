#include "kernels/search/id_set.h"

#include <random>
#include <set>

#include "kernels/core/testing.h"

namespace quarry::search {
namespace {

void expect_same(const IdSet& ids, const std::set<std::uint64_t>& expected) {
    EXPECT_EQ(ids.size(), expected.size());
    std::set<std::uint64_t> listed;
    for (auto id = ids.next(0); id; id = ids.next(*id + 1)) listed.insert(*id);
    EXPECT_EQ(listed, expected);
    for (const std::uint64_t id : expected) {
        for (const std::uint64_t near : {id, id + 1, id + 64, id + 512, id + 65536})
            ASSERT_EQ(ids.contains(near), expected.contains(near)) << near;
    }
}

TEST(IdSet, AgreesWithASetAtAnyDensity) {
    for (const std::uint64_t blocks : {1ULL, 300ULL, 4'000'000'000ULL}) {
        std::mt19937_64 random(blocks);
        for (const std::uint64_t offsets : {1, 7, 291, 2048}) {
            for (const int count : {0, 1, 50, 9000}) {
                IdSet ids;
                std::set<std::uint64_t> expected;
                for (int i = 0; i < count; ++i) {
                    const std::uint64_t block = random() % blocks;
                    ids.add(*expected.insert(block << 16 | (1 + random() % offsets)).first);
                }
                ids.seal();
                expect_same(ids, expected);
                expect_same(IdSet(ids.words(), ids.stride_bits()), expected);
                ids.make_dense(kMiB);
                expect_same(ids, expected);
            }
        }
    }
}

}  // namespace
}  // namespace quarry::search
