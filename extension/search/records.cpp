#include "extension/search/records.h"

#include "extension/pg/memory.h"
#include "extension/pg/payload.h"
#include "extension/pg/plain_text.h"
#include "extension/pg/text_cast.h"
#include "extension/storage/tensor_datum.h"
#include "extension/tensor/words.h"
#include "kernels/tensor/corpus.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/lsyscache.h>
}

namespace quarry::search {
namespace {

// A value of digits alone is one word however they are grouped, as a phone number is.
std::string words_in(std::string_view value, tensor::Progress& progress) {
    std::string words = words_of(value, tensor::WordSplitter::Hyphens::join, progress);
    if (words.find_first_not_of("0123456789 ") == words.npos && std::erase(words, ' ') > 0)
        words += ' ';
    return words;
}

}  // namespace

Records::Records(Oid relation, const pg::ColumnArgument& key)
    : source_(relation), key_(pg::key_column(source_.relation(), key)) {}

void Records::select(std::span<const std::string> columns) {
    std::vector<AttrNumber> numbers{key_.number};
    for (const std::string& name : columns) {
        numbers.push_back(columns_.emplace_back(pg::named_column(relation(), name)).number);
    }
    source_.select(std::move(numbers));
}

void Records::read(tensor::TermCounts& counts, tensor::TermCounts::Side side,
                   client::Activity& activity) {
    std::vector<pg::TextCast> casts;
    std::vector<bool> is_numeric;
    for (const pg::Column& column : columns_) {
        casts.emplace_back(column.type);
        is_numeric.push_back(pg::call(getBaseType, column.type) == NUMERICOID);
    }
    const auto text_of = [&](std::size_t column, Datum value) {
        const pg::PlainSettings plain;
        const std::string_view text = casts[column](value);
        return is_numeric[column] ? pg::without_trailing_zeros(text) : text;
    };
    const pg::Storage key_storage = pg::Storage::of(key_.type);
    Cancellable progress;
    std::string payload;
    std::string words;
    activity.begin(side == tensor::TermCounts::queries ? "reading queries" : "reading rows",
                   source_.estimated_rows());
    source_.read([&](const source::Row& row) {
        activity.step();
        words.clear();
        for (std::size_t i = 0; i < casts.size(); ++i) {
            const pg::Value value = row.values[i + 1];
            if (!value) continue;
            words += words_in(text_of(i, *value), progress);
            words += tensor::kColumnEnd;
        }
        if (!counts.add(words, side, progress)) return;
        payload.clear();
        pg::append_payload(payload, key_storage, row.values[0]);
        words_.add({pg::field_of(row.id), pg::field_of(payload.size()), payload, words});
        if (counts.records(side) == UINT32_MAX) {
            throw Error(sqlstate::program_limit_exceeded,
                        {.message = concat(pg::name_of(relation()), " has too many rows to match"),
                         .hint = "Match views of its parts."});
        }
    });
}

std::optional<Row> Records::Reader::next() {
    std::optional<std::string_view> record = words_.next();
    if (!record) return std::nullopt;
    const auto id = pg::take<std::uint64_t>(*record);
    const std::string_view payload =
        pg::bytes_of(pg::take_array<char>(*record, pg::take<std::size_t>(*record)));
    const tensor::View weighed = weigher_.weigh(*record, progress_);
    return weighed.size == 0 ? Row{id} : Row{id, 0, tensor::as_row(weighed), payload};
}

}  // namespace quarry::search
