#include "extension/storage/options.h"

#include <array>
#include <charconv>

#include "extension/pg/excerpt.h"
#include "extension/pg/guard.h"
#include "extension/storage/format.h"

extern "C" {
#include <access/reloptions.h>
}

namespace quarry::index {
namespace {

using approximate::kMethodNames;
using approximate::Method;

constexpr int kMinBits = 16;
constexpr std::uint32_t kUsualBits = 512;

struct Parsed {
    std::int32_t header;
    int method;
    int lists;
    int bits;
    int seed;  // where its text lies: PostgreSQL has no options of type bigint

    const char* seed_text() const {
        return seed == 0 ? "0" : reinterpret_cast<const char*>(this) + seed;
    }
};

relopt_kind option_kind;

std::array<relopt_enum_elt_def, 4> methods{
    {{kMethodNames[0], 0}, {kMethodNames[1], 1}, {kMethodNames[2], 2}, {nullptr, 0}}};

std::optional<std::int64_t> parse_seed(std::string_view text) {
    std::int64_t seed = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), seed);
    return error == std::errc() && end == text.end() ? std::optional(seed) : std::nullopt;
}

void check(const Parsed& parsed) {
    const auto method = static_cast<Method>(parsed.method);
    const auto refuse = [](const char* option, const char* wanted) {
        throw Error(
            sqlstate::invalid_parameter_value,
            {.message = concat("option \"", option, "\" does not apply to this index's method"),
             .hint = concat("Add method = ", wanted, ", or leave the option out.")});
    };
    if (parsed.lists != 0 && method != Method::lists) refuse("lists", "'lists'");
    if (parsed.bits != 0 && method != Method::lsh) refuse("bits", "'lsh'");
    if (parsed.seed != 0 && method == Method::exact) refuse("seed", "'lists' or 'lsh'");
    if (!parse_seed(parsed.seed_text())) {
        throw Error(
            sqlstate::invalid_parameter_value,
            {concat("option \"seed\" must be a bigint, not ", pg::excerpt(parsed.seed_text()))});
    }
}

}  // namespace

void define_options() {
    option_kind = add_reloption_kind();
    add_enum_reloption(option_kind, "method", "How searches find candidates", methods.data(), 0,
                       R"(Valid values are "exact", "lists" and "lsh".)", AccessExclusiveLock);
    add_int_reloption(option_kind, "lists", "The number of lists", 0, 1, approximate::kMaxLists,
                      AccessExclusiveLock);
    add_int_reloption(option_kind, "bits", "The length of a signature", 0, kMinBits,
                      approximate::kMaxIndexBits, AccessExclusiveLock);
    add_string_reloption(option_kind, "seed", "The seed of the rotation and the samples", nullptr,
                         nullptr, AccessExclusiveLock);
}

bytea* parse_options(Datum options, bool validate) {
    static const std::array<relopt_parse_elt, 4> kFields = [] {
        std::array<relopt_parse_elt, 4> fields{};
        auto add = [next = fields.begin()](const char* name, relopt_type type, int offset) mutable {
            next->optname = name;
            next->opttype = type;
            (next++)->offset = offset;
        };
        add("method", RELOPT_TYPE_ENUM, offsetof(Parsed, method));
        add("lists", RELOPT_TYPE_INT, offsetof(Parsed, lists));
        add("bits", RELOPT_TYPE_INT, offsetof(Parsed, bits));
        add("seed", RELOPT_TYPE_STRING, offsetof(Parsed, seed));
        return fields;
    }();
    void* parsed = build_reloptions(options, validate, option_kind, sizeof(Parsed), kFields.data(),
                                    kFields.size());
    if (validate && parsed != nullptr) pg::entry([&] { check(*static_cast<Parsed*>(parsed)); });
    return static_cast<bytea*>(parsed);
}

Options options_of(Relation index) {
    const auto* parsed = reinterpret_cast<const Parsed*>(index->rd_options);
    if (parsed == nullptr) return {};
    Options options{static_cast<Method>(parsed->method), static_cast<std::uint32_t>(parsed->lists),
                    static_cast<std::uint32_t>(parsed->bits),
                    static_cast<std::uint64_t>(parse_seed(parsed->seed_text()).value_or(0))};
    if (options.method == Method::lsh && options.bits == 0) options.bits = kUsualBits;
    return options;
}

}  // namespace quarry::index
