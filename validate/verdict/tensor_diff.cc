#include "validate/verdict/tensor_diff.h"

#include <algorithm>
#include <map>
#include <set>

#include "validate/samples/pairing.h"
#include "validate/verdict/judge.h"

namespace assay {
namespace {

constexpr int64_t kBlockBytes = 1 << 22;

using Record = std::vector<StoredTensor>;

/// A file as a sequence of samples. A stacked one is split if the other side is.
struct Side {
  Side(const TensorFile& file, bool splits) : file(file), is_stacked(splits && file.layout == Layout::stacked) {
    if (file.ids.empty()) fail("{} holds no sample", file.label);
    samples = std::ssize(file.ids);
    if (!is_stacked) return;
    whole = file.record(0);
    for (const StoredTensor& stored : whole) {
      const Dims dims = stored.type.shape.static_dims();
      if (dims.empty() || (&stored != &whole.front() && dims[0] != samples)) {
        fail("the stacked tensors of {} differ in their number of samples", file.label);
      }
      samples = dims[0];
    }
  }

  Record record(int64_t index) const { return is_stacked ? whole : file.record(index); }
  std::string id(int64_t index) const { return is_stacked ? std::to_string(index) : file.ids[index]; }
  Tensor read(const StoredTensor& stored, int64_t index) const {
    return is_stacked ? stored.read_rows(index, index + 1).row(0) : stored.read(stored.type);
  }

  const TensorFile& file;
  bool is_stacked;
  int64_t samples = 0;
  Record whole;
};

void require_distinct_names(const TensorFile& file, const Record& record) {
  std::set<std::pair<Role, std::string_view>> seen;
  for (const StoredTensor& stored : record) {
    if (!seen.emplace(stored.role, stored.name).second)
      fail("{} holds the {} '{}' twice", file.label, stored.role, stored.name);
  }
}

/// For each tensor of `want`, its counterpart in `got`, or null.
std::vector<const StoredTensor*> counterparts(const Record& want, const Record& got, const NameMap& renamed) {
  std::vector<const StoredTensor*> found(want.size());
  for (const Role role : {Role::input, Role::output, Role::intermediate, Role::unstated}) {
    std::vector<Port> theirs, ours;
    std::vector<size_t> their_positions, our_positions;
    for (size_t i = 0; i < want.size(); ++i) {
      if (want[i].role != role) continue;
      theirs.push_back({want[i].name});
      their_positions.push_back(i);
    }
    for (size_t i = 0; i < got.size(); ++i) {
      if (got[i].role != role && got[i].role != Role::unstated && role != Role::unstated) continue;
      ours.push_back({got[i].name});
      our_positions.push_back(i);
    }
    const std::vector<std::optional<int>> pairs = pair_ports(theirs, ours, renamed);
    for (size_t i = 0; i < pairs.size(); ++i) {
      if (pairs[i]) found[their_positions[i]] = &got[our_positions[*pairs[i]]];
    }
  }
  return found;
}

class FileComparison {
 public:
  FileComparison(const TensorFile& want, const TensorFile& got, const Options& options)
      : want_(want, got.layout != Layout::arrays), got_(got, want.layout != Layout::arrays), options_(options) {
    if (want_.samples != got_.samples) {
      fail("{} holds {} samples, but {} holds {}", want.label, want_.samples, got.label, got_.samples);
    }
    samples_ = std::min(want_.samples, options.samples.value_or(want_.samples));
    for (int64_t i = 0; i < (want_.is_stacked && got_.is_stacked ? 1 : samples_); ++i) catalogue(i);
    if (std::all_of(slots_.begin(), slots_.end(), [](auto& slot) { return slot.first.first == Role::input; })) {
      fail("nothing was compared: {} stores no results", want.label);
    }
  }

  void run(ModelResult& result) const {
    std::vector<std::vector<std::string>> names;
    for (const Criterion& criterion : criteria_) names.push_back({criterion.name});
    const std::vector<std::optional<Tolerance>> tolerances = tolerances_for(names, options_);
    std::vector<Criterion> criteria = criteria_;
    for (size_t i = 0; i < criteria.size(); ++i) criteria[i].tolerance = tolerances[i];

    Judge judge(criteria, [&](int64_t index) { return want_.id(index); }, {}, {});
    for (int64_t begin = 0; begin < samples_;) {
      Batch batch = read(begin);
      begin += batch.stacked.value_or(1);
      judge.settle(judge.screen(std::move(batch)));
    }
    judge.conclude(result);
    result.samples = samples_;
    result.not_compared.assign(extra_.begin(), extra_.end());
  }

 private:
  void catalogue(int64_t index) {
    const Record want = want_.record(index), got = got_.record(index);
    require_distinct_names(want_.file, want);
    require_distinct_names(got_.file, got);
    const std::vector<const StoredTensor*> pairs = counterparts(want, got, options_.renamed);
    for (size_t i = 0; i < want.size(); ++i) {
      if (!pairs[i] && want[i].role == Role::input) continue;  // A file of results alone is common.
      if (!pairs[i]) {
        fail("{} has nothing for the {} '{}' of {}; pair names with --map", got_.file.label, want[i].role, want[i].name,
             want_.file.label);
      }
      if (slots_.emplace(std::pair(want[i].role, want[i].name), criteria_.size()).second) {
        criteria_.push_back({want[i].name, want[i].role == Role::intermediate});
      }
    }
    const std::set<const StoredTensor*> paired(pairs.begin(), pairs.end());
    for (const StoredTensor& stored : got) {
      if (!paired.contains(&stored)) extra_.insert(stored.name);
    }
  }

  Batch read(int64_t begin) const {
    const Record want = want_.record(begin), got = got_.record(begin);
    Batch batch{.first = begin, .got = Tensors(criteria_.size()), .want = Tensors(criteria_.size())};
    if (want_.is_stacked && got_.is_stacked) {
      int64_t bytes = 1;
      for (const StoredTensor& stored : want)
        bytes += element_count(stored.type.shape.static_dims()) / want_.samples * 8;
      batch.stacked = std::clamp<int64_t>(kBlockBytes / bytes, 1, samples_ - begin);
    }
    const auto read_from = [&](const Side& side, const StoredTensor& stored) {
      return batch.stacked ? stored.read_rows(begin, begin + *batch.stacked) : side.read(stored, begin);
    };
    const std::vector<const StoredTensor*> pairs = counterparts(want, got, options_.renamed);
    for (size_t i = 0; i < want.size(); ++i) {
      if (!pairs[i]) continue;
      const size_t slot = slots_.at({want[i].role, want[i].name});
      batch.want[slot] = read_from(want_, want[i]);
      batch.got[slot] = read_from(got_, *pairs[i]);
    }
    return batch;
  }

  Side want_, got_;
  const Options& options_;
  int64_t samples_ = 0;
  std::vector<Criterion> criteria_;
  std::map<std::pair<Role, std::string>, size_t> slots_;
  std::set<std::string> extra_;
};

}  // namespace

void compare_tensor_files(const TensorFile& want, const TensorFile& got, const Options& options, ModelResult& result) {
  result.method = options.tolerance ? to_string(*options.tolerance) : "a few ulps";
  FileComparison(want, got, options).run(result);
  if (result.verdict == Verdict::fail && !options.tolerance) {
    result.notes.emplace_back(
        "with no model there is no rounding noise to measure: check each file against the model, or give --rtol and "
        "--atol");
  }
}

}  // namespace assay
