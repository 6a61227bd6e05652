#include "extension/itemsets/mining.h"

#include <bit>
#include <numeric>

#include "engine/protocol/itemsets.h"
#include "extension/client/settings.h"
#include "extension/job/iterative_job.h"
#include "extension/pg/text_cast.h"
#include "kernels/itemsets/spec.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/array.h>
}

namespace quarry::itemsets {
namespace {

// A name of up to this many words is copied as that many, without a call. Both sides have room to
// spare.
constexpr std::size_t kShortWords = 8;

constexpr std::size_t kArrayHeaderWords = ARR_OVERHEAD_NONULLS(1) / sizeof(std::uint32_t);

struct FrequentItem {
    Code code;
    std::uint32_t baskets;
    Datum value;
    std::string text;
};

// In the order of their type, or of their text if it has none. Of equal values, the one with the
// shortest text names them, so that the order of the scan does not matter. A merge sort stays
// within its array whatever a type's comparison answers.
std::vector<FrequentItem> frequent_items(Items& items, std::uint32_t min_count) {
    const ValueType& type = items.type();
    const pg::TextCast cast(type.oid());
    const pg::Scratch memory;
    std::vector<FrequentItem> frequent;
    for (Code code = 0; code < items.entries().size(); ++code) {
        const Code item = items.entries()[code].item;
        const std::uint32_t baskets = items.entries()[item].baskets;
        if (baskets < min_count) continue;
        pg::check_interrupts();
        const Datum value = items.value(code);
        const pg::Scratch::Use use(memory);
        const std::string_view text = cast(value);
        if (item == code) {
            frequent.push_back({code, baskets, value, std::string(text)});
            continue;
        }
        std::string& name = std::ranges::lower_bound(frequent, item, {}, &FrequentItem::code)->text;
        if (std::pair(text.size(), text) < std::pair(name.size(), std::string_view(name)))
            name = text;
    }
    std::ranges::stable_sort(frequent, [&](const FrequentItem& a, const FrequentItem& b) {
        const pg::Scratch::Use use(memory);
        pg::check_interrupts();
        return OidIsValid(type.less_operator()) ? type.less(a.value, b.value) : a.text < b.text;
    });
    return frequent;
}

// Ties go by the items' order, so that no rank depends on the order of the scan.
struct Ranking {
    std::vector<std::uint32_t> places;  // by rank
    std::vector<std::uint32_t> counts;  // by rank
    std::vector<Rank> ranks;            // by code

