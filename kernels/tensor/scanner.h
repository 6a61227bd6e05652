// Reading UTF-8 text, with errors that give their position.
#pragma once

#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/core/error.h"
#include "kernels/tensor/progress.h"

namespace quarry::tensor {

struct Character {
    char32_t code;
    std::size_t bytes;  // 0 at the end of the text, or where it is not UTF-8
};

inline Character first_character(std::string_view text) {
    if (text.empty()) return {0, 0};
    const auto lead = static_cast<unsigned char>(text[0]);
    if (lead < 0x80) return {lead, 1};
    const std::size_t bytes = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    if (lead < 0xc2 || lead > 0xf4 || text.size() < bytes) return {0, 0};
    char32_t code = lead & (0x7fU >> bytes);
    for (const char byte : text.substr(1, bytes - 1)) {
        if ((byte & 0xc0) != 0x80) return {0, 0};
        code = code << 6 | (byte & 0x3f);
    }
    const bool overlong = (bytes == 3 && code < 0x800) || (bytes == 4 && code < 0x10000);
    if (overlong || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return {0, 0};
    return {code, bytes};
}

inline void append_utf8(std::string& out, char32_t code) {
    if (code < 0x80) return out.push_back(static_cast<char>(code));
    const int following = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    out.push_back(static_cast<char>(0xff80U >> following | code >> 6 * following));
    for (int i = following - 1; i >= 0; --i) {
        out.push_back(static_cast<char>(0x80 | (code >> 6 * i & 0x3f)));
    }
}

// Unicode's White_Space, and the byte order mark.
inline bool is_space(char32_t code) {
    if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
    return (code >= 0x2000 && code <= 0x200a) ||
           std::u32string_view(U"\x85\xa0\x1680\x2028\x2029\x202f\x205f\x3000\xfeff").find(code) !=
               std::u32string_view::npos;
}

class Scanner {
public:
    // `subject` is what errors call the text.
    Scanner(std::string_view text, const char* subject, Progress& progress)
        : text_(text), subject_(subject), progress_(progress) {
        progress.begin("reading", 0);
    }

    std::size_t offset() const { return offset_; }
    bool at_end() const { return offset_ == text_.size(); }
    bool at(char wanted) const { return !at_end() && text_[offset_] == wanted; }

    // Not at the end.
    char32_t peek() const { return current().code; }

    // Consumes characters for as long as they fit.
    template <typename Predicate>
    std::string_view take_while(const Predicate& fits) {
        const std::size_t begin = offset_;
        while (!at_end()) {
            const Character next = current();
            if (!fits(next.code)) break;
            offset_ += next.bytes;
            progress_.spend();
        }
        return text_.substr(begin, offset_ - begin);
    }

    bool take(char wanted) {
        if (!at(wanted)) return false;
        ++offset_;
        progress_.spend();
        return true;
    }

    void skip_space() { take_while(is_space); }

    [[noreturn]] void fail(std::size_t offset, std::string_view problem, std::string hint = {},
                           const char* state = sqlstate::invalid_text_representation) const {
        constexpr int kShown = 30;
        std::size_t position = 1;
        for (const char byte : text_.substr(0, offset)) position += (byte & 0xc0) != 0x80 ? 1 : 0;
        std::size_t end = offset;
        for (int i = 0; i < kShown; ++i) end += first_character(text_.substr(end)).bytes;
        throw Error(state, {concat("invalid ", subject_, " at character ", position, ": ", problem),
                            offset == text_.size()
                                ? "The text ends there."
                                : concat("The text there is: ", text_.substr(offset, end - offset),
                                         end < text_.size() ? "..." : ""),
                            std::move(hint)});
    }

private:
    Character current() const {
        const Character next = first_character(text_.substr(offset_));
        if (next.bytes == 0) fail(offset_, "this is not UTF-8");
        return next;
    }

    std::string_view text_;
    const char* subject_;
    Progress& progress_;
    std::size_t offset_ = 0;
};

// The number that all of `text` spells. `format` is a base, if any.
template <typename Number, typename... Format>
std::optional<Number> number_in(std::string_view text, Format... format) {
    Number number{};
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, number, format...);
    return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

}  // namespace quarry::tensor
