#include "kernels/generate/regex.h"

#include "kernels/core/error.h"

namespace quarry::generate {
namespace {

using Letter = Spelling::Letter;
using Alphabet = Spelling::Alphabet;
using Code = std::vector<std::uint32_t>;

// A node is its kind, its length in words, two numbers, and then its letters or its children.
enum NodeKind : std::uint8_t {
    kLetters,
    kSequence,
    kBranches,  // the first number counts them
    kRepeat     // from the first number of times to the second
};
constexpr std::size_t kHeadWords = 4;

constexpr std::uint32_t kMaxBound = 255;  // as in PostgreSQL
constexpr std::uint32_t kOpenRepeats = 8;
constexpr std::uint32_t kKeyRepeats = 10;
constexpr int kMaxGroupDepth = 64;
constexpr std::size_t kSaturated = std::size_t{1} << 32;

struct RegexNode {
    const std::uint32_t* words;

    std::uint32_t kind() const { return words[0]; }
    std::uint32_t least() const { return words[2]; }
    std::uint32_t most() const { return words[3]; }
    std::span<const Letter> letters() const { return {words + kHeadWords, words + words[1]}; }
    RegexNode child() const { return {words + kHeadWords}; }
    RegexNode next() const { return {words + words[1]}; }
    bool holds(RegexNode other) const { return other.words < next().words; }
};

Code encoded(NodeKind kind, const Code& body, std::uint32_t least = 0, std::uint32_t most = 0) {
    Code code{kind, static_cast<std::uint32_t>(kHeadWords + body.size()), least, most};
    std::ranges::copy(body, std::back_inserter(code));
    return code;
}

constexpr Letter letter_of(char c) { return Letter{static_cast<unsigned char>(c)} << 24; }

// Of the ASCII ranges whose ends are given in pairs.
Alphabet ranges(std::string_view ends) {
    Alphabet letters;
    for (; !ends.empty(); ends.remove_prefix(2)) {
        for (int c = static_cast<unsigned char>(ends[0]); c <= ends[1]; ++c)
            letters.push_back(letter_of(static_cast<char>(c)));
    }
    return letters;
}

// Letters and digits read best, so signs serve only where none of those is left.
Alphabet all_but(const Alphabet& excluded) {
    for (const std::string_view ends : {"09AZaz", " ~"}) {
        Alphabet rest = ranges(ends);
        std::erase_if(rest,
                      [&](Letter letter) { return std::ranges::count(excluded, letter) > 0; });
        if (!rest.empty()) return rest;
    }
    return {};
}

class RegexParser {
public:
    explicit RegexParser(std::span<const Letter> pattern) : rest_(pattern) {}

    Code parse() {
        any_case_ = take("(?i)");
        Code code = branches(0);
        if (!rest_.empty()) refuse("has a ) that nothing opens");
        return code;
    }

private:
    [[noreturn]] static void refuse(const std::string& problem) {
        throw Error(sqlstate::invalid_parameter_value, {"the pattern of regex " + problem});
    }

    // The next character if it is ASCII, and else 0.
    char peek(std::size_t ahead = 0) const {
        return ahead < rest_.size() && rest_[ahead] >> 31 == 0
                   ? static_cast<char>(rest_[ahead] >> 24)
                   : '\0';
    }
    bool at_digit(std::size_t ahead = 0) const { return peek(ahead) >= '0' && peek(ahead) <= '9'; }
    bool at_branch_end() const { return rest_.empty() || peek() == '|' || peek() == ')'; }

    Letter take() {
        if (rest_.empty()) refuse("ends too soon");
        const Letter first = rest_.front();
        rest_ = rest_.subspan(1);
        return first;
    }

    bool take(std::string_view text) {
        for (std::size_t i = 0; i < text.size(); ++i) {
            if (peek(i) != text[i]) return false;
        }
        rest_ = rest_.subspan(text.size());
        return true;
    }

    Code branches(int depth) {
        if (depth > kMaxGroupDepth)
            refuse(concat("has groups more than ", kMaxGroupDepth, " deep"));
        Code all;
        std::uint32_t count = 0;
        do {
            std::ranges::copy(sequence(depth), std::back_inserter(all));
            ++count;
        } while (take("|"));
        return count == 1 ? all : encoded(kBranches, all, count);
    }

