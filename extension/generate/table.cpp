#include "extension/generate/table.h"

#include <map>

#include "extension/pg/query.h"
#include "extension/pg/relation.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <mb/pg_wchar.h>
#include <parser/parse_coerce.h>
}

namespace quarry::generate {
namespace {

// Text such as 555-0142 or 00501, which would be taken for arithmetic or lose its zeros.
void refuse_unquoted(const std::string& text, const Expression& expression,
                     const ColumnType& type) {
    using Form = Expression::Form;
    const auto is_more = [](const Expression& part) {
        return part.form == Form::operation ? part.text == "||"
                                            : part.form != Form::number || part.type != InvalidOid;
    };
    const std::size_t start = text.find_first_not_of(" \t\r\n");
    const bool padded =
        text[start] == '0' && std::isdigit(static_cast<unsigned char>(text[start + 1])) != 0;
    if ((expression.form != Form::operation && !padded) || any_part(expression, is_more)) return;
    if (pg::call(TypeCategory, type.base) != TYPCATEGORY_STRING && !is_moment(type_of(type.base)))
        return;
    throw mismatch(concat(excerpt(text), " is read as a number, and not as text"),
                   concat("Put it in single quotes: ", pg::literal(pg::clipped(text)), "."));
}

// Compiles each column after those that it reads. Its nodes are the columns, then the helpers, and
// then the supplies.
class Planner {
public:
    Planner(const TableRequest& request, Evaluator& evaluator)
        : request_(request), evaluator_(evaluator) {
        for (const auto* columns : {&request.columns, &request.helpers}) {
            for (const ColumnRequest& column : *columns) {
                numbers_.emplace(column.name, nodes_.size());
                nodes_.push_back({&column});
            }
        }
        const std::size_t columns = nodes_.size();
        for (const Supply& supply : request.supplies) {
            for (std::size_t i = 0; const Supply::Value& value : supply.values)
                supplied_.emplace(value.name, Place{nodes_.size(), i++});
            nodes_.push_back({nullptr, &supply});
        }
        for (std::size_t i = 0; i < columns; ++i) for_column(name(i), [&] { read(nodes_[i]); });
        for (std::size_t i = columns; i < nodes_.size(); ++i) {
            for (const std::string& input : nodes_[i].supply->inputs)
                nodes_[i].waits_for.push_back(input_of(i, input).node);
        }
    }

    const Stored& stored(std::size_t column) {
        std::vector<std::size_t> path{column};
        while (!path.empty()) {
            const std::size_t i = path.back();
            std::vector<std::size_t>& waits_for = nodes_[i].waits_for;
            if (waits_for.empty()) {
                if (nodes_[i].values.empty()) compile_node(path);
                path.pop_back();
                continue;
            }
            const std::size_t other = waits_for.back();
            const auto seen = std::ranges::find(path, other);
            if (seen != path.end()) refuse_cycle({seen, path.end()});
            waits_for.pop_back();
            path.push_back(other);
        }
        return *nodes_[column].stored;
    }

    const Builder& builder() const { return builder_; }

private:
    struct Vertex {
        const ColumnRequest* column;
        const Supply* supply = nullptr;
        Expression expression{};
        std::vector<std::size_t> waits_for = {};
        std::unique_ptr<Stored> stored = nullptr;
        std::vector<Term> values = {};  // as others see them
    };
    struct Place {
        std::size_t node;
        std::size_t value = 0;
    };

    std::string name(std::size_t i) const {
        return nodes_[i].column != nullptr ? nodes_[i].column->name
                                           : nodes_[i].supply->values.front().name.shown();
    }

    void read(Vertex& node) const {
        const ColumnRequest& column = *node.column;
        if (column.text) {
            node.expression = parse(*column.text);
            if (column.type) refuse_unquoted(*column.text, node.expression, *column.type);
        } else if (column.type) {
            node.expression = parse(fitting_generator(*column.type, column.key));
        }
        for (const Name& other : names_in(node.expression))
            node.waits_for.push_back(place_of(other).node);
    }

    Place input_of(std::size_t supply, const std::string& column) const {
        const Place place = place_of({column});
        return place.node == supply ? Place{numbers_.at(column)} : place;
    }

    Place place_of(const Name& other) const {
        if (const auto found = supplied_.find(other); found != supplied_.end())
            return found->second;
        if (!other.is_plain()) {
            throw invalid(concat(pg::quoted(other.shown()), " needs a table's foreign keys"),
                          "Use quarry.populate_schema().");
        }
        if (const auto found = numbers_.find(other.column); found != numbers_.end())
            return {found->second};
        if (std::ranges::count(request_.defaulted, other.column) > 0) {
            throw invalid(concat("the value of ", pg::quoted(other.column),
                                 " is not known yet, since the table computes it"),
                          "Give that column a generator, such as serial().");
        }
        throw Error(sqlstate::undefined_column,
                    {.message = concat("there is no column named ", pg::quoted(other.column)),
                     .hint = is_generator(other.column)
                                 ? concat("A generator has parentheses: ", other.column, "().")
                                 : "A text constant has single quotes."});
    }

    [[noreturn]] void refuse_cycle(std::span<const std::size_t> cycle) const {
        std::vector<std::string> names;
        for (const std::size_t i : cycle) names.push_back(name(i));
        names.erase(std::unique(names.begin(), names.end()), names.end());
        throw ColumnError(names.front(), circular(names));
    }

