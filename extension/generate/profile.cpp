// Each row of a call gets a rank of its own, and its value is that quantile of the column's
// distribution. So frequencies are met to the row, and physical order is a matter of how ranks are
// assigned to rows.
#include "extension/generate/profile.h"

#include <algorithm>
#include <numeric>

#include "kernels/generate/spelling.h"

namespace quarry::generate {
namespace {

enum Parameter : std::uint8_t { kCommon, kShares, kBounds, kDistinct, kNulls, kOrder, kWidth };

using Whole = std::int64_t;
using Wholes = std::vector<Whole>;
using Texts = std::vector<std::string>;

constexpr Whole kMaxRows = Whole{1} << 50;  // so that ranks are exact as float64
constexpr Whole kLargest = Whole{1} << 61;
constexpr Whole kWidest = 100'000;

Whole nearest(double x) { return static_cast<Whole>(std::floor(x + 0.5)); }

// Writes instructions on whole numbers.
struct Code {
    Builder& builder;

    Register add(Register a, Register b) const { return builder.combine(Op::add, a, b); }
    Register less(Register a, Register b) const { return builder.combine(Op::subtract, a, b); }
    Register times(Register a, Whole b) const {
        return builder.combine(Op::multiply, a, builder.whole(b));
    }
    Register scaled(Register a, Register real) const {
        return builder.convert(builder.combine(Op::multiply, a, real), Kind::whole, Rounding::down);
    }
    Register permuted(Register a, Whole size, std::uint64_t seed) const {
        return builder.add(
            {Op::permute, Kind::whole, {a, kNoRegister, kNoRegister}, {0, size}, seed});
    }
    // How many of the ascending bounds are at most a.
    Register passed(Register a, const Wholes& bounds) const {
        return builder.bucket(a, std::vector<double>(bounds.begin(), bounds.end()));
    }
    template <typename T>
    Register entry(Register index, const std::vector<T>& entries) const {
        return builder.table(index, std::span<const T>(entries));
    }
};

// The column's values, as points on a line along which they can be interpolated.
struct Line {
    Wholes common;
    Wholes bounds;
    std::function<Term(Register)> value;  // null if only the bounds themselves can be made
    bool ranges = false;                  // whether it may pass the last bound to find room
    Whole end = kLargest;
    bool avoids_common = false;
    Wholes endless = {};  // the common moments as they are stored, if one is infinite
};

class Profile {
public:
    explicit Profile(Call& call)
        : call_(call),
          code_{call.builder()},
          rows_(std::max<Whole>(call.scope().range.rows, 1)),
          common_(call.has(kCommon) ? call.texts(kCommon) : Texts()),
          bounds_(call.has(kBounds) ? call.texts(kBounds) : Texts()),
          null_share_(number(kNulls, 0, 1, 0)),
          n_distinct_(number(kDistinct, -1, 1e18, 0)) {
        if (rows_ > kMaxRows) throw invalid(concat("profile makes at most ", kMaxRows, " rows"));
        if (call.has(kShares)) shares_ = call.constant_reals(kShares);
        if (shares_.size() != common_.size()) call.refuse(kShares, "one for each common value");
        if (!std::ranges::all_of(shares_, [](double x) { return x > 0 && x <= 1; }) ||
            std::accumulate(shares_.begin(), shares_.end(), null_share_) > 1.01) {
            call.refuse(kShares, "above 0, and with null_share at most 1 in all");
        }
    }

    Term compile() {
        Builder& builder = code_.builder;
        if (common_.empty() && bounds_.empty() && !call_.has(kWidth))
            return call_.terms().constant({Expression::Form::null});
        count_rows();
        const Line line = this->line();
        const Register row = code_.less(builder.add({Op::row}), builder.whole(first_row()));
        const Register lap = builder.floor(Op::floor_divide, row, rows_);
        // Each further lap starts elsewhere, so that it meets other values of the other columns.
        const Register shift =
            code_.permuted(builder.floor(Op::floor_modulo, lap, kMaxRows), kMaxRows, call_.seed());
        const Register start =
            builder.select(code_.passed(lap, {1}), std::array{builder.whole(0), shift});
        const Register place = builder.floor(Op::floor_modulo, code_.add(row, start), rows_);
        Term term = value(line, rank(place), lap);
        if (null_share_ > 0) {
            const Register lot = code_.permuted(place, rows_, derive_seed(call_.seed(), "nulls"));
            const Whole kept = nearest((1 - null_share_) * static_cast<double>(rows_));
            term.value = builder.mask(term.value, code_.passed(lot, {kept}));
        }
        return term;
    }

private:
    Whole first_row() const { return call_.scope().range.first; }
    bool unique() const { return n_distinct_ == -1; }

