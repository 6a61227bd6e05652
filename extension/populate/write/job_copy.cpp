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

// A child that is written already only lends its types.
void save_job(const Job& job, protocol::Writer& out) {
    std::vector<const Target*> targets{&job.target};
    std::map<const Target*, const Job*> jobs{{&job.target, &job}};
    const auto place_of = [&](const Target* target, const Job* own) {
        if (own != nullptr) jobs[target] = own;
        if (std::ranges::count(targets, target) == 0) targets.push_back(target);
        return static_cast<std::size_t>(std::ranges::find(targets, target) - targets.begin());
    };
    const auto unwritten = [&](const Target* target) {
        return job.job_of ? job.job_of(target->oid()) : nullptr;
    };
    std::vector<std::vector<std::size_t>> children;
    while (children.size() < targets.size()) {
        const Target* target = targets[children.size()];
        children.emplace_back();
        for (const auto& [name, child] : target->children)
            children.back().push_back(place_of(child, unwritten(child)));
        if (const Job* own = jobs[target]; own != nullptr && own->numbered_parent != nullptr)
            place_of(&own->numbered_parent->target, own->numbered_parent);
    }
    std::vector<Oid> oids(targets.size());
    std::ranges::transform(targets, oids.begin(), &Target::oid);
    out.put_array<Oid>(oids);
    Fields<true> fields(out);
    for (std::size_t i = 0; i < targets.size(); ++i) {
        const Job* own = jobs[targets[i]];
        fields.target(*targets[i]);
        out.put_array<std::size_t>(children[i]).put(own != nullptr);
        if (own == nullptr) continue;
        fields.job(*own, own->rules);
        const Job* parent = own->numbered_parent;
        out.put(unwritten(targets[i]) != nullptr).put(parent == nullptr ? SIZE_MAX : place_of(&parent->target, parent));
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
