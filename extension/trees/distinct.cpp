#include "extension/trees/distinct.h"

#include <cstring>
#include <numeric>

#include "extension/pg/plain_text.h"
#include "extension/pg/varlena.h"

extern "C" {
#include <utils/lsyscache.h>
#include <utils/typcache.h>
}

namespace quarry::trees {

Distinct::Distinct(Oid type, Limits limits) : type_(pg::call(getBaseType, type)), limits_(limits) {
    pg::call(get_typlenbyval, type_, &length_, &by_value_);
    const pg::Scratch::Use use(memory_);
    copies_ = CurrentMemoryContext;
}

std::optional<Word> Distinct::look_up(Datum value) {
    constexpr std::size_t kEntryBytes = 96;
    if (overflowed_) return std::nullopt;

    // Functions differ in what they leave in the bits of a Datum that its type does not use.
    const Datum bits = by_value_ ? value & ~Datum{0} >> 8 * (sizeof(Datum) - length_) : 0;
    std::string_view bytes(reinterpret_cast<const char*>(&bits), sizeof bits);
    if (length_ == -1) {
        bytes = pg::payload(value);
    } else if (!by_value_) {
        bytes = {DatumGetPointer(value), static_cast<std::size_t>(length_)};
    }

    auto found = codes_.find(bytes);
    if (found == codes_.end()) {
        bytes_ += kEntryBytes + 2 * bytes.size();
        overflowed_ = entries_.size() == limits_.values || bytes_ > limits_.bytes;
        if (overflowed_) {
            recent_ = {};
            return std::nullopt;
        }
        const std::size_t head = length_ == -1 ? VARHDRSZ : 0;
        auto* copy = static_cast<char*>(pg::call(MemoryContextAlloc, copies_, head + bytes.size()));
        if (length_ == -1) SET_VARSIZE(copy, head + bytes.size());
        std::memcpy(copy + head, bytes.data(), bytes.size());
        found = codes_.emplace(std::string_view(copy + head, bytes.size()), entries_.size()).first;
        entries_.push_back({by_value_ ? value : PointerGetDatum(copy), 0});
    }
    if (by_value_) recent_[place(value)] = {value, found->second};
    ++entries_[found->second].rows;
    return found->second;
}

// Of equal values, the one with the shortest text names them. A merge sort stays within its array
// whatever a type's comparison answers.
Distinct::Sorted Distinct::sorted(const Compare& compare) const {
    const TextCast cast(type_);
    const pg::Scratch memory;
    std::vector<std::string> texts;
    for (const Entry& entry : entries_) {
        const pg::Scratch::Use use(memory);
        pg::check_interrupts();
        const pg::PlainSettings plain;
        texts.emplace_back(cast(entry.value));
    }
    const auto order = [&](Word a, Word b) {
        pg::check_interrupts();
        if (!compare) return texts[a].compare(texts[b]);
        const pg::Scratch::Use use(memory);
        return compare(entries_[a].value, entries_[b].value);
    };
    std::vector<Word> codes(entries_.size());
    std::iota(codes.begin(), codes.end(), 0);
    std::ranges::stable_sort(codes, [&](Word a, Word b) { return order(a, b) < 0; });

    // A class is known by its text, so two that differ and read alike are merged as well.
    Sorted result{{}, {}, std::vector<Word>(codes.size())};
    std::unordered_map<std::string_view, Word> places;
    for (auto first = codes.begin(), end = first; first != codes.end(); first = end) {
        end = std::find_if(first + 1, codes.end(),
                           [&](Word code) { return order(*first, code) != 0; });
        const std::string& text = texts[*std::ranges::min_element(first, end, {}, [&](Word code) {
            return std::pair(texts[code].size(), std::string_view(texts[code]));
        })];
        const auto [place, is_new] = places.try_emplace(text, result.texts.size());
        if (is_new) {
            result.texts.push_back(text);
            result.rows.push_back(0);
        }
        for (const Word code : std::span(first, end)) {
            result.rows[place->second] += entries_[code].rows;
            result.places[code] = place->second;
        }
    }
    return result;
}

Distinct::Sorted Distinct::by_type(Oid collation) const {
    TypeCacheEntry* type = pg::call(lookup_type_cache, type_, TYPECACHE_CMP_PROC_FINFO);
    if (!OidIsValid(type->cmp_proc)) return by_text();
    return sorted([&](Datum a, Datum b) {
        return DatumGetInt32(pg::call(FunctionCall2Coll, &type->cmp_proc_finfo, collation, a, b));
    });
}

}  // namespace quarry::trees
