#include "extension/schema/masking.h"

#include <numeric>
#include <set>

#include "extension/populate/default_generator.h"
#include "kernels/core/random.h"

extern "C" {
#include <catalog/pg_type.h>
#include <mb/pg_wchar.h>
#include <parser/parse_coerce.h>
}

namespace quarry::schema {
namespace {

// A category is the value of so many rows,
constexpr double kMinCategoryRows = 10;
// in a column that has no more values than this, or else of this share of all rows.
constexpr double kMaxCategories = 100;
constexpr double kDominantShare = 0.1;

// Under such a name, one person's value is common wherever that person has many rows.
constexpr std::array kPersonalNames{
    "email",       "mail",        "phone",     "telephone",  "mobile",      "fax",
    "address",     "street",      "ip",        "ssn",        "iban",        "passport",
    "password",    "secret",      "token",     "login",      "username",    "user",
    "surname",     "forename",    "firstname", "lastname",   "fullname",    "nickname",
    "first_name",  "middle_name", "last_name", "given_name", "family_name", "full_name",
    "display_name"};
// These may name people as well as kinds, so they pass only as a handful of dominant values.
constexpr std::array kAmbiguousNames{"name",    "customer", "author",  "owner",
                                     "contact", "employee", "patient", "by"};

bool is_named(const std::string& column, std::span<const char* const> names) {
    const std::string words = '_' + populate::snake_case(column) + '_';
    return std::ranges::any_of(names, [&](const char* name) {
        return words.find(concat('_', name, '_')) != std::string::npos;
    });
}

// An address, or a number as long as a telephone's.
bool looks_personal(const std::string& value) {
    return value.find('@') != std::string::npos ||
           std::ranges::count_if(value, [](char c) { return c >= '0' && c <= '9'; }) >= 7;
}

// "Aaa.aa@99", of "Zoë.li@42". A character outside ASCII counts as a letter.
std::string form_of(std::string_view text) {
    std::string form;
    while (!text.empty()) {
        const char c = text.front();
        form += IS_HIGHBIT_SET(c) || (c >= 'a' && c <= 'z') ? 'a'
                : c >= 'A' && c <= 'Z'                      ? 'A'
                : c >= '0' && c <= '9'                      ? '9'
                                                            : c;
        text.remove_prefix(std::min<std::size_t>(
            pg_encoding_mblen(GetDatabaseEncoding(), text.data()), text.size()));
    }
    return form;
}

// Gives texts that differ from each other and from those that are taken.
class Masks {
public:
    void take(const std::string& text) { taken_.insert(text); }

    // A form that has run out takes any letter or digit in its places, and at last one more place.
    std::string next(std::string form) {
        constexpr std::string_view kAny =
            "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
        constexpr std::uint64_t kTries = 1000;
        random::Sequence random({form.size(), random::Stream::text, made_++});
        for (std::uint64_t tries = 1;; ++tries) {
            pg::check_interrupts();
            const bool crowded = tries > kTries;
            if (tries % (2 * kTries) == 0) form += 'a';
            std::string text = form;
            for (char& c : text) {
                const std::string_view choices = crowded    ? kAny
                                                 : c == 'a' ? kAny.substr(0, 26)
                                                 : c == 'A' ? kAny.substr(26, 26)
                                                 : c == '9' ? kAny.substr(52)
                                                            : std::string_view();
                if (!choices.empty()) c = choices[random.below(choices.size())];
            }
            if (taken_.insert(text).second) return text;
        }
    }

private:
    std::set<std::string> taken_;
    std::uint64_t made_ = 0;
};

}  // namespace

std::vector<std::string> categories(const populate::TargetColumn& column,
                                    const Statistics& statistics, double rows) {
    std::vector<std::string> found;
    if (column.type.base == UUIDOID ||
        pg::call(TypeCategory, column.type.base) == TYPCATEGORY_NETWORK ||
        is_named(column.name, kPersonalNames)) {
        return found;
    }
    const bool few =
        statistics.distinct(rows) <= kMaxCategories && !is_named(column.name, kAmbiguousNames);
    for (std::size_t i = 0; const std::string& value : statistics.common) {
        const double share = statistics.shares[i++];
        if (std::round(share * rows) >= kMinCategoryRows && (few || share >= kDominantShare) &&
            !looks_personal(value)) {
            found.push_back(value);
        }
    }
    return found;
}

// A profile takes each place's characters from the bounds. So that its texts have a form, all
// bounds get the same: that of the one whose length is nearest to the mean.
void mask_texts(Statistics& statistics, const IsPublic& is_public) {
    Masks masks;
    for (const std::string& value : statistics.common) {
        if (is_public(value)) masks.take(value);
    }
    for (std::string& value : statistics.common) {
        if (!is_public(value)) value = masks.next(form_of(value));
    }
    if (statistics.bounds.empty()) return;
    std::vector<std::string> forms;
    double mean = 0;
    for (const std::string& bound : statistics.bounds) {
        mean += static_cast<double>(forms.emplace_back(form_of(bound)).size()) /
                static_cast<double>(statistics.bounds.size());
    }
    const std::string usual = std::ranges::min(forms, {}, [&](const std::string& form) {
        return std::abs(static_cast<double>(form.size()) - mean);
    });
    for (std::string& bound : statistics.bounds) bound = masks.next(usual);
    std::ranges::sort(statistics.bounds);
}

// A profile would give every row one of the values that are left, so they must stand for most.
void drop_values(Statistics& statistics, const IsPublic& is_public) {
    const Statistics all = statistics;
    statistics.common.clear();
    statistics.shares.clear();
    statistics.bounds.clear();
    double share = 0;
    for (std::size_t i = 0; i < all.common.size(); ++i)
        share += is_public(all.common[i]) ? all.shares[i] : 0;
    for (std::size_t i = 0; 2 * share > 1 - all.null_share && i < all.common.size(); ++i) {
        if (!is_public(all.common[i])) continue;
        statistics.common.push_back(all.common[i]);
        statistics.shares.push_back(all.shares[i]);
    }
}

}  // namespace quarry::schema
