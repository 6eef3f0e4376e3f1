#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/model.h"
#include "formats/tensors/tensor_file.h"
#include "validate/options.h"

namespace assay {

/// A tensor file with a list of what its samples hold. The order of use is:
///
///   const StoredData data(open_tensor_file(path), options);
///   Model model = read_model(model_path, data.read_options());
///   const Dataset dataset(data, model);
class StoredData {
 public:
  /// Uses `options.read`, `options.renamed`, `options.first_sample` and `options.samples`. Fails if there is no sample.
  StoredData(TensorFile file, const Options& options);

  const TensorFile& file() const { return file_; }
  /// `options.read`, with what a GraphDef's reader needs to know of the data.
  ReadOptions read_options() const;

 private:
  friend class Dataset;
  TensorFile file_;
  Options options_;
  std::vector<StoredTensor> catalog_;  // The first tensor of each role and name, over all records in use.
};

/// A stored result, and the value of the model that it is to be compared with.
struct Target {
  std::string name;              ///< For reports: as stored, or the output's where the file goes by position.
  std::string value;             ///< A name in the model, for `find_values` and `expose_values`.
  std::optional<int> output;     ///< Its position among the model's outputs, if it is one.
  bool is_intermediate = false;  ///< Stored as an intermediate, not as an output.
};

struct Sample {
  /// One per input of the model, in its element type, with defaults filled in. Each fits the model's shape.
  std::vector<Tensor> inputs;
  /// One per target, exactly as stored. A tensor that this sample does not store converts to false.
  std::vector<Tensor> expected;
};

/// How stored arrays became samples.
enum class Stacking : uint8_t {
  none,        ///< Each record is one sample.
  extra_axis,  ///< The first axis counts the samples.
  batches,     ///< The first axis is cut to the model's fixed batch size.
};

/// Stored tensors, matched to a model and split into samples. It keeps no reference to the model. All methods may be
/// called from several threads at once, for samples in any order.
class Dataset {
 public:
  enum class Use : uint8_t {
    everything,
    inputs_only,  ///< Stored results are passed over, so there are no targets.
  };

  /// Fails, listing both sides, if a stored tensor matches nothing or an input has no tensor. Having no targets is
  /// not an error here.
  Dataset(const StoredData& data, const Model& model, Use use = Use::everything);

  /// At least one, and at most `options.samples`.
  int64_t size() const;
  std::string id(int64_t index) const;
  const std::vector<Target>& targets() const;
  /// The model's outputs for which nothing is stored.
  const std::vector<std::string>& not_compared() const;
  /// For the report: inputs that were rounded, tensors that were paired despite their names or passed over.
  const std::vector<std::string>& notes() const;

  Sample sample(int64_t index) const;

  /// Whether any sample stores that input of the model, rather than leaving it to its default.
  bool stores_input(int input) const;
  /// The targets' tensors as a record of the file holds them; nothing for those that it lacks.
  std::vector<std::optional<StoredTensor>> stored_targets(int64_t record) const;

  Stacking stacking() const;
  /// Samples [begin, end) with one read per tensor: each tensor, defaults too, has one more, leading axis, as
  /// `Program::run_stacked` takes them. Requires a stacking other than `none`.
  Sample block(int64_t begin, int64_t end) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace assay
