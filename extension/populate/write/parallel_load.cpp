#include "extension/populate/write/parallel_load.h"

#include "extension/client/settings.h"
#include "extension/job/workers.h"
#include "extension/pg/nodes.h"
#include "extension/pg/vectors.h"
#include "extension/populate/row_ranges.h"
#include "extension/populate/write/job_copy.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <rewrite/rewriteHandler.h>
#include <storage/condition_variable.h>
#include <storage/lmgr.h>
#include <utils/partcache.h>
#include <utils/syscache.h>
#include <utils/typcache.h>
#include <utils/wait_event.h>
}

namespace quarry::populate {
namespace {

// A range ends with a page that is partly empty in each of its leaves, so it has many pages for
// each.
constexpr std::size_t kRangePages = 256;
constexpr std::size_t kRangePagesPerLeaf = 20;
constexpr std::int64_t kMinRangeRows = 1024;

// Rows are counted among the candidates, from 0. A count of new rows for each leaf follows it.
struct Turns {
    std::int64_t end;
    std::int64_t most_rows;  // of a range
    std::atomic<std::int64_t> taken;
    std::atomic<std::int64_t> placed;   // the range that starts here has its turn
    std::atomic<std::int64_t> made;     // from the candidates before that
    std::atomic<std::int64_t> claimed;  // the leader has taken their keys from the sequences
    std::atomic<bool> claims_ended = false;
    std::atomic<bool> stopped = false;  // no further range is placed
    ConditionVariable changed = {};

    std::atomic<std::uint64_t>& new_rows(std::size_t leaf) {
        return reinterpret_cast<std::atomic<std::uint64_t>*>(this + 1)[leaf];
    }
};

// What the leader and each worker do alike.
class RangeLoader {
public:
    RangeLoader(Turns& turns, Rows& rows, PageLoader& loader, PageLoader::Filling filling)
        : turns_(turns), rows_(rows), loader_(loader), filling_(filling) {}

    // `on_taken` gets the end of each range, and its size.
    template <typename OnTaken, typename GivenUp>
    void run(const OnTaken& on_taken, const GivenUp& given_up) {
        for (bool going = true; going;) {
            const auto pages =
                static_cast<double>(std::max(kRangePages, kRangePagesPerLeaf * filling_.leaves));
            const auto size = std::min(static_cast<std::int64_t>(pages * filling_.rows_per_page),
                                       turns_.most_rows);
            const std::int64_t begin = turns_.taken.fetch_add(size);
            const std::int64_t end = std::min(begin + size, turns_.end);
            on_taken(end, size);
            if (begin >= turns_.end) return;
            const bool formed = form(begin, end);
            going = await(begin, end, given_up) && place(end, formed);
        }
        loader_.discard();
    }

private:
    // The leader meets any error again, and knows what to advise.
    bool form(std::int64_t begin, std::int64_t end) {
        try {
            rows_.seek(begin, end);
            while (const std::size_t count = rows_.next()) {
                if (turns_.stopped || !loader_.add(rows_.columns(), count, true)) return false;
            }
        } catch (const Error&) {
            return false;
        }
        filling_ = loader_.filling();
        return rows_.made() > 0 && !(rows_.has_strayed() && IsParallelWorker());
    }

    template <typename GivenUp>
    bool await(std::int64_t begin, std::int64_t end, const GivenUp& given_up) {
        const auto has_turn = [&] {
            return turns_.placed == begin && (turns_.claims_ended || end <= turns_.claimed);
        };
        pg::guard([&] {
            while (!has_turn() && !turns_.stopped && !given_up())
                ConditionVariableTimedSleep(&turns_.changed, 100, WAIT_EVENT_PARALLEL_FINISH);
            ConditionVariableCancelSleep();
        });
        return has_turn() && !turns_.stopped;
    }