    double number(Parameter i, double low, double high, double otherwise) const {
        if (!call_.has(i)) return otherwise;
        const double x = call_.constant_real(i);
        if (!(x >= low && x <= high))
            call_.refuse(i, concat("from ", shown(low), " to ", shown(high), ", not ", shown(x)));
        return x;
    }

    // NULLs are laid over the values afterwards, so shares become those among the values.
    void count_rows() {
        const double sum = std::accumulate(shares_.begin(), shares_.end(), 0.0);
        const bool has_rest = !bounds_.empty() || call_.has(kWidth);
        const double whole = has_rest ? std::max({sum, 1 - null_share_, 1e-9}) : sum;
        const auto rows = static_cast<double>(rows_);
        rest_rows_ = rows_;
        for (double so_far = 0; double& share : shares_) {
            const Whole before = std::min(rows_, nearest(so_far * rows));
            so_far += share /= whole;
            counts_.push_back(std::min(rows_, nearest(so_far * rows)) - before);
            rest_rows_ -= counts_.back();
        }
        if (!has_rest) counts_.back() += std::exchange(rest_rows_, 0);
        const double all = n_distinct_ > 0   ? n_distinct_
                           : n_distinct_ < 0 ? -n_distinct_ * rows / std::max(1 - null_share_, 1e-9)
                                             : rows;
        rest_values_ = std::clamp<Whole>(nearest(std::min(all, 1e18)) - std::ssize(common_), 1,
                                         std::max<Whole>(rest_rows_, 1));
    }

    // ---- Lines

    Line line() const {
        const Type type = call_.terms().column();
        std::optional<Line> line = call_.has(kWidth)      ? text_line()
                                   : type == Type::number ? number_line()
                                   : is_temporal(type)    ? time_line(type)
                                                          : std::nullopt;
        if (line) {
            std::ranges::sort(line->bounds);
            return *line;
        }
        Line listed{Wholes(common_.size()), Wholes(bounds_.size()), nullptr};
        std::iota(listed.common.begin(), listed.common.end(), 0);
        return listed;
    }

    // Takes out the step that all values share, such as whole days, if enough of them show it and
    // it leaves room. The line then starts at 0.
    Line on_grid(Line line, const std::function<Term(Register)>& value) const {
        const Whole origin = line.bounds.empty() ? 0 : std::ranges::min(line.bounds);
        const Whole span = line.bounds.empty() ? 0 : std::ranges::max(line.bounds) - origin;
        const Whole tick = call_.scope().type ? call_.scope().type->tick() : 1;
        Whole step = 0;
        for (const Wholes* points : {&line.common, &line.bounds}) {
            for (const Whole x : *points)
                step = std::abs(x) == kLargest ? step : std::gcd(step, x - origin);
        }
        if (line.common.size() + line.bounds.size() < 20 || step == 0 || step < tick ||
            span / step + 1 < rest_values_) {
            step = tick;
        }
        for (Wholes* points : {&line.common, &line.bounds}) {
            for (Whole& x : *points) x = (x - origin) / step;
        }
        line.avoids_common = span / step < kMaxRows;
        line.value = [=, code = code_](Register x) {
            return value(code.add(code.times(x, step), code.builder.whole(origin)));
        };
        return line;
    }

