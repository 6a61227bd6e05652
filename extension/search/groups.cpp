// quarry.knn_groups: the nearest documents of a table of chunks, each with its nearest chunk.
#include <unordered_map>

#include "extension/pg/keys.h"
#include "extension/pg/memory.h"
#include "extension/search/knn.h"
#include "extension/search/neighbours.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/builtins.h>
#include <utils/typcache.h>
}

namespace quarry::search {
namespace {

// The first round has this many rows for each group.
constexpr std::uint64_t kRowsPerGroup = 4;

// Values that GROUP BY would put together count as one, and so do NULLs.
class Groups {
public:
    Groups(Relation relation, const pg::Column& column)
        : type_(pg::call(lookup_type_cache, column.type,
                         TYPECACHE_EQ_OPR_FINFO | TYPECACHE_HASH_PROC_FINFO)),
          collation_(TupleDescAttr(relation->rd_att, column.number - 1)->attcollation),
          storage_(pg::Storage::of(column.type)) {
        if (type_->eq_opr != InvalidOid) return;
        throw Error(sqlstate::undefined_function,
                    {concat("group column ", pg::quoted(column.name), " has type ",
                            pg::call(format_type_be, column.type), ", which has no equality")});
    }

    std::uint64_t size() const { return by_hash_.size() + (has_null_ ? 1 : 0); }
    void clear() {
        by_hash_.clear();
        has_null_ = false;
    }

    // Returns whether it is new.
    bool add(pg::Value value) {
        if (!value) return !std::exchange(has_null_, true);
        const Datum hash =
            type_->hash_proc != InvalidOid
                ? pg::call(FunctionCall1Coll, &type_->hash_proc_finfo, collation_, *value)
                : 0;
        for (auto [known, end] = by_hash_.equal_range(DatumGetUInt32(hash)); known != end;
             ++known) {
            if (DatumGetBool(pg::call(FunctionCall2Coll, &type_->eq_opr_finfo, collation_, *value,
                                      storage_.value_of(known->second))))
                return false;
        }
        by_hash_.emplace(DatumGetUInt32(hash), storage_.bytes_of(*value));
        return true;
    }

private:
    TypeCacheEntry* type_;
    Oid collation_;
    pg::Storage storage_;
    std::unordered_multimap<std::uint32_t, std::string> by_hash_;
    bool has_null_ = false;
};

void require_integers(const Corpus& corpus) {
    const pg::Column group = corpus.group();
    if (pg::is_integer(group.type) && pg::is_integer(corpus.key().type)) return;
    const pg::Column& odd = pg::is_integer(group.type) ? corpus.key() : group;
    throw Error(
        sqlstate::datatype_mismatch,
        {.message = concat("column ", pg::quoted(odd.name), " of ", pg::name_of(corpus.relation()),
                           " has type ", pg::call(format_type_be, odd.type),
                           ", but quarry.knn_groups returns bigint"),
         .hint = concat("Call quarry.knn_groups_as(NULL::", pg::call(format_type_be, group.type),
                        ", NULL::", pg::call(format_type_be, corpus.key().type), ", ...).")});
}

Datum knn_groups(pg::Call& call, KeyType group_type, KeyType key_type) {
    client::JobRecord record;
    const client::JobTimer timer(record);
    const Oid source = DatumGetObjectId(call.next_required("source"));
    const pg::Value query = call.next();
    const std::string group_column = NameStr(*DatumGetName(call.next_required("group_column")));
    const std::uint64_t k = call.next_count("k", {0});
    RelationArguments arguments{
        source, {"vector_column", call.next_name()}, {"key_column", call.next_name()}};
    arguments.group = group_column;
    const std::optional<Metric> metric = arguments.metric = next_metric(call);
    Corpus corpus(arguments);
    if (!key_type) require_integers(corpus);
    Groups groups(corpus.relation(), corpus.group());
    const pg::KeyCast group_cast(corpus.group(), group_type.value_or(INT8OID));
    const pg::KeyCast key_cast(corpus.key(), key_type.value_or(INT8OID));

    pg::Rows rows(call);
    if (!query) return pg::Rows::done();
    const Vector vector = pg::real_vector(*query);
    Round round{
        {metric ? *metric : corpus.default_metric(), static_cast<std::uint32_t>(vector.size())},
        {vector},
        {}};
    corpus.expect_dimensions(round.spec.dimensions);
    if (k == 0) return pg::Rows::done();

    client::Activity activity("knn_groups", "reading rows");
    corpus.keep_rows();
    activity.begin("searching", 0);
    round.spec.with_payloads = corpus.needs_payloads();
    round.spec.k = first_round_size(corpus, round.spec, vector.size(), k * kRowsPerGroup);
    const pg::Scratch row_memory;
    Rank after;
    // An approximate round cannot be resumed, so the next starts again.
    for (bool approximate = corpus.can_approximate();;) {
        round.effort = approximate ? std::optional(client::search_effort()) : std::nullopt;
        const Hits hits = corpus.search(round, activity, record);
        for (std::size_t hit = 0; hit < hits.size() && groups.size() < k; ++hit) {
            pg::check_interrupts();
            const pg::Scratch::Use use(row_memory);
            const auto [visible, key, group] = corpus.resolve(hits, hit);
            if (visible && groups.add(group))
                rows.add(
                    {group_cast(group), key_cast(key), Float8GetDatum(hits.rank(hit).distance)});
        }
        if (groups.size() == k || hits.size() < round.spec.k) return pg::Rows::done();
        if (approximate) {
            rows.clear();
            groups.clear();
        } else {
            after = hits.rank(hits.size() - 1);
            round.after = std::span(&after, 1);
        }
        const std::uint32_t size = next_round_size(round.spec, round.queries);
        approximate &= size > round.spec.k;
        round.spec.k = size;
    }
}

}  // namespace

QUARRY_FUNCTION(knn_groups) { return knn_groups(call, std::nullopt, std::nullopt); }

QUARRY_FUNCTION(knn_groups_as) {
    const Oid group_type = call.next_type();
    return knn_groups(call, group_type, call.next_type());
}

}  // namespace quarry::search