    // The last of the path. Errors in a supply's steps name the column that first waited for it.
    void compile_node(std::span<const std::size_t> path) {
        const std::size_t i = path.back();
        builder_.column = static_cast<std::uint32_t>(
            *std::find_if(path.rbegin(), path.rend(),
                          [&](std::size_t each) { return nodes_[each].column != nullptr; }));
        for_column(name(builder_.column), [&] {
            if (nodes_[i].column != nullptr) return compile_column(i);
            std::vector<Term> inputs;
            for (const std::string& input : nodes_[i].supply->inputs)
                inputs.push_back(value_at(input_of(i, input)));
            nodes_[i].values = evaluator_.supply(Terms(builder_, evaluator_, Type::text),
                                                 *nodes_[i].supply, inputs);
        });
    }

    const Term& value_at(Place place) const { return nodes_[place.node].values[place.value]; }

    void compile_column(std::size_t i) {
        Vertex& node = nodes_[i];
        const std::optional<ColumnType>& type = node.column->type;
        const bool stored = i < request_.columns.size();
        const Scope scope{Terms(builder_, evaluator_, type ? type->literal_type() : Type::text),
                          type,
                          request_.whole.value_or(request_.range),
                          named_seed(request_.seed, name(i)),
                          [&](const Name& other) { return value_at(place_of(other)); },
                          [&](const SerialQuestion& question) {
                              return stored && request_.serial_bound
                                         ? request_.serial_bound(i, question)
                                         : std::nullopt;
                          },
                          [&](const Pick& pick) {
                              if (!request_.pick)
                                  throw invalid("key and reference need a table's constraints",
                                                "Use quarry.populate().");
                              if (!stored && !type)
                                  throw invalid("key and reference cannot fill a helper");
                              return request_.pick(i, pick, builder_);
                          },
                          request_.row_count};
        node.stored =
            std::make_unique<Stored>(store(scope.terms, compile(node.expression, scope), type));
        Term& seen = node.values.emplace_back(node.stored->term);
        if (!type) return;
        seen.oid = type->base;
        seen.modifier = type->base_modifier;
    }

    const TableRequest& request_;
    Evaluator& evaluator_;
    std::map<std::string, std::size_t> numbers_;
    std::map<Name, Place> supplied_;
    std::vector<Vertex> nodes_;
    Builder builder_;
};

Program program_for(const TableRequest& request, Evaluator& evaluator,
                    std::vector<Encoder>& encoders) {
    Planner planner(request, evaluator);
    for (const ColumnRequest& column : request.columns) {
        const Stored& stored = planner.stored(encoders.size());
        for_column(column.name,
                   [&] { encoders.emplace_back(stored, column.type, evaluator.outputs); });
    }
    return planner.builder().finish(evaluator.outputs);
}

}  // namespace

std::uint64_t named_seed(std::uint64_t seed, const std::string& name) {
    if (GetDatabaseEncoding() == PG_SQL_ASCII) return derive_seed(seed, name);
    return derive_seed(
        seed, pg::call(pg_server_to_any, name.c_str(), static_cast<int>(name.size()), PG_UTF8));
}

std::vector<Oid> check(const TableRequest& request) {
    const pg::Scratch scratch;
    const pg::Scratch::Use use(scratch);
    Evaluator evaluator;
    std::vector<Encoder> encoders;
    program_for(request, evaluator, encoders);
    std::vector<Oid> types(encoders.size());
    std::ranges::transform(encoders, types.begin(), &Encoder::type);
    return types;
}

Error circular(std::span<const std::string> names) {
    std::string circle;
    for (const std::string& name : names) circle += pg::quoted(name) + " needs ";
    return {sqlstate::invalid_recursion,
            {concat("there is a cycle: ", circle, pg::quoted(names.front()))}};
}

Table::Table(const TableRequest& request)
    : columns_(request.columns.size()), block_memory_(pg::guard([] {
          return AllocSetContextCreate(CurrentMemoryContext, "quarry block", 256 * kKiB, 256 * kKiB,
                                       8 * kMiB);
      })) {
    for (const ColumnRequest& column : request.columns) names_.push_back(column.name);
    for (const ColumnRequest& helper : request.helpers) names_.push_back(helper.name);
    blocks_ = std::make_unique<Blocks>(program_for(request, evaluator_, encoders_), request.range,
                                       request.job);
}

std::size_t Table::next() {
    std::size_t rows = 0;
    try {
        rows = blocks_->next();
        if (rows == 0) return 0;
        MemoryContextReset(block_memory_);
        const pg::InContext inside(block_memory_);
        evaluator_.start_block();
        blocks_->complete([&](const Step& step) {
            for_column(names_[step.instruction.column],
                       [&] { evaluator_.run(blocks_->outputs(), step); });
        });
    } catch (RowError& error) {
        error.set_detail(concat("In generated row ", error.row, "."));
        throw ColumnError(names_[error.column], error);
    }
    const pg::InContext inside(block_memory_);
    for (std::size_t i = 0; i < encoders_.size(); ++i) {
        columns_[i] =
            for_column(names_[i], [&] { return encoders_[i].encode(blocks_->outputs(), rows); });
    }
    return rows;
}

}  // namespace quarry::generate
