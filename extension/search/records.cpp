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

// A record is its key's payload, and then the words of each column with this after them. So no
// pair of words spans two columns.
constexpr char kColumnEnd = '\n';

class Cancellable final : public tensor::Progress {
    void report(const char* /*phase*/, std::uint64_t /*done*/, std::uint64_t /*total*/) override {
        pg::check_interrupts();
    }
};

// A value of digits alone is one word however they are grouped, as a phone number is.
std::string words_in(std::string_view value, tensor::Progress& progress) {
    std::string words = words_of(value, tensor::WordSplitter::Hyphens::join, progress);
    if (words.find_first_not_of("0123456789 ") == words.npos && std::erase(words, ' ') > 0)
        words += ' ';
    return words;
}

// Terms do not name their column, since real records often have a value in the wrong one.
std::span<const tensor::Term> terms_of(std::string_view words, const TermCounts& counts,
                                       tensor::Sum& squares, tensor::Progress& progress) {
    squares.clear();
    for (std::size_t end = 0; (end = words.find(kColumnEnd)) != words.npos;
         words.remove_prefix(end + 1)) {
        tensor::add_terms(words.substr(0, end), tensor::kRecord, squares, progress);
    }
    const std::span<const tensor::Term> terms = squares.settle(progress);
    for (const tensor::Term& term : terms) counts.prefetch(term.hash);
    return terms;
}

class Votes {
public:
    void add(const TermCounts::Counts& counts) {
        constexpr std::uint32_t kRare = 8;
        const std::uint32_t having = counts.records[TermCounts::source];
        if (having > kRare) return;
        for (const std::uint32_t holder : counts.holders) {
            const auto cast = std::span(votes_).first(size_);
            const auto found = std::ranges::find(cast, holder, &Vote::second);
            if (found != cast.end()) {
                found->first += kRare / having;
            } else if (size_ < votes_.size()) {
                votes_[size_++] = {kRare / having, holder};
            }
        }
    }

    Guesses best() {
        std::partial_sort(votes_.begin(), votes_.begin() + 2, votes_.end(), std::greater());
        return {size_ > 0 ? votes_[0].second : UINT32_MAX,
                size_ > 1 ? votes_[1].second : UINT32_MAX};
    }

private:
    using Vote = std::pair<std::uint32_t, std::uint32_t>;  // how many, and for which record

    std::array<Vote, 32> votes_{};
    std::size_t size_ = 0;
};

}  // namespace

TermCounts::Slot& TermCounts::slot_of(tensor::Hash hash) {
    for (std::size_t at = hash;; ++at) {
        Slot& slot = slots_[at &= slots_.size() - 1];
        if (slot.hash == hash || slot.hash == 0) return slot;
    }
}

TermCounts::Counts& TermCounts::operator[](tensor::Hash hash) {
    hash = std::max<tensor::Hash>(hash, 1);
    Slot* slot = &slot_of(hash);
    if (slot->hash != 0) return slot->counts;
    if (3 * ++used_ > 2 * slots_.size()) {
        for (const Slot& old : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
            pg::check_interrupts();
            if (old.hash != 0) slot_of(old.hash) = old;
        }
        slot = &slot_of(hash);
    }
    slot->hash = hash;
    return slot->counts;
}

Records::Records(Oid relation, const pg::ColumnArgument& key)
    : source_(relation), key_(pg::key_column(source_.relation(), key)) {}

void Records::select(std::span<const std::string> columns) {
    std::vector<AttrNumber> numbers{key_.number};
    for (const std::string& name : columns) {
        numbers.push_back(columns_.emplace_back(pg::named_column(relation(), name)).number);
    }
    source_.select(std::move(numbers));
}

void Records::read(TermCounts& counts, TermCounts::Side side, client::Activity& activity) {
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
    tensor::Sum squares;
    std::string payload;
    std::string words;
    activity.begin(side == TermCounts::queries ? "reading queries" : "reading rows",
                   source_.estimated_rows());
    source_.read([&](const source::Row& row) {
        activity.step();
        words.clear();
        for (std::size_t i = 0; i < casts.size(); ++i) {
            const pg::Value value = row.values[i + 1];
            if (!value) continue;
            words += words_in(text_of(i, *value), progress);
            words += kColumnEnd;
        }
        const std::span<const tensor::Term> terms = terms_of(words, counts, squares, progress);
        if (terms.empty()) return;
        for (const tensor::Term& term : terms) {
            auto& [records, holders] = counts[term.hash];
            if (side == TermCounts::source)
                holders = {records[side] == 0 ? size_ : holders[0], size_};
            ++records[side];
            progress.spend();
        }
        payload.clear();
        pg::append_payload(payload, key_storage, row.values[0]);
        words_.add({pg::field_of(row.id), pg::field_of(payload.size()), payload, words});
        if (++size_ == UINT32_MAX) {
            throw Error(sqlstate::program_limit_exceeded,
                        {.message = concat(pg::name_of(relation()), " has too many rows to match"),
                         .hint = "Match views of its parts."});
        }
    });
}

void Records::for_each(const Weighing& weighing,
                       const std::function<void(const Row&, const Guesses&)>& receive) const {
    // Most terms are in few records, and a logarithm would cost more than the rest of their work.
    std::array<double, 4096> known{};
    const auto weight_of = [&](std::uint64_t having) {
        if (having < known.size() && known[having] != 0) return known[having];
        const double weight = tensor::inverse_frequency(static_cast<double>(having),
                                                        static_cast<double>(weighing.records));
        return having < known.size() ? known[having] = weight : weight;
    };
    Cancellable progress;
    tensor::Sum squares;
    std::vector<tensor::Term> kept;
    std::vector<double> stored;  // for its alignment
    pg::Spill::Stream::Reader reader(words_);
    while (std::optional<std::string_view> record = reader.next()) {
        const auto id = pg::take<std::uint64_t>(*record);
        const std::string_view payload =
            pg::bytes_of(pg::take_array<char>(*record, pg::take<std::size_t>(*record)));
        kept.clear();
        double total = 0;
        Votes votes;
        for (const auto& [hash, square] : terms_of(*record, weighing.counts, squares, progress)) {
            const TermCounts::Counts& counts = weighing.counts[hash];
            const auto [in_queries, in_source] = counts.records;
            const double coefficient =
                std::sqrt(square) * weight_of(std::uint64_t{in_queries} + in_source);
            total += coefficient * coefficient;
            const bool shared = weighing.one_side ? in_source > 1 || !weighing.excludes_self
                                                  : in_queries > 0 && in_source > 0;
            if (shared) kept.push_back({hash, coefficient});
            if (shared) votes.add(counts);
            progress.spend();
        }
        if (kept.empty()) {
            receive({id}, {});
            continue;
        }
        const double scale = 1 / std::sqrt(total);
        for (tensor::Term& term : kept) term.coefficient *= scale;
        stored.resize(tensor::stored_bytes(kept.size()) / sizeof(double));
        auto& header = *reinterpret_cast<tensor::Header*>(stored.data());
        tensor::store(kept, header, progress);
        receive({id, 0, tensor::as_row(tensor::view_of(header)), payload}, votes.best());
    }
}

}  // namespace quarry::search
