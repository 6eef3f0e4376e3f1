#include "validate/verdict/gain_probe.h"

#include "core/ops/ops.h"
#include "core/parallel.h"
#include "passes/pipeline.h"
#include "validate/verdict/unrounded.h"

namespace assay {
namespace {

constexpr float kStep = 0.05F;
/// In the units of `Measurement::work`: some ten seconds of one core.
constexpr double kMaxWork = 4e10;

}  // namespace

GainProbe::GainProbe(const std::vector<const Measurement*>& samples) : samples_(samples) {
  const MeasuredGraph& measured = samples.front()->measured();
  const std::unique_ptr<Graph> graph = measured.graph->clone();
  places_ = add_gain_inputs(*graph);
  remove_roundings(*graph, Smoothing::identity);
  run_passes(*graph);
  program_.emplace(*graph, ProgramOptions{measured.max_trips});
  double work = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    work += samples[i]->work() * places_.size();
    if (work > 0 && work <= kMaxWork) bases_.push_back(run(i, std::nullopt));
  }
}

void GainProbe::follow(size_t place, FunctionRef<bool(const std::vector<Tensors>&)> look) const {
  std::vector<Tensors> found(samples_.size());
  int64_t done = 0;
  for (const int64_t count : {(std::ssize(bases_) + 3) / 4, std::ssize(bases_)}) {
    if (count == done) return;
    parallel_tasks(count - done, [&](int64_t i) { found[done + i] = directions(done + i, place); });
    done = count;
    if (!look(found)) return;
  }
}

Tensors GainProbe::run(size_t sample, std::optional<size_t> place) const {
  Tensors inputs = samples_[sample]->inputs(), excerpts;
  for (size_t i = 0; i < places_.size(); ++i) inputs.push_back(Tensor::scalar(i == place ? 1 + kStep : 1.0F));
  try {
    for (const Tensor& output : program_->run(inputs)) excerpts.push_back(excerpt_of(output));
  } catch (const Error&) {
    return {};
  }
  return excerpts;
}

Tensors GainProbe::directions(size_t sample, size_t place) const {
  Tensors moved = bases_[sample].empty() ? Tensors() : run(sample, place);
  for (size_t i = 0; i < moved.size(); ++i) {
    const Tensor& base = bases_[sample][i];
    moved[i] = moved[i].dims() == base.dims()
                   ? compute(op::kDiv, {compute(op::kSub, {moved[i], base}), Tensor::scalar(kStep)})
                   : Tensor();
  }
  return moved;
}

}  // namespace assay
