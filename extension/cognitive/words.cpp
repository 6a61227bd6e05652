#include "extension/cognitive/words.h"

#include "extension/pg/guard.h"

extern "C" {
#include <catalog/pg_collation.h>
#include <mb/pg_wchar.h>
#include <utils/formatting.h>
}

namespace quarry::cognitive {
namespace {

bool is_ascii_word(char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Beyond ASCII, all is a letter but Unicode's blocks of spaces, punctuation and signs.
bool is_wide_word(const char* character) {
    if (GetDatabaseEncoding() != PG_UTF8) return true;
    const pg_wchar code = utf8_to_unicode(reinterpret_cast<const unsigned char*>(character));
    return code >= 0xc0 && (code < 0x2000 || code > 0x206f) && (code < 0x3000 || code > 0x3003) &&
           code != 0xfeff;
}

}  // namespace

// An apostrophe between letters is part of its word.
void for_each_word(std::string_view text, const std::function<void(std::string_view)>& visit) {
    std::string word;
    bool wide = false;
    const auto end_word = [&] {
        if (word.ends_with('\'')) word.pop_back();
        if (word.empty()) return;
        pg::check_interrupts();
        if (wide) word = pg::call(str_tolower, word.data(), word.size(), DEFAULT_COLLATION_OID);
        visit(word);
        word.clear();
        wide = false;
    };
    for (std::size_t at = 0, length = 1; at < text.size(); at += length) {
        const char c = text[at];
        length = IS_HIGHBIT_SET(c) ? pg_encoding_mblen(GetDatabaseEncoding(), &text[at]) : 1;
        if (length > text.size() - at) break;
        const std::string_view character = text.substr(at, length);
        if (is_ascii_word(c)) {
            word += static_cast<char>(c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c);
        } else if ((c == '\'' || character == "\xe2\x80\x99") && !word.empty() &&
                   word.back() != '\'') {
            word += '\'';
        } else if (IS_HIGHBIT_SET(c) && is_wide_word(&text[at])) {
            word += character;
            wide = true;
        } else {
            end_word();
        }
    }
    end_word();
}

}  // namespace quarry::cognitive
