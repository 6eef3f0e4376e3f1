#include "validate/samples/dataset.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/cut.h"
#include "validate/reports/wording.h"
#include "validate/samples/matching.h"
#include "validate/samples/stacking.h"

namespace assay {
namespace {

/// What identifies a tensor from one record to the next.
using Key = std::tuple<Role, std::optional<int>, std::string>;

Key key_of(const StoredTensor& tensor) { return {tensor.role, tensor.position, tensor.position ? "" : tensor.name}; }

/// How many of that many samples are in use.
int64_t limited(int64_t count, const Options& options) {
  if (options.first_sample < 0 || options.first_sample >= count) fail("there is no sample {}", options.first_sample);
  return std::min(count - options.first_sample, options.samples.value_or(count));
}

bool changes_sign(const Tensor& from, const Tensor& to) {
  if (is_unsigned(from.dtype()) == is_unsigned(to.dtype())) return false;
  const std::vector<double> signed_values = (is_unsigned(from.dtype()) ? to : from).to_vector<double>();
  return std::any_of(signed_values.begin(), signed_values.end(), [](double value) { return value < 0; });
}

/// Floats are rounded to other floats. Integers and booleans become any type that holds each of them exactly.
Tensor as_input(const Tensor& tensor, const std::string& name, const Type& type) {
  const bool is_convertible = !tensor.is_list() && (is_float(type.dtype) || !is_float(tensor.dtype()));
  if (tensor.is_list() != type.is_list || (tensor.dtype() != type.dtype && !is_convertible)) {
    fail("the input '{}' takes {}, but the stored tensor is {}", name, type, tensor.type());
  }
  Tensor converted = tensor.cast(type.dtype);
  if (tensor.dtype() == type.dtype || is_float(tensor.dtype())) return converted;
  if (!identical(converted.cast(tensor.dtype()), tensor) || changes_sign(tensor, converted)) {
    fail("the input '{}' takes {}, which cannot hold all of the stored {} values", name, type.dtype, tensor.dtype());
  }
  return converted;
}

Tensor repeated(const Tensor& tensor, int64_t count) { return stack(std::vector<Tensor>(count, tensor)); }

}  // namespace

StoredData::StoredData(TensorFile file, const Options& options) : file_(std::move(file)), options_(options) {
  if (file_.ids.empty()) fail("{} holds no sample", file_.label);
  if (options.samples && *options.samples < 1) fail("the number of samples must be at least 1");
  const bool is_per_sample = file_.layout == Layout::per_sample;
  const int64_t begin = is_per_sample ? options.first_sample : 0;
  const int64_t end = begin + (is_per_sample ? limited(file_.ids.size(), options) : 1);
  // Many files have only one record, which should not be listed twice.
  file_.record = [begin, first = file_.record(begin), list = file_.record](int64_t index) {
    return index == begin ? first : list(index);
  };
  std::map<Key, size_t> known;
  for (int64_t i = begin; i < end; ++i) {
    std::set<Key> in_record;
    for (StoredTensor& tensor : file_.record(i)) {
      const Key key = key_of(tensor);
      if (!in_record.insert(key).second) fail("{} holds the {} '{}' twice", file_.label, tensor.role, tensor.name);
      const auto [entry, is_new] = known.emplace(key, catalog_.size());
      if (is_new) {
        catalog_.push_back(std::move(tensor));
      } else if (Shape& first = catalog_[entry->second].type.shape;
                 first.dims().size() != tensor.type.shape.dims().size()) {
        first = {};  // So that no reader takes the first sample's rank for that of all.
      }
    }
  }
}

ReadOptions StoredData::read_options() const {
  std::vector<StackedArray> arrays;
  for (const StoredTensor& tensor : catalog_) {
    if (tensor.type.is_static()) arrays.push_back({tensor.name, tensor.type.shape.static_dims()});
  }
  const bool is_stacked = has_sample_axis(arrays, file_.layout);

  ReadOptions read = options_.read;
  for (const StoredTensor& tensor : catalog_) {
    const std::string name = mapped_name(tensor.name, options_);
    if (tensor.role != Role::input) read.stored_outputs.push_back(name);
    if ((tensor.role == Role::input || tensor.role == Role::unstated) && tensor.type.is_static()) {
      const Dims dims = tensor.type.shape.static_dims();
      read.stored_input_shapes[name] = Dims(dims.begin() + (is_stacked ? 1 : 0), dims.end());
    }
  }
  return read;
}

struct Dataset::State {
  /// A stored tensor that is in use.
  struct Column {
    StoredTensor stored;
    Matching::Place place;
    Type in_model;
  };

  void add_columns(const std::vector<StoredTensor>& catalog, const Model& model) {
    std::vector<std::string> names;
    for (const Target& target : matching.targets) names.push_back(target.value);
    const Values values = find_values(model, names);
    for (size_t i = 0; i < catalog.size(); ++i) {
      const Matching::Place& place = matching.places[i];
      if (!place.input && !place.target) continue;
      const std::optional<int> output = place.target ? matching.targets[*place.target].output : std::nullopt;
      const Value* value = place.input ? model.graph->inputs()[*place.input]
                           : output    ? model.graph->outputs()[*output]
                                       : values[*place.target];
      column_of[key_of(catalog[i])] = columns.size();
      columns.push_back({catalog[i], place, value->type()});
      if (place.input) note_rounding(columns.back());
    }
  }

  void note_rounding(const Column& column) {
    const Type& type = column.stored.type;
    if (!type.is_static() || !is_float(type.dtype) || type.dtype == column.in_model.dtype) return;
    matching.notes.push_back(fmt::format("the input '{}' is stored as {}, and was converted to {}", column.stored.name,
                                         type.dtype, column.in_model.dtype));
  }

