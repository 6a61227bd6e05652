// Splitting text into words, and quarry.text_tensor.
#include "extension/tensor/words.h"

#include "extension/storage/tensor_datum.h"
#include "kernels/tensor/scanner.h"

extern "C" {
#include <mb/pg_wchar.h>

#include <common/unicode_norm.h>
}

namespace quarry::tensor {

// Normalizing takes quadratic time in a run of accents, and heeds no cancel, so it gets short runs.
std::string words_of(std::string_view text, WordSplitter::Hyphens hyphens, Progress& progress) {
    WordSplitter splitter(hyphens);
    std::array<pg_wchar, 128> run{};
    // SQL_ASCII may hold any bytes. Those that are not UTF-8 are read as Latin-1.
    if (GetDatabaseEncoding() != PG_SQL_ASCII) text = to_utf8(text);
    while (!text.empty()) {
        progress.spend();
        if (!IS_HIGHBIT_SET(text.front())) {
            splitter.add(static_cast<unsigned char>(text.front()));
            text.remove_prefix(1);
            continue;
        }
        std::size_t length = 0;
        while (length + 1 < run.size() && !text.empty() && IS_HIGHBIT_SET(text.front())) {
            const Character next = first_character(text);
            run[length++] = next.bytes > 0 ? next.code : static_cast<unsigned char>(text.front());
            text.remove_prefix(std::max<std::size_t>(next.bytes, 1));
        }
        run[length] = 0;
        pg_wchar* decomposed = pg::call(unicode_normalize, UNICODE_NFKD, run.data());
        for (const pg_wchar* code = decomposed; *code != 0; ++code) splitter.add(*code);
        pg::call(pfree, decomposed);
        progress.spend(length * 64);
    }
    return splitter.finish();
}

QUARRY_FUNCTION(text_tensor) {
    Work work("text_tensor");
    Sum sum;
    add_terms(words_of(pg::detoasted_bytes(call[0]), WordSplitter::Hyphens::split, work), kProse,
              sum, work);
    sum.transform([](const Term& square) { return std::sqrt(square.coefficient); }, work);
    return datum_of(sum.normalize(work), work);
}

}  // namespace quarry::tensor
