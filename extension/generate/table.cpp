#include "extension/generate/table.h"

#include <map>

#include "extension/pg/relation.h"

extern "C" {
#include <mb/pg_wchar.h>
}

namespace quarry::generate {
namespace {

// Compiles each column after those that it reads.
class Planner {
public:
    explicit Planner(const TableRequest& request)
        : request_(request), columns_(request.columns.size()) {
        for (std::size_t i = 0; i < columns_.size(); ++i) numbers_.emplace(name(i), i);
        for (std::size_t i = 0; i < columns_.size(); ++i) for_column(name(i), [&] { read(i); });
    }

    const Stored& stored(std::size_t column) {
        std::vector<std::size_t> path{column};
        while (!path.empty()) {
            const std::size_t i = path.back();
            std::vector<std::size_t>& waits_for = columns_[i].waits_for;
            if (waits_for.empty()) {
                if (!columns_[i].stored) for_column(name(i), [&] { compile_column(i); });
                path.pop_back();
                continue;
            }
            const std::size_t other = waits_for.back();
            const auto seen = std::ranges::find(path, other);
            if (seen != path.end()) refuse_cycle({seen, path.end()});
            waits_for.pop_back();
            path.push_back(other);
        }
        return *columns_[column].stored;
    }

    const Builder& builder() const { return builder_; }

private:
    struct Column {
        Expression expression{};
        std::vector<std::size_t> waits_for;
        std::unique_ptr<Stored> stored;
    };

    const std::string& name(std::size_t i) const { return request_.columns[i].name; }

    void read(std::size_t i) {
        const ColumnRequest& column = request_.columns[i];
        if (column.text) {
            columns_[i].expression = parse(*column.text);
        } else if (column.type) {
            columns_[i].expression = parse(fitting_generator(*column.type, column.key));
        }
        for (const std::string& other : columns_in(columns_[i].expression)) {
            columns_[i].waits_for.push_back(number_of(other));
            if (request_.columns[columns_[i].waits_for.back()].reference) {
                throw invalid(concat("the value of ", pg::quoted(other),
                                     " is not known yet, since it comes from another row"));
            }
        }
    }

    std::size_t number_of(const std::string& other) const {
        if (const auto found = numbers_.find(other); found != numbers_.end()) return found->second;
        if (std::ranges::count(request_.defaulted, other) > 0) {
            throw invalid(concat("the value of ", pg::quoted(other),
                                 " is not known yet, since the table computes it"),
                          "Give that column a generator, such as serial().");
        }
        throw Error(
            sqlstate::undefined_column,
            {.message = concat("there is no column named ", pg::quoted(other)),
             .hint = is_generator(other) ? concat("A generator has parentheses: ", other, "().")
                                         : "A text constant has single quotes."});
    }

    [[noreturn]] void refuse_cycle(std::span<const std::size_t> cycle) const {
        std::string names;
        for (const std::size_t i : cycle) names += pg::quoted(name(i)) + " needs ";
        throw ColumnError(name(cycle.front()),
                          {sqlstate::invalid_recursion,
                           {concat("there is a cycle: ", names, pg::quoted(name(cycle.front())))}});
    }

    void compile_column(std::size_t i) {
        const std::optional<ColumnType>& type = request_.columns[i].type;
        builder_.column = static_cast<std::uint32_t>(i);
        const Scope scope{
            Terms(builder_, type ? type->literal_type() : Type::text),
            type ? type->tick() : 1,
            request_.whole.value_or(request_.range),
            named_seed(request_.seed, name(i)),
            [&](const std::string& other) { return columns_[numbers_.at(other)].stored->term; },
            [&](const SerialQuestion& question) {
                return request_.serial_bound ? request_.serial_bound(i, question) : std::nullopt;
            },
            [&](const Pick& pick) {
                if (request_.pick) return request_.pick(i, pick, builder_);
                throw invalid("key and reference need a table's constraints",
                              "Use quarry.populate().");
            }};
        columns_[i].stored = std::make_unique<Stored>(
            store(scope.terms, compile(columns_[i].expression, scope), type));
    }

    const TableRequest& request_;
    std::map<std::string, std::size_t> numbers_;
    std::vector<Column> columns_;
    Builder builder_;
};

Program program_for(const TableRequest& request, std::vector<Encoder>& encoders) {
    Planner planner(request);
    std::vector<Register> outputs;
    for (const ColumnRequest& column : request.columns) {
        const Stored& stored = planner.stored(encoders.size());
        for_column(column.name, [&] { encoders.emplace_back(stored, column.type, outputs); });
    }
    return planner.builder().finish(outputs);
}

}  // namespace

std::uint64_t named_seed(std::uint64_t seed, const std::string& name) {
    if (GetDatabaseEncoding() == PG_SQL_ASCII) return derive_seed(seed, name);
    return derive_seed(
        seed, pg::call(pg_server_to_any, name.c_str(), static_cast<int>(name.size()), PG_UTF8));
}

void check(const TableRequest& request) {
    const pg::Scratch scratch;
    const pg::Scratch::Use use(scratch);
    std::vector<Encoder> encoders;
    program_for(request, encoders);
}

Table::Table(const TableRequest& request)
    : columns_(request.columns.size()), block_memory_(pg::guard([] {
          return AllocSetContextCreate(CurrentMemoryContext, "quarry block", 256 * kKiB, 256 * kKiB,
                                       8 * kMiB);
      })) {
    for (const ColumnRequest& column : request.columns) names_.push_back(column.name);
    blocks_ = std::make_unique<Blocks>(program_for(request, encoders_), request.range, request.job);
}

std::size_t Table::next() {
    std::size_t rows = 0;
    try {
        rows = blocks_->next();
    } catch (RowError& error) {
        error.set_detail(concat("In generated row ", error.row, "."));
        throw ColumnError(names_[error.column], error);
    }
    if (rows == 0) return 0;
    MemoryContextReset(block_memory_);
    MemoryContext outer = MemoryContextSwitchTo(block_memory_);
    for (std::size_t i = 0; i < encoders_.size(); ++i) {
        columns_[i] = for_column(names_[i], [&] { return encoders_[i].encode(*blocks_, rows); });
    }
    MemoryContextSwitchTo(outer);
    return rows;
}

}  // namespace quarry::generate