    // With as many decimals as the values show, or as their number needs, up to 18 digits in all.
    std::optional<Line> number_line() const {
        std::vector<Decimal> numbers;
        Whole scale = 0;
        double largest = 0;
        for (const Texts* texts : {&common_, &bounds_}) {
            for (const std::string& text : *texts) {
                const std::optional<Decimal> x = Decimal::parse(text);
                if (!x && texts == &bounds_) continue;  // NaN or infinity
                if (!x) return std::nullopt;
                numbers.push_back(*x);
                scale = std::max(scale, numbers.back().scale);
                largest = std::max(largest, std::fabs(numbers.back().real()));
            }
        }
        if (numbers.size() == common_.size() || !std::isfinite(largest)) return std::nullopt;
        const auto power = [](Whole exponent) { return Decimal{1, -exponent}.real(); };
        const auto fits = [&](Whole digits) { return largest * power(digits) < 1e18; };
        const double span = numbers.back().real() - numbers[common_.size()].real();
        const bool integers = scale == 0;
        while (!integers && !unique() && scale < 300 && fits(scale + 1) &&
               span * power(scale) < static_cast<double>(rest_values_)) {
            ++scale;
        }
        while (!fits(scale)) --scale;

        Line line{{}, {}, nullptr, unique() || (integers && n_distinct_ < 0)};
        for (const Decimal& x : numbers) {
            (line.common.size() < common_.size() ? line.common : line.bounds)
                .push_back(static_cast<Whole>(x.rounded(scale, Rounding::nearest).coefficient));
        }
        return on_grid(line, [scale, &builder = code_.builder](Register x) -> Term {
            if (scale == 0) return {Type::number, x};
            return {Type::number, builder.combine(Op::multiply, x, builder.decimal({1, scale}))};
        });
    }

    // Infinity can be common, but is no end of a bucket. Months have no place on a line, nor
    // have the arrays of a column whose elements have this type.
    std::optional<Line> time_line(Type type) const {
        Line line{{}, {}, nullptr, unique()};
        for (const Texts* texts : {&common_, &bounds_}) {
            for (const std::string& text : *texts) {
                if (text.ends_with('}')) return std::nullopt;
                Wholes& points = texts == &common_ ? line.common : line.bounds;
                if (is_moment(type) && text.ends_with("infinity")) {
                    if (texts == &common_) points.push_back(text[0] == '-' ? -kLargest : kLargest);
                    continue;
                }
                try {
                    const Term x = call_.terms().as(literals({text}, code_.builder.whole(0)), type);
                    points.push_back(code_.builder.known<Whole>(x.value).value_or(0));
                } catch (const Error&) {
                    return std::nullopt;
                }
                if (std::abs(points.back()) >= kLargest) return std::nullopt;
            }
        }
        if (line.bounds.empty()) return std::nullopt;
        if (std::ranges::any_of(line.common, [](Whole x) { return std::abs(x) == kLargest; })) {
            const Whole infinity = type == Type::date ? INT32_MAX : INT64_MAX;
            for (const Whole x : line.common)
                line.endless.push_back(x == kLargest    ? infinity
                                       : x == -kLargest ? -infinity - 1
                                                        : x);
        }
        return on_grid(line, [type](Register x) { return Term{type, x}; });
    }

    // Each place takes the letters that the bounds have there, which keeps a format. Where that
    // gives too few texts, the last places take more letters, and then places are added.
    std::optional<Line> text_line() const {
        const auto width = static_cast<std::size_t>(call_.whole_between(kWidth, 0, kWidest));
        const auto tidy = [](Spelling::Alphabet& place) {
            std::ranges::sort(place);
            place.erase(std::unique(place.begin(), place.end()), place.end());
        };
        std::vector<Spelling::Alphabet> places(width);
        for (const std::string& bound : bounds_) {
            pg::check_interrupts();
            for (std::size_t i = 0; const Spelling::Letter letter : letters_of(bound, width))
                places[i++].push_back(letter);
        }
        for (Spelling::Alphabet& place : places) {
            if (place.empty()) place = Spelling::alphabet("abcdefghijklmnopqrstuvwxyz");
            tidy(place);
        }
        const Spelling::Alphabet more = Spelling::alphabet("0123456789abcdefghijklmnopqrstuvwxyz");
        const Whole wanted = rest_values_ * (unique() ? kLaps : 1);
        for (std::size_t i = width; static_cast<Whole>(Spelling(places).size()) < wanted;) {
            if (i == 0 && static_cast<Whole>(Spelling(places).size()) >= rest_values_) break;
            Spelling::Alphabet& place = i > 0 ? places[--i] : places.emplace_back();
            place.insert(place.end(), more.begin(), more.end());
            tidy(place);
        }

        const Spelling spelling(places);
        Line line{{}, {}, nullptr, true, static_cast<Whole>(spelling.size())};
        for (const std::string& text : common_)
            line.common.push_back(static_cast<Whole>(spelling.number(letters_of(text, width))));
        for (const std::string& text : bounds_)
            line.bounds.push_back(static_cast<Whole>(spelling.number(letters_of(text, width))));
        if (line.bounds.empty()) line.bounds = {0, line.end - 1};
        line.value = [spelling, &builder = code_.builder](Register x) {
            return Term{Type::text, spell(builder, spelling, x)};
        };
        return line;
    }

