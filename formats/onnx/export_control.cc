#include "core/builder.h"
#include "core/control_flow.h"
#include "formats/onnx/export_table.h"

namespace assay::onnx {
namespace {

Refs export_check(Exporter& e) {
  e.note(fmt::format("the run-time check '{}' is left out, since ONNX has none", e.node().name()));
  return {};
}

Refs export_if(Exporter& e) {
  const Refs captured = e.inputs(1);
  return e.draft.branch(
      e.input(0), [&] { return e.write_region(0, captured); }, [&] { return e.write_region(1, captured); });
}

Refs export_loop(Exporter& e) {
  const LoopLayout layout(e.node());
  const Refs operands = e.inputs(1);  // In the places of the body's inputs.
  Declarations carried;
  for (int i = 0; i < layout.carried; ++i) carried.push_back({operands[layout.carried_input(i)], e.result(i).type()});
  const bool counted = is_counted(e.node());
  const Ref trips = !counted && e.value(0).fact.element().is(kUnlimitedTrips) ? Ref() : e.input(0);

  return e.draft.loop(trips, counted ? Ref() : operands[0], carried, [&](Ref counter, const Refs& current) {
    Refs arguments = operands;
    arguments[0] = counter;
    for (int i = 0; i < layout.carried; ++i) arguments[layout.carried_input(i)] = current[i];
    for (int i = 0; i < layout.sliced; ++i) {
      arguments[layout.slice_input(i)] = operands[layout.slice_input(i)].apply("Gather", {counter});
    }
    Declarations results = e.write_region(0, arguments);
    if (counted) results[0].ref = {};
    return results;
  });
}

constexpr Export kExports[] = {
    {op::kCheck, export_check},
    {op::kIf, export_if},
    {op::kLoop, export_loop},
};

}  // namespace

constinit const ExportTable kControlExports = kExports;

}  // namespace assay::onnx