    Ranking(std::span<const FrequentItem> frequent, std::size_t codes, bool pairs_wanted)
        : places(frequent.size()), ranks(codes, kNoRank) {
        std::iota(places.begin(), places.end(), 0);
        std::ranges::stable_sort(places, {},
                                 [&](std::uint32_t place) { return frequent[place].baskets; });
        for (const std::uint32_t place : places) {
            if (pairs_wanted && frequent.size() <= kNoRank) {
                ranks[frequent[place].code] = static_cast<Rank>(counts.size());
            }
            counts.push_back(frequent[place].baskets);
        }
    }
};

class Stopwatch {
public:
    // Milliseconds since the last call.
    double lap() {
        const auto before = std::exchange(last_, std::chrono::steady_clock::now());
        return std::chrono::duration<double, std::milli>(last_ - before).count();
    }

private:
    std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

Frequent mine_once(const BasketSource& source, const Threshold& support, std::uint32_t max_size,
                   client::Activity& activity, protocol::JobStats& stats) {
    Stopwatch watch;
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    Items items = source.new_items();
    client::IterativeJob job(
        kItemsetsJob, [](protocol::Writer&) {}, activity);
    const SentBaskets sent = source.send(items, job, activity);
    const BasketTotals& totals = sent.totals;
    const auto baskets = static_cast<std::uint32_t>(totals.baskets);
    const double reading = watch.lap();

    activity.begin("counting", 0);
    const std::uint32_t min_count = baskets == 0 ? 1 : support.least_of(baskets);
    const std::vector<FrequentItem> frequent = frequent_items(items, min_count);
    Ranking ranking(frequent, items.entries().size(), max_size > 1);
    const double kept = std::accumulate(ranking.counts.begin(), ranking.counts.end(), 0.0);
    const Spec spec{
        .baskets = baskets,
        .min_count = min_count,
        .max_size = max_size,
        .basket_length =
            kept == 0 ? 0 : totals.squared_lengths * kept / (totals.items * totals.items),
        // The other half is for kept tiles, indexes and other jobs.
        .memory_bytes = client::cluster_settings().host_bytes / 2,
        .result_bytes = maintenance_work_mem * kKiB,
        .strategy = client::reduction_strategy()};
    job.prepare([&](protocol::Writer& out) {
        out.put(spec).put_array<std::uint32_t>(ranking.counts).put_array<Rank>(ranking.ranks);
        for (const std::vector<Code>& codes : sent.codes) {
            std::vector<Rank> ranks(codes.size());
            std::ranges::transform(codes, ranks.begin(),
                                   [&](Code code) { return ranking.ranks[code]; });
            out.put_array<Rank>(ranks);
        }
    });
    const double recoding = watch.lap();

    protocol::Message result = job.run(stats);
    stats.rows = baskets;
    Frequent found{baskets, get_lattice(result), {}};
    for (const FrequentItem& item : frequent) found.names.add(item.text);
    found.names.set_places(std::move(ranking.places));
    const double counting = watch.lap();
    pg::guard([&] {
        ereport(DEBUG1,
                errmsg_internal("itemsets: reading %.3f ms, recoding %.3f ms, counting %.3f ms",
                                reading, recoding, counting));
    });
    return found;
}

}  // namespace

void ItemNames::add(std::string_view text) {
    const std::size_t end =
        starts_.back() + ceil_div(VARHDRSZ + text.size(), sizeof(std::uint32_t));
    words_.resize(end + kShortWords);
    void* element = &words_[starts_.back()];
    SET_VARSIZE(element, VARHDRSZ + text.size());
    copy_to(text, VARDATA(element));
    starts_.push_back(end);
}

std::string_view ItemNames::of_rank(std::uint32_t rank) const {
    const auto* element = reinterpret_cast<const char*>(&words_[starts_[places_[rank]]]);
    return {element + VARHDRSZ, VARSIZE(element) - VARHDRSZ};
}

std::size_t ItemNames::array_words() const { return kArrayHeaderWords + words_.size(); }

Datum ItemNames::array_of(const Path& itemset, std::uint32_t places,
                          std::span<std::uint32_t> buffer) const {
    std::uint32_t* out = buffer.data() + kArrayHeaderWords;
    const auto append = [&out, words = words_.data(), starts = starts_.data()](std::size_t place) {
        const std::uint32_t* name = words + starts[place];
        const std::size_t length = starts[place + 1] - starts[place];
        std::memcpy(out, name, kShortWords * sizeof *out);
        if (length > kShortWords) std::memcpy(out, name, length * sizeof *out);
        out += length;
    };
    // Few items are sorted as the bits of a word, and more by insertion.
    const std::span items = itemset.items();
    int size = 0;
    if (places_.size() <= 64) {
        std::uint64_t chosen = 0;
        for (std::size_t i = 0; i < items.size(); ++i)
            chosen |= std::uint64_t{places >> i & 1} << places_[items[i]];
        for (; chosen != 0; chosen &= chosen - 1, ++size) append(std::countr_zero(chosen));
    } else {
        std::array<std::uint32_t, kMaxSize> sorted;
        for (std::size_t i = 0; i < items.size(); ++i) {
            if ((places >> i & 1) == 0) continue;
            const std::uint32_t place = places_[items[i]];
            int at = size++;
            for (; at > 0 && sorted[at - 1] > place; --at) sorted[at] = sorted[at - 1];
            sorted[at] = place;
        }
        for (const std::uint32_t place : std::span(sorted).first(size)) append(place);
    }

    const std::size_t bytes = (out - buffer.data()) * sizeof *out;
    if (!AllocSizeIsValid(bytes)) {
        throw Error(sqlstate::program_limit_exceeded,
                    {"the text of an itemset is too long for an array"});
    }
    auto* array = reinterpret_cast<ArrayType*>(buffer.data());
    *array = {0, 1, 0, TEXTOID};
    SET_VARSIZE(array, bytes);
    ARR_DIMS(array)[0] = size;
    ARR_LBOUND(array)[0] = 1;
    return PointerGetDatum(array);
}

Frequent mine(const BasketSource& source, const Threshold& support, std::uint32_t max_size,
              client::Activity& activity, client::JobRecord& record) {
    return client::retrying(
        [&] { return mine_once(source, support, max_size, activity, record.stats); });
}

}  // namespace quarry::itemsets