    // ---- Values

    static Term literals(Texts texts, Register index) {
        return {Type::literal, index, std::make_shared<Texts>(std::move(texts))};
    }

    // Of the values that are not common, number `k`. A bucket's values are evenly spaced. Rows past
    // the call's number, which stand in for any that were passed over, go round again in further
    // laps. Unique text then lies just beside that of the first, and other unique values beyond it.
    Term interpolated(const Line& line, Register k, Register lap) const {
        Wholes bounds = line.bounds;
        if (bounds.size() == 1) bounds.push_back(bounds[0]);
        Wholes skipped;  // where the common values were, on the line without them
        if (line.avoids_common) {
            Wholes common = line.common;
            std::ranges::sort(common);
            for (Whole& x : bounds) x -= std::ranges::lower_bound(common, x) - common.begin();
            for (const Whole x : common) skipped.push_back(x - std::ssize(skipped));
            std::ranges::sort(skipped);
        }
        Wholes firsts;  // the places at which ANALYZE takes its bounds
        for (std::size_t i = 0; i < bounds.size(); ++i)
            firsts.push_back(
                static_cast<Whole>(__int128_t{rest_values_ - 1} * i / (bounds.size() - 1)));
        if (line.ranges) {
            const Whole room =
                unique() && line.end / kLaps >= rest_values_ && call_.has(kWidth) ? kLaps : 1;
            const auto gap = [&](std::size_t i) { return (firsts[i] - firsts[i - 1]) * room; };
            for (std::size_t i = 1; i < bounds.size(); ++i)
                bounds[i] = std::max(bounds[i], bounds[i - 1] + gap(i));
            bounds.back() = std::min(bounds.back(), line.end - room);
            for (std::size_t i = bounds.size() - 1; i > 0; --i)
                bounds[i - 1] = std::min(bounds[i - 1], bounds[i] - gap(i));
        }
        std::vector<double> strides(bounds.size());
        for (std::size_t i = 0; i + 1 < bounds.size(); ++i) {
            strides[i] = static_cast<double>(bounds[i + 1] - bounds[i]) /
                         static_cast<double>(std::max<Whole>(firsts[i + 1] - firsts[i], 1));
        }
        const Register bucket = code_.passed(k, Wholes(firsts.begin() + 1, firsts.end()));
        Register x = code_.add(
            code_.entry(bucket, bounds),
            code_.scaled(code_.less(k, code_.entry(bucket, firsts)), code_.entry(bucket, strides)));
        if (!skipped.empty()) x = code_.add(x, code_.passed(x, skipped));
        const Whole lap_length =
            call_.has(kWidth) ? 1 : bounds.back() - bounds.front() + 1 + std::ssize(skipped);
        return line.value(unique() ? code_.add(x, code_.times(lap, lap_length)) : x);
    }

