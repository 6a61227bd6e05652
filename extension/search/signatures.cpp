#include "extension/search/signatures.h"

#include <list>

#include "engine/protocol/approximate.h"
#include "extension/pg/guard.h"

namespace quarry::approximate {
namespace {

// Enough for a table with several indexes. The newest are kept whatever their size.
constexpr std::size_t kKeptPlaneBytes = 8 * kMiB;

const Planes& planes_for(const Hashing& hashing, Executor& executor) {
    static std::list<Planes> kept;
    const auto found = std::ranges::find(kept, hashing, &Planes::hashing);
    if (found != kept.end()) {
        kept.splice(kept.begin(), kept, found);
        return kept.front();
    }
    std::size_t bytes = Planes::bytes(hashing);
    kept.remove_if([&](const Planes& planes) {
        return (bytes += Planes::bytes(planes.hashing()) + 64 * kKiB) > kKeptPlaneBytes;
    });
    return kept.emplace_front(hashing, executor);
}

}  // namespace

std::vector<Word> signatures(std::span<const float> values, const Hashing& hashing) {
    if (Planes::bytes(hashing) > kMaxPlaneBytes) {
        throw Error(
            sqlstate::program_limit_exceeded,
            {.message =
                 concat(hashing.bits, " bits are too many for ", hashing.dimensions, " dimensions"),
             .hint = concat("Their product may be at most ", kMaxPlaneBytes / sizeof(float), ".")});
    }
    SerialExecutor executor(pg::check_interrupts);
    const Matrix rows{values, hashing.dimensions};
    std::vector<Word> words(rows.rows() * words_for(hashing.bits));
    planes_for(hashing, executor).sign(rows, words.data(), executor);
    return words;
}

}  // namespace quarry::approximate