  void find_samples() {
    split.samples = static_cast<int64_t>(file.ids.size());
    if (file.layout == Layout::per_sample) return;
    std::vector<StackedArray> arrays;
    for (const Column& column : columns) {
      arrays.push_back({column.stored.name, column.stored.type.shape.static_dims(), column.in_model.shape,
                        column.place.input.has_value()});
    }
    split = split_into_samples(arrays, file.layout);
  }

  const Column* column_for(const StoredTensor& stored) const {
    const auto found = column_of.find(key_of(stored));
    return found == column_of.end() ? nullptr : &columns[found->second];
  }

  Sample empty_sample() const {
    return {std::vector<Tensor>(ports.size()), std::vector<Tensor>(matching.targets.size())};
  }

  void put(Sample& sample, const Column& column, const Tensor& tensor) const {
    if (column.place.target) sample.expected[*column.place.target] = tensor;
    if (!column.place.input) return;
    const std::string& name = ports[*column.place.input].name;
    Tensor& input = sample.inputs[*column.place.input];
    if (input) fail("two stored tensors match the input '{}'", name);
    input = as_input(tensor, name, column.in_model);
  }

  Sample read_record(int64_t index) const {
    Sample sample = empty_sample();
    for (const StoredTensor& stored : file.record(first + index)) {
      const Column* found = column_for(stored);
      if (found == nullptr) continue;
      const Column& column = *found;
      const Tensor tensor = stored.read(column.in_model);
      if (column.place.input && !tensor.is_list()) {
        require_fit(ports[*column.place.input].name, column.in_model.shape, tensor.dims());
      }
      put(sample, column, tensor);
    }
    return sample;
  }

  Sample read_block(int64_t begin, int64_t end) const {
    Sample sample = empty_sample();
    for (size_t i = 0; i < columns.size(); ++i) {
      const StoredTensor& stored = columns[i].stored;
      const Share& share = split.shares[i];
      Dims dims = share.dims;
      dims.insert(dims.begin(), end - begin);
      put(sample, columns[i],
          share.rows ? stored.read_rows((first + begin) * *share.rows, (first + end) * *share.rows).reshaped(dims)
                     : repeated(stored.read({}), end - begin));
    }
    return sample;
  }

  const Tensor& fallback(size_t input) const {
    if (!ports[input].fallback) fail("no tensor is stored for the input '{}'", ports[input].name);
    return ports[input].fallback;
  }

  TensorFile file;
  std::vector<Port> ports;
  int64_t first = 0;  // In the file, of the sample whose index here is 0.
  Matching matching;
  std::vector<Column> columns;
  std::map<Key, size_t> column_of;
  Split split;
};

Dataset::Dataset(const StoredData& data, const Model& model, Use use) {
  const auto state = std::make_shared<State>(State{data.file_, model.inputs, data.options_.first_sample});
  within([&] { return "in " + data.file_.label; },
         [&] {
           state->matching = match_tensors(data.catalog_, model, data.options_, use);
           state->add_columns(data.catalog_, model);
           state->find_samples();
         });
  if (use == Use::everything && !data.file_.unread.empty()) {
    state->matching.notes.push_back("in the reference, but neither inputs nor results, so not read: " +
                                    quoted_list(data.file_.unread));
  }
  state->split.samples = limited(state->split.samples, data.options_);
  state_ = state;
}

int64_t Dataset::size() const { return state_->split.samples; }
const std::vector<Target>& Dataset::targets() const { return state_->matching.targets; }
const std::vector<std::string>& Dataset::not_compared() const { return state_->matching.not_compared; }
const std::vector<std::string>& Dataset::notes() const { return state_->matching.notes; }
Stacking Dataset::stacking() const { return state_->split.stacking; }

std::string Dataset::id(int64_t index) const {
  return stacking() == Stacking::none ? state_->file.ids[state_->first + index] : std::to_string(state_->first + index);
}

bool Dataset::stores_input(int input) const {
  return std::any_of(state_->columns.begin(), state_->columns.end(),
                     [&](const State::Column& column) { return column.place.input == input; });
}

std::vector<std::optional<StoredTensor>> Dataset::stored_targets(int64_t record) const {
  std::vector<std::optional<StoredTensor>> tensors(targets().size());
  for (const StoredTensor& stored : state_->file.record(record)) {
    const State::Column* column = state_->column_for(stored);
    if (column != nullptr && column->place.target) tensors[*column->place.target] = stored;
  }
  return tensors;
}

Sample Dataset::sample(int64_t index) const {
  return within([&] { return fmt::format("in sample {} of {}", id(index), state_->file.label); },
                [&] {
                  const bool is_stacked = stacking() != Stacking::none;
                  Sample sample = is_stacked ? state_->read_block(index, index + 1) : state_->read_record(index);
                  for (Tensor& expected : sample.expected) {
                    if (is_stacked) expected = expected.row(0);
                  }
                  for (size_t i = 0; i < sample.inputs.size(); ++i) {
                    Tensor& input = sample.inputs[i];
                    input = !input ? state_->fallback(i) : is_stacked ? input.row(0) : input;
                  }
                  return sample;
                });
}

Sample Dataset::block(int64_t begin, int64_t end) const {
  return within([&] { return "in " + state_->file.label; },
                [&] {
                  Sample block = state_->read_block(begin, end);
                  for (size_t i = 0; i < block.inputs.size(); ++i) {
                    if (!block.inputs[i]) block.inputs[i] = repeated(state_->fallback(i), end - begin);
                  }
                  return block;
                });
}

}  // namespace assay
