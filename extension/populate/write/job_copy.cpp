#include "extension/populate/write/job_copy.h"

namespace quarry::populate {
namespace {

// One list of fields serves both directions, so that they cannot differ.
template <bool kSaves>
class Fields {
public:
    using Stream = std::conditional_t<kSaves, protocol::Writer, protocol::Message>;
    template <typename T>
    using Field = std::conditional_t<kSaves, const T, T>;

    explicit Fields(Stream& stream) : stream_(stream) {}

    template <typename... T>
    void operator()(T&... fields) {
        (move(fields), ...);
    }

    void target(Field<Target>& own) {
        for (auto& column : own.columns) (*this)(column.text, column.alias, column.awaited);
        (*this)(own.foreign_keys, own.helpers, own.per);
        std::vector<std::pair<std::string, std::int64_t>> counts(own.row_counts.begin(),
                                                                 own.row_counts.end());
        move(counts);
        own.row_counts.insert(counts.begin(), counts.end());
    }

    void job(Field<Job>& own, Field<Rules>& rules) {
        (*this)(own.rows, own.or_fewer, own.existing, own.first_row, own.seed, own.remakeable);
        for (auto& rule : rules.all) move(rule.form);
        if constexpr (kSaves) {
            own.sequences->save(stream_);
        } else {
            own.sequences->restore(stream_);
        }
    }

private:
    template <typename T>
    void move(T& field) {
        using Bare = std::remove_const_t<T>;
        if constexpr (std::is_same_v<Bare, ForeignKey>) {
            (*this)(field.name, field.constraint, field.parent, field.columns, field.parent_columns,
                    field.match_full, field.closing, field.ahead);
        } else if constexpr (requires { field.count.size(); }) {
            (*this)(field.column, field.count);
        } else if constexpr (requires { field.text; }) {
            (*this)(field.name, field.text);
        } else if constexpr (requires { field.second; }) {
            (*this)(field.first, field.second);
        } else if constexpr (std::is_same_v<Bare, std::string> && kSaves) {
            stream_.put_text(field);
        } else if constexpr (std::is_same_v<Bare, std::string>) {
            field = stream_.get_text();
        } else if constexpr (requires { field.has_value(); }) {
            bool present = field.has_value();
            move(present);
            if constexpr (!kSaves) field = present ? Bare(std::in_place) : Bare();
            if (field) move(*field);
        } else if constexpr (requires { field.size(); }) {
            std::size_t size = field.size();
            move(size);
            if constexpr (!kSaves) field.resize(size);
            for (auto& item : field) move(item);
        } else if constexpr (kSaves) {
            stream_.put(field);
        } else {
            field = stream_.template get<T>();
        }
    }

    Stream& stream_;
};

}  // namespace

std::vector<const Target*> family_of(const Job& job) {
    std::vector<const Target*> family;
    for (const Job* own = &job; own != nullptr; own = own->numbered_parent)
        family.push_back(&own->target);
    for (std::size_t i = 0; i < family.size(); ++i) {
        for (const auto& [name, child] : family[i]->children) {
            if (std::ranges::count(family, child) == 0) family.push_back(child);
        }
    }
    return family;
}

bool can_be_copied(const Target& target) {
    return std::ranges::none_of(target.foreign_keys, [&](const ForeignKey& key) {
        return (key.ahead && key.columns.size() > 1) ||
               std::ranges::any_of(target.foreign_keys, [&](const ForeignKey& other) {
                   return &other != &key && overlap(other.columns, key.columns);
               });
    });
}

// A child that is written already only lends its types.
void save_job(const Job& job, protocol::Writer& out) {
    const std::vector<const Target*> targets = family_of(job);
    const auto place_of = [&](const Target* target) {
        return static_cast<std::size_t>(std::ranges::find(targets, target) - targets.begin());
    };
    std::vector<Oid> oids(targets.size());
    std::ranges::transform(targets, oids.begin(), &Target::oid);
    out.put_array<Oid>(oids);
    Fields<true> fields(out);
    const Job* ancestor = &job;
    for (const Target* target : targets) {
        const Job* unwritten = job.job_of ? job.job_of(target->oid()) : nullptr;
        const Job* own =
            ancestor != nullptr ? std::exchange(ancestor, ancestor->numbered_parent) : unwritten;
        fields.target(*target);
        std::vector<std::size_t> children;
        for (const auto& [name, child] : target->children) children.push_back(place_of(child));
        out.put_array<std::size_t>(children).put(own != nullptr);
        if (own == nullptr) continue;
        fields.job(*own, own->rules);
        const Job* parent = own->numbered_parent;
        out.put(unwritten != nullptr).put(parent == nullptr ? SIZE_MAX : place_of(&parent->target));
    }
    job.stores->save(out);
}

JobCopy::JobCopy(protocol::Message& in) {
    for (const Oid oid : in.get_array<Oid>()) members_.emplace_back(oid);
    Fields<false> fields(in);
    for (Member& member : members_) {
        fields.target(member.target);
        for (const std::size_t child : in.get_array<std::size_t>())
            member.target.children.emplace(members_[child].target.name(), &members_[child].target);
        if (!in.get<bool>()) continue;
        fields.job(member.job, member.rules);
        member.unwritten = in.get<bool>();
        if (const auto parent = in.get<std::size_t>(); parent != SIZE_MAX)
            member.job.numbered_parent = &members_[parent].job;
        member.job.stores = job().stores;
        member.job.job_of = [this](Oid table) -> const Job* {
            for (const Member& other : members_) {
                if (other.unwritten && other.target.oid() == table) return &other.job;
            }
            return nullptr;
        };
    }
    job().stores->restore(in);
}

}  // namespace quarry::populate
