// The sources' rows as tokens. Parallel workers share the work, each with a vocabulary of its own.
#pragma once

#include <map>

#include "extension/cognitive/partitions.h"
#include "extension/cognitive/sources.h"
#include "kernels/cognitive/profile.h"

namespace quarry::cognitive {

// A row must fit in a tile.
inline constexpr std::size_t kMaxRowTokens = 1'000'000;

// A key is a token as its column's number and its spelling.
inline std::uint32_t column_in(std::string_view key) { return take<std::uint32_t>(key); }
inline std::string_view spelling_in(std::string_view key) {
    return key.substr(sizeof(std::uint32_t));
}

// The keys that one process met while it had room. Its later keys are strays, which are written out
// wherever they occur.
struct Vocabulary {
    Dictionary keys;
    std::vector<std::uint64_t> rows;  // that have each
};

struct TokenizedRow {
    std::size_t table;
    std::size_t vocabulary;
    std::span<const std::uint32_t> codes;
    std::span<const std::string_view> strays;
    std::string_view numbers;  // the bytes of RowValues
    std::uint64_t key_hash;    // of the key that names the row
};

class TokenizedRows {
public:
    TokenizedRows(Sources& sources, client::Activity& activity);

    struct Totals {
        std::uint64_t rows = 0;
        std::uint64_t tokens = 0;
        std::uint64_t strays = 0;
        std::uint64_t stray_bytes = 0;
    };
    const Totals& totals() const { return totals_; }
    std::span<const Vocabulary> vocabularies() const { return vocabularies_; }

    // By table and then by id, whichever process read them.
    void for_each(const std::function<void(const TokenizedRow&)>& visit) const;

private:
    class Leader;

    // The rows that one process read of one table.
    struct Share {
        Share(const std::shared_ptr<pg::Spill>& spill, std::size_t own_vocabulary)
            : rows(spill), vocabulary(own_vocabulary) {}

        pg::Spill::Stream rows;
        std::size_t vocabulary;
    };

    std::shared_ptr<pg::Spill> spill_ = std::make_shared<pg::Spill>(working_bytes() / 8);
    std::deque<std::map<std::size_t, Share>> shares_;  // by table and by worker
    std::vector<Vocabulary> vocabularies_{1};          // the leader's is the first
    Totals totals_;
};

}  // namespace quarry::cognitive