    // In ascending order, runs of the rest alternate with the common values.
    Term value(const Line& line, Register rank, Register lap) const {
        std::vector<std::size_t> order(common_.size());
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, {}, [&](std::size_t i) { return line.common[i]; });
        Wholes ends;
        Wholes common_before{0};
        Wholes endless;
        Texts texts;
        for (const std::size_t i : order) {
            const auto below = std::ranges::lower_bound(line.bounds, line.common[i]);
            const Whole rest_before =
                line.value ? nearest(static_cast<double>(below - line.bounds.begin()) /
                                     static_cast<double>(line.bounds.size()) * rest_rows_)
                           : 0;
            ends.push_back(rest_before + common_before.back());
            ends.push_back(ends.back() + counts_[i]);
            common_before.push_back(common_before.back() + counts_[i]);
            texts.push_back(common_[i]);
            if (!line.endless.empty()) endless.push_back(line.endless[i]);
        }
        Builder& builder = code_.builder;
        const Register run = code_.passed(rank, ends);
        const Register pair = builder.floor(Op::floor_divide, run, 2);
        const Register which =
            builder.combine(Op::least, pair, builder.whole(std::ssize(texts) - 1));
        if (rest_rows_ == 0) return literals(texts, which);

        const Whole values = line.value ? rest_values_ : std::ssize(bounds_);
        const Register among_rest = code_.less(rank, code_.entry(pair, common_before));
        const double density = static_cast<double>(values) / static_cast<double>(rest_rows_);
        const Register k = builder.combine(
            Op::least,
            code_.scaled(builder.combine(Op::greatest, among_rest, builder.whole(0)),
                         builder.real(density)),
            builder.whole(values - 1));
        const Register is_common = builder.floor(Op::floor_modulo, run, 2);
        if (!line.value) {
            const Register listed = code_.add(k, builder.whole(std::ssize(texts)));
            texts.insert(texts.end(), bounds_.begin(), bounds_.end());
            return literals(texts, builder.select(is_common, std::array{listed, which}));
        }
        Term rest = interpolated(line, k, lap);
        if (texts.empty()) return rest;
        std::array both{rest, endless.empty() ? literals(texts, which)
                                              : Term{rest.type, code_.entry(which, endless)}};
        call_.terms().unify(both);
        return {.type = rest.type,
                .value = builder.select(is_common, std::array{both[0].value, both[1].value}),
                .endless = !endless.empty()};
    }

    // Of every hundred rows, some trade ranks among themselves and the others stay in order. Equal
    // values lend a column a correlation of their own: the sum of their squared shares when it is
    // shuffled, and twice that of their cubes, less 1, when it descends.
    Register rank(Register place) const {
        double shuffled = 0;
        double descending = -1;
        for (const double share : shares_) {
            shuffled += share * share;
            descending += 2 * share * share * share;
        }
        const double wanted = number(kOrder, -1, 1, std::min(shuffled, 1.0));
        const double extreme = wanted >= shuffled ? 1 : descending;
        const double order =
            std::fabs(extreme - shuffled) < 1e-9 ? 0 : (wanted - shuffled) / (extreme - shuffled);
        const Whole traders = std::clamp<Whole>(nearest(100 * (1 - order)), 0, 100);

        Builder& builder = code_.builder;
        Register rank = place;
        if (traders > 0) {
            const Whole count = rows_ / 100 * traders + std::min(rows_ % 100, traders);
            const Register seat = builder.floor(Op::floor_modulo, place, 100);
            const Register own =
                code_.add(code_.times(builder.floor(Op::floor_divide, place, 100), traders), seat);
            const Register other = code_.permuted(
                builder.combine(Op::least, own, builder.whole(count - 1)), count, call_.seed());
            const Register traded =
                code_.add(code_.times(builder.floor(Op::floor_divide, other, traders), 100),
                          builder.floor(Op::floor_modulo, other, traders));
            rank = builder.select(code_.passed(seat, {traders}), std::array{traded, place});
        }
        return wanted >= shuffled ? rank : code_.less(builder.whole(rows_ - 1), rank);
    }

    // The room that unique text keeps beside each value.
    static constexpr Whole kLaps = 64;

    Call& call_;
    Code code_;
    Whole rows_;
    Texts common_;
    Texts bounds_;
    double null_share_;
    double n_distinct_;
    std::vector<double> shares_;
    Wholes counts_;  // of each common value
    Whole rest_rows_ = 0;
    Whole rest_values_ = 1;
};

}  // namespace

Term profile(Call& call) { return Profile(call).compile(); }

}  // namespace quarry::generate