    Code sequence(int depth) {
        Code all;
        if (!take("^")) take("\\A");
        while (!at_branch_end()) {
            if (take("$") || take("\\Z")) {
                if (!at_branch_end()) refuse("goes on after its end");
            } else {
                std::ranges::copy(repeated(atom(depth)), std::back_inserter(all));
            }
        }
        return encoded(kSequence, all);
    }

    std::uint32_t bound() {
        std::uint32_t number = 0;
        while (at_digit() && number <= kMaxBound) number = number * 10 + (take() >> 24) - '0';
        if (number > kMaxBound) refuse(concat("has a bound above ", kMaxBound));
        return number;
    }

    Code repeated(const Code& atom) {
        std::uint32_t least = 0;
        std::uint32_t most = 1;
        if (peek() == '{' && at_digit(1)) {
            take();
            least = most = bound();
            if (take(",")) most = at_digit() ? bound() : least + kOpenRepeats;
            if (!take("}") || most < least) refuse("has a malformed bound");
        } else if (peek() == '*' || peek() == '+') {
            least = take() == letter_of('+') ? 1 : 0;
            most = least + kOpenRepeats;
        } else if (!take("?")) {
            return atom;
        }
        take("?");
        return encoded(kRepeat, atom, least, most);
    }

    Code atom(int depth) {
        if (take("(")) {
            if (!take("?:") && peek() == '?') refuse("may not look around or set options");
            Code group = branches(depth + 1);
            if (!take(")")) refuse("has a ( that nothing closes");
            return group;
        }
        if (peek() == '*' || peek() == '+' || peek() == '?' || (peek() == '{' && at_digit(1)))
            refuse("has a quantifier with nothing to repeat");
        if (peek() == '^') refuse("has a ^ after its start");
        Alphabet letters = take(".") ? all_but({}) : take("[") ? bracket() : one();
        std::ranges::sort(letters);
        letters.erase(std::unique(letters.begin(), letters.end()), letters.end());
        if (letters.empty()) refuse("has a class without a printable character");
        return encoded(kLetters, letters);
    }

    // A character or an escape.
    Alphabet one() {
        if (!take("\\")) return {take()};
        constexpr std::array<std::pair<std::string_view, std::string_view>, 9> escapes{
            {{"d", "09"},
             {"w", "09AZaz__"},
             {"s", "  "},
             {"D", "AZaz"},
             {"W", "  -."},
             {"S", "09AZaz"},
             {"n", "\n\n"},
             {"r", "\r\r"},
             {"t", "\t\t"}}};
        const Alphabet reserved = ranges("09AZaz");
        for (const auto& [name, ends] : escapes) {
            if (!take(name)) continue;
            // Only some characters stand for these, so what a bracket excludes would be too little.
            partial_ |= name == "D" || name == "W" || name == "S";
            return ranges(ends);
        }
        if (std::ranges::count(reserved, letter_of(peek())) > 0)
            refuse(concat("may not have the escape \\", peek()));
        return {take()};
    }

    Alphabet named_class() {
        constexpr std::array<std::pair<std::string_view, std::string_view>, 13> classes{
            {{"alpha:]", "AZaz"},
             {"digit:]", "09"},
             {"alnum:]", "09AZaz"},
             {"upper:]", "AZ"},
             {"lower:]", "az"},
             {"xdigit:]", "09AFaf"},
             {"space:]", "  "},
             {"blank:]", "  "},
             {"word:]", "09AZaz__"},
             {"punct:]", "!/:@[`{~"},
             {"graph:]", "!~"},
             {"print:]", " ~"},
             {"ascii:]", " ~"}}};
        for (const auto& [name, ends] : classes) {
            if (take(name)) return ranges(ends);
        }
        refuse("has an unknown class");
    }

