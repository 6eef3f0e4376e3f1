#include "validate/sources.h"

#include "core/cut.h"

namespace assay {

Model ModelSource::read(const ReadOptions& options) const {
  if (!model_) return read_model(path_, options);
  Model model = model_->clone();
  cut_model(model, {options.inputs, options.outputs, options.shapes, options.frozen});
  return model;
}

}  // namespace assay
