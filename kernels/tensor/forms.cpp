#include "kernels/tensor/forms.h"

#include <endian.h>

#include "kernels/tensor/scanner.h"

namespace quarry::tensor {
namespace {

constexpr std::size_t kHashDigits = 16;
constexpr std::size_t kMaxRealBytes = sizeof "-2.2250738585072014e-308" - 1;
constexpr std::size_t kMaxVersionDigits = 10;
constexpr std::size_t kWordBytes = sizeof(std::uint64_t);
constexpr const char* kTextHint =
    "A tensor is written like 1:{00000000000000ff:0.5}. quarry.to_tensor makes one from a tree.";

// Why a term may not follow the others, if it may not.
const char* objection(std::span<const Term> earlier, Term term) {
    if (earlier.size() == kMaxTerms) return "there are too many terms";
    if (!earlier.empty() && term.hash <= earlier.back().hash) return "hashes must ascend";
    if (!std::isfinite(term.coefficient) || term.coefficient == 0) {
        return "a coefficient must be finite and not zero";
    }
    return nullptr;
}

std::string_view take_token(Scanner& in) {
    in.skip_space();
    return in.take_while(
        [](char32_t code) { return !is_space(code) && code != ':' && code != ',' && code != '}'; });
}

void expect(Scanner& in, char wanted) {
    in.skip_space();
    if (!in.take(wanted)) in.fail(in.offset(), concat("expected \"", wanted, "\""), kTextHint);
}

Term take_term(Scanner& in) {
    const std::string_view digits = take_token(in);
    const auto hash = number_in<Hash>(digits, 16);
    if (!hash || digits.size() != kHashDigits) {
        in.fail(in.offset() - digits.size(), "expected 16 hexadecimal digits", kTextHint);
    }
    expect(in, ':');
    const std::string_view real = take_token(in);
    const auto coefficient = number_in<double>(real);
    if (!coefficient) in.fail(in.offset() - real.size(), "expected a float8", kTextHint);
    return {*hash, *coefficient};
}

void put_word(char*& out, std::uint64_t word) {
    word = htobe64(word);
    memcpy(out, &word, kWordBytes);
    out += kWordBytes;
}

std::uint64_t take_word(std::string_view& bytes) {
    std::uint64_t word = 0;
    memcpy(&word, bytes.data(), kWordBytes);
    bytes.remove_prefix(kWordBytes);
    return be64toh(word);
}

template <typename... Parts>
Error bad_binary(const Parts&... parts) {
    return {sqlstate::invalid_binary_representation, {concat("invalid tensor: ", parts...)}};
}

}  // namespace

void check_version(std::uint32_t version) {
    if (version == kFormatVersion) return;
    throw Error(sqlstate::feature_not_supported,
                {.message = concat("tensor has format version ", version,
                                   ", but this quarry reads version ", kFormatVersion),
                 .hint = "Make the tensor again from its source, or upgrade quarry."});
}

std::size_t most_text_bytes(const View& tensor) {
    return kMaxVersionDigits + 3 + tensor.size * (kHashDigits + kMaxRealBytes + 2);
}

char* write_text(const View& tensor, char* out, Progress& progress) {
    progress.begin("writing", tensor.size);
    out = std::to_chars(out, out + kMaxVersionDigits, kFormatVersion).ptr;
    *out++ = ':';
    *out++ = '{';
    for (std::uint32_t i = 0; i < tensor.size; ++i) {
        if (i > 0) *out++ = ',';
        for (int shift = 60; shift >= 0; shift -= 4) {
            *out++ = "0123456789abcdef"[tensor.hashes[i] >> shift & 15];
        }
        *out++ = ':';
        out = std::to_chars(out, out + kMaxRealBytes, tensor.coefficients[i]).ptr;
        progress.step();
    }
    *out++ = '}';
    return out;
}

std::vector<Term> read_text(std::string_view text, Progress& progress) {
    Scanner in(text, "tensor", progress);
    const std::string_view digits = take_token(in);
    const auto version = number_in<std::uint32_t>(digits);
    if (!version) in.fail(in.offset() - digits.size(), "expected a format version", kTextHint);
    expect(in, ':');
    check_version(*version);
    expect(in, '{');
    std::vector<Term> terms;
    for (in.skip_space(); !in.take('}'); in.skip_space()) {
        if (!terms.empty() && !in.take(',')) in.fail(in.offset(), R"(expected "," or "}")");
        const std::size_t begin = in.offset();
        const Term term = take_term(in);
        if (const char* problem = objection(terms, term)) in.fail(begin, problem);
        terms.push_back(term);
        progress.step();
    }
    in.skip_space();
    if (!in.at_end()) in.fail(in.offset(), "there is more after the closing brace");
    return terms;
}

std::size_t binary_bytes(std::uint32_t terms) { return kWordBytes * (1 + 2 * std::size_t{terms}); }

void write_binary(const View& tensor, char* out) {
    put_word(out, std::uint64_t{kFormatVersion} << 32 | tensor.size);
    for (std::uint32_t i = 0; i < tensor.size; ++i) {
        put_word(out, tensor.hashes[i]);
        put_word(out, bits_as<std::uint64_t>(tensor.coefficients[i]));
    }
}

std::vector<Term> read_binary(std::string_view bytes, Progress& progress) {
    const std::size_t length = bytes.size();
    if (length < kWordBytes) throw bad_binary(length, " bytes are too few for its header");
    const std::uint64_t head = take_word(bytes);
    check_version(static_cast<std::uint32_t>(head >> 32));
    const auto size = static_cast<std::uint32_t>(head);
    if (length != binary_bytes(size)) {
        throw bad_binary(size, " terms take ", binary_bytes(size), " bytes, not ", length);
    }
    progress.begin("reading", size);
    std::vector<Term> terms;
    terms.reserve(std::min(size, kMaxTerms));
    while (!bytes.empty()) {
        const Term term{take_word(bytes), bits_as<double>(take_word(bytes))};
        if (const char* problem = objection(terms, term)) {
            throw bad_binary("at term ", terms.size() + 1, ", ", problem);
        }
        terms.push_back(term);
        progress.step();
    }
    return terms;
}

}  // namespace quarry::tensor
