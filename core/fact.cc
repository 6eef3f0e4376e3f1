#include "core/fact.h"

namespace assay {

std::optional<Dims> Fact::ints() const {
  if (!known || known.is_list()) return std::nullopt;
  return known.to_vector<int64_t>();
}

std::optional<std::vector<Dim>> Fact::elements() const {
  if (is_float(dtype()) || !type.is_static()) return std::nullopt;
  const Dim count = shape().element_count();
  if (!count.is_known() || count.value() > kMaxTrackedElements) return std::nullopt;
  if (!partial.empty()) return partial;
  std::vector<Dim> result(count.value());
  for (int64_t i = 0; i < known.size(); ++i) {
    const auto value = known.at<int64_t>(i);
    if (value >= 0 || dtype() != DType::u64) result[i] = value;
  }
  return result;
}

Dim Fact::element() const {
  const std::optional<std::vector<Dim>> all = elements();
  return all && all->size() == 1 ? all->front() : Dim::unknown();
}

bool Fact::operator==(const Fact& other) const {
  return type == other.type && partial == other.partial && identical(known, other.known);
}

}  // namespace assay
