#include "extension/source/categories.h"

#include <numeric>
#include <unordered_map>

#include "extension/pg/plain_text.h"

extern "C" {
#include <utils/lsyscache.h>
#include <utils/typcache.h>
}

namespace quarry::source {

Categories::Categories(Oid type, Limits limits)
    : type_(pg::call(getBaseType, type)), limits_(limits), values_(type_) {}

bool Categories::admit(Code code) {
    constexpr std::size_t kEntryBytes = 96;
    bytes_ += kEntryBytes + 2 * values_.bytes(code).size();
    overflowed_ = rows_.size() == limits_.values || bytes_ > limits_.bytes;
    if (!overflowed_) rows_.push_back(0);
    return !overflowed_;
}

// After an overflow the last value has no count. It makes the leader's overflow too.
void Categories::save(protocol::Writer& out) const {
    values_.save(out.put_array<std::uint64_t>(rows_));
}

std::vector<Categories::Code> Categories::combine(protocol::Message& saved) {
    const auto rows = saved.get_array<std::uint64_t>();
    std::vector<Code> codes;
    values_.load(saved, [&](Datum value) {
        codes.push_back(
            add(value, codes.size() < rows.size() ? rows[codes.size()] : 0).value_or(0));
    });
    return codes;
}

// Of equal values, the one with the shortest text names them. A merge sort stays within its array
// whatever a type's comparison answers.
Categories::Sorted Categories::sorted(const Compare& compare) const {
    const pg::TextCast cast(type_);
    const pg::Scratch value_memory;
    const pg::Scratch::Use keep(value_memory);
    const pg::Scratch memory;
    std::vector<Datum> values;
    std::vector<std::string> texts;
    for (Code code = 0; code < size(); ++code) {
        values.push_back(values_.value(code));
        const pg::Scratch::Use use(memory);
        pg::check_interrupts();
        const pg::PlainSettings plain;
        texts.emplace_back(cast(values.back()));
    }
    const auto order = [&](Code a, Code b) {
        pg::check_interrupts();
        if (!compare) return texts[a].compare(texts[b]);
        const pg::Scratch::Use use(memory);
        return compare(values[a], values[b]);
    };
    std::vector<Code> codes(size());
    std::iota(codes.begin(), codes.end(), 0);
    std::ranges::stable_sort(codes, [&](Code a, Code b) { return order(a, b) < 0; });

    // A class is known by its text, so two that differ and read alike are merged as well.
    Sorted result{{}, {}, std::vector<Code>(codes.size())};
    std::unordered_map<std::string_view, Code> places;
    for (auto first = codes.begin(), end = first; first != codes.end(); first = end) {
        end = std::find_if(first + 1, codes.end(),
                           [&](Code code) { return order(*first, code) != 0; });
        const std::string& text = texts[*std::ranges::min_element(first, end, {}, [&](Code code) {
            return std::pair(texts[code].size(), std::string_view(texts[code]));
        })];
        const auto [place, is_new] = places.try_emplace(text, result.texts.size());
        if (is_new) {
            result.texts.push_back(text);
            result.rows.push_back(0);
        }
        for (const Code code : std::span(first, end)) {
            result.rows[place->second] += rows_[code];
            result.places[code] = place->second;
        }
    }
    return result;
}

Categories::Sorted Categories::by_type(Oid collation) const {
    TypeCacheEntry* type = pg::call(lookup_type_cache, type_, TYPECACHE_CMP_PROC_FINFO);
    if (!OidIsValid(type->cmp_proc)) return by_text();
    return sorted([&](Datum a, Datum b) {
        return DatumGetInt32(pg::call(FunctionCall2Coll, &type->cmp_proc_finfo, collation, a, b));
    });
}

}  // namespace quarry::source