    bool place(std::int64_t end, bool formed) {
        if (formed && end <= turns_.claimed) {
            loader_.extend();
            turns_.made += rows_.made();
            turns_.placed = end;
        } else {
            formed = false;
            turns_.stopped = true;
        }
        ConditionVariableBroadcast(&turns_.changed);
        if (formed)
            loader_.write(
                [&](std::size_t leaf, std::uint64_t rows) { turns_.new_rows(leaf) += rows; });
        return formed;
    }

    Turns& turns_;
    Rows& rows_;
    PageLoader& loader_;
    PageLoader::Filling filling_;
};

// These raise PostgreSQL's errors.

bool is_parallel_safe(Oid type);

bool is_parallel_safe(void* expression) {  // NOLINT(misc-no-recursion): through domains
    return !pg::any_node(expression, [&](Node* node) {  // NOLINT(misc-no-recursion)
        return IsA(node, NextValueExpr) || pg::calls_leader_only(node) ||
               (IsA(node, CoerceToDomain) &&
                !is_parallel_safe(pg::as<CoerceToDomain>(node)->resulttype));
    });
}

// Whether storing a value in it runs only code that a worker may.
bool is_parallel_safe(Oid type) {  // NOLINT(misc-no-recursion)
    check_stack_depth();
    if (type < FirstNormalObjectId) return true;
    if (const Oid element = get_element_type(type); element != InvalidOid)
        return is_parallel_safe(element);
    if (get_typtype(type) != TYPTYPE_DOMAIN) {
        return (type_is_enum(type) && !SearchSysCacheExists2(CASTSOURCETARGET, TEXTOID, type)) ||
               pg::VectorReader::for_type(type);
    }
    auto* checks = static_cast<DomainConstraintRef*>(palloc(sizeof(DomainConstraintRef)));
    InitDomainConstraintRef(type, checks, CurrentMemoryContext, false);
    for (const DomainConstraintState* check :
         pg::items<DomainConstraintState>(checks->constraints)) {
        if (!is_parallel_safe(check->check_expr)) return false;
    }
    return is_parallel_safe(getBaseType(type));
}

bool has_safe_rules(Relation table) {
    const TupleConstr* rules = table->rd_att->constr;
    if (table->rd_rel->relispartition && !is_parallel_safe(RelationGetPartitionQual(table)))
        return false;
    for (int i = 0; rules != nullptr && i < rules->num_check; ++i) {
        if (!is_parallel_safe(stringToNode(rules->check[i].ccbin))) return false;
    }
    for (int i = 0; i < table->rd_att->natts; ++i) {
        if (TupleDescAttr(table->rd_att, i)->attgenerated != 0 &&
            !is_parallel_safe(build_column_default(table, i + 1)))
            return false;
    }
    return true;
}

// Only the job's own table has its defaults computed.
bool has_safe_columns(const Job& job) {
    return std::ranges::all_of(family_of(job), [&](const Target* target) {
        const auto is_safe = [&](const TargetColumn& column) {
            return is_parallel_safe(column.type.oid) &&
                   (target != &job.target || column.supplied() ||
                    is_parallel_safe(column.default_value));
        };
        return can_be_copied(*target) &&
               pg::guard([&] { return std::ranges::all_of(target->columns, is_safe); });
    });
}

// A session that asks for the GPU has its values drawn there.
unsigned workers_for(const Job& job, const Rows& rows, const PageLoader& loader) {
    const Partitions& partitions = loader.setup().partitions;
    const double pages =
        static_cast<double>(rows.wanted() - rows.position()) / loader.filling().rows_per_page;
    const bool temporary = job.target.relation()->rd_rel->relpersistence == RELPERSISTENCE_TEMP;
    const unsigned count = client::Workers::wanted(
        static_cast<std::uint64_t>(std::clamp(pages, 0.0, 1e12)) * BLCKSZ, temporary);
    const auto is_safe = [](const pg::OpenRelation& leaf) {
        return pg::call(has_safe_rules, leaf.get());
    };
    const bool possible = count > 0 && rows.wanted() - rows.position() > kMinRangeRows &&
                          rows.wanted() < INT64_MAX / 2 && job.whole == nullptr &&
                          client::session_options().processor != protocol::Processor::gpu &&
                          rows.is_seekable() && !loader.has_indexes() && has_safe_columns(job) &&
                          std::ranges::all_of(partitions.leaves(), is_safe);
    return possible ? count : 0;
}

// It stays out if it would not make the leader's rows, as after a partition was attached.
QUARRY_WORKER(populate) {
    protocol::Message& in = worker.arguments();
    const auto stamp = in.get<Stamp>();
    const auto filling = in.get<PageLoader::Filling>();
    const std::span<const Oid> leaves = in.get_array<Oid>();
    const auto locked = in.get<bool>();
    std::vector<Rows::Watch> watches = in.get_vector<Rows::Watch>();
    const JobCopy copy(in);
    const Job& job = copy.job();
    Partitions partitions(job.target.relation());
    if (!std::ranges::equal(partitions.oids(), leaves)) return;
    for (const Oid leaf : leaves)
        pg::call(LockRelationOid, leaf, locked ? ShareLock : RowExclusiveLock);
    Rows rows(job, Purpose::writing);
    Turns& turns = *reinterpret_cast<Turns*>(worker.shared());
    if (rows.wanted() != turns.end) return;
    rows.watches = std::move(watches);
    PageLoader loader({job.target, partitions, rows.block_rows(), stamp});
    RangeLoader(turns, rows, loader, filling).run([](auto...) {}, [&] { return worker.stopped(); });
}

}  // namespace

// The leader writes first. That tells logical decoding whose subtransaction the workers' records
// are.
void load_in_parallel(const Job& job, Rows& rows, PageLoader& loader) {
    const unsigned count = workers_for(job, rows, loader);
    if (count == 0) return;
    const RowRanges row_ranges(job);
    const std::int64_t end = rows.wanted();
    const std::int64_t begin = rows.position();
    if (!row_ranges.knows_keys(end) || !row_ranges.take_keys({begin, job.range().first})) return;
    const Partitions& partitions = loader.setup().partitions;
    const std::vector<Oid> leaves = partitions.oids();
    const PageLoader::Filling filling = loader.filling();
    loader.flush();

    client::Workers workers("populate", count,
                            sizeof(Turns) + leaves.size() * sizeof(std::uint64_t));
    Turns& turns = *new (workers.shared()) Turns{
        end,         std::max(kMinRangeRows, end / (4 * (std::int64_t{count} + 1))),
        begin,       begin,
        rows.made(), begin};
    ConditionVariableInit(&turns.changed);
    const auto put_arguments = [&](protocol::Writer& out) {
        const auto is_locked = [](const pg::OpenRelation& leaf) {
            return CheckRelationLockedByMe(leaf.get(), ShareLock, true);
        };
        out.put(loader.setup().stamp).put(filling).put_array<Oid>(leaves);
        out.put(std::ranges::all_of(partitions.leaves(), is_locked))
            .put_array<Rows::Watch>(rows.watches);
        save_job(job, out);
    };
    workers.launch(nullptr, put_arguments, [](std::size_t, protocol::Message&) {});
    const auto count_rows = [&] {
        for (std::size_t leaf = 0; leaf < leaves.size(); ++leaf)
            loader.count(leaf, turns.new_rows(leaf).exchange(0));
    };
    // Keys are taken only a little ahead, since a rollback does not give them back.
    const auto claim = [&](std::int64_t own_end, std::int64_t size) {
        count_rows();
        const std::int64_t from = turns.claimed;
        const std::int64_t to = std::min(own_end + size * 4 * (count + 1), end);
        if (turns.claims_ended || to <= from) return;
        const pg::Scratch memory;
        const pg::Scratch::Use use(memory);
        if (row_ranges.take_keys({to - from, job.range().first + from})) {
            turns.claimed = to;
        } else {
            turns.claims_ended = true;
        }
        ConditionVariableBroadcast(&turns.changed);
    };
    RangeLoader(turns, rows, loader, filling).run(claim, [] { return false; });
    workers.finish(count_rows);
    rows.resume(turns.placed, turns.made);
}

}  // namespace quarry::populate