    // A range that goes beyond ASCII gives its ends alone.
    Alphabet bracket() {
        const bool negated = take("^");
        partial_ = false;
        Alphabet letters;
        do {
            if (peek() == '[' && (peek(1) == '.' || peek(1) == '='))
                refuse("may not have a collating element");
            Alphabet part = take("[:") ? named_class() : one();
            if (part.size() == 1 && peek() == '-' && peek(1) != ']') {
                take();
                const Alphabet last = one();
                if (last.size() != 1 || last[0] < part[0]) refuse("has a malformed range");
                while (part.back() < std::min(last[0], letter_of('~')))
                    part.push_back(part.back() + letter_of(1));
                part.push_back(last[0]);
            }
            std::ranges::copy(part, std::back_inserter(letters));
        } while (!take("]"));
        if (!negated) return letters;
        if (partial_) refuse("may not negate \\D, \\S or \\W");
        for (const Letter letter : any_case_ ? Alphabet(letters) : Alphabet()) {
            const Letter small = letter | letter_of(' ');
            if (small >= letter_of('a') && small <= letter_of('z'))
                letters.push_back(letter ^ letter_of(' '));
        }
        return all_but(letters);
    }

    std::span<const Letter> rest_;
    bool any_case_ = false;
    bool partial_ = false;
};

std::size_t longest_match(RegexNode node) {
    if (node.kind() == kLetters) return node.letters().back() >> 31 == 0 ? 1 : sizeof(Letter);
    std::size_t bytes = 0;
    for (RegexNode child = node.child(); node.holds(child); child = child.next()) {
        const std::size_t own = longest_match(child);
        bytes = node.kind() == kBranches ? std::max(bytes, own) : bytes + own;
    }
    return std::clamp<std::size_t>(node.kind() == kRepeat ? bytes * node.most() : bytes, 1,
                                   kSaturated);
}

char* write_match(RegexNode node, random::Sequence& random, char* out) {
    const auto below = [&](std::uint64_t n) { return n == 1 ? 0 : random.below(n); };
    RegexNode child = node.child();
    switch (node.kind()) {
        case kLetters:
            for (Letter rest = node.letters()[below(node.letters().size())]; rest != 0; rest <<= 8)
                *out++ = static_cast<char>(rest >> 24);
            return out;
        case kSequence:
            for (; node.holds(child); child = child.next()) out = write_match(child, random, out);
            return out;
        case kBranches:
            for (std::uint64_t skipped = below(node.least()); skipped > 0; --skipped)
                child = child.next();
            return write_match(child, random, out);
        default:
            for (auto left = node.least() + below(node.most() - node.least() + 1); left > 0; --left)
                out = write_match(child, random, out);
            return out;
    }
}

// It takes the longest branch, and repeats groups as seldom as it may.
void add_places(RegexNode node, std::vector<Alphabet>& places) {
    RegexNode child = node.child();
    if (node.kind() == kLetters) {
        places.emplace_back(node.letters().begin(), node.letters().end());
    } else if (node.kind() == kRepeat) {
        const std::uint32_t wanted =
            child.kind() == kLetters && child.letters().size() > 1 ? kKeyRepeats : 0;
        for (std::uint32_t i = 0; i < std::clamp(wanted, node.least(), node.most()); ++i)
            add_places(child, places);
    } else {
        for (const std::size_t longest = longest_match(node); node.holds(child);
             child = child.next()) {
            if (node.kind() == kBranches && longest_match(child) < longest) continue;
            add_places(child, places);
            if (node.kind() == kBranches) return;
        }
    }
}

}  // namespace

Regex::Regex(std::span<const Letter> pattern) : code_(RegexParser(pattern).parse()) {}

std::string Regex::packed() const {
    return {reinterpret_cast<const char*>(code_.data()), code_.size() * sizeof code_[0]};
}

Regex Regex::unpacked(std::string_view data) {
    Regex regex;
    regex.code_.resize(data.size() / sizeof(std::uint32_t));
    std::memcpy(regex.code_.data(), data.data(), data.size());
    return regex;
}

std::size_t Regex::most_bytes() const { return longest_match({code_.data()}); }

char* Regex::write(random::Sequence& random, char* out) const {
    return write_match({code_.data()}, random, out);
}

Spelling Regex::spelling() const {
    std::vector<Alphabet> places;
    add_places({code_.data()}, places);
    return Spelling(std::move(places));
}

}  // namespace quarry::generate
