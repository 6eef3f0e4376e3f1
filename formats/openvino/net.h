#pragma once

#include <pugixml.hpp>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/shape.h"

/// The structure of an IR file: layers and edges, with no meaning given to them yet.
namespace assay::openvino {

/// The entry of a Parameter's <rt_info> in which assay keeps the input's default, as the <data> of a constant.
inline constexpr const char* kDefaultMark = "assay_default";

/// Output `output` of the layer at position `layer`.
struct Endpoint {
  int layer = -1;
  int output = 0;
};

struct OutputPort {
  pugi::xml_node xml;
  bool is_used = false;
};

struct Layer {
  /// "at Convolution 'stem'"
  std::string place() const;

  /// The entry of its <rt_info> with this name; null if there is none.
  pugi::xml_node mark(const char* name) const {
    return xml.child("rt_info").find_child_by_attribute("attribute", "name", name);
  }

  pugi::xml_node xml;
  std::string_view name, type;
  std::string kind;  ///< The type in lower case, since case does not matter.
  int opset = 0;     ///< 0 if the layer belongs to no standard set.
  std::vector<Endpoint> inputs;
  std::vector<OutputPort> outputs;
};

/// The main graph or a body. Layers are known by their position in the file.
class Net {
 public:
  /// `xml` holds <layers> and <edges>. Fails on a repeated id and on a loose or doubled edge.
  explicit Net(pugi::xml_node xml);

  /// The layer with this id, which must be of this kind.
  int find(int64_t id, std::string_view kind) const;
  /// The roots and all that they need, each after its inputs. Fails on a cycle or an open input.
  std::vector<int> needed_for(std::span<const int> roots) const;

  std::vector<Layer> layers;
  std::vector<int> parameters, results;

 private:
  int position_of(int64_t id) const;

  std::unordered_map<int64_t, int> positions_;
};

std::string lower_case(std::string_view text);
/// The trimmed entries of a list with commas; none for a blank one.
std::vector<std::string_view> split_list(std::string_view text);
/// The same for tensor names, in which "\," is a comma.
std::vector<std::string> split_names(std::string_view text);
/// These fail unless the whole text is one number.
int64_t parse_integer(std::string_view text);
double parse_real(std::string_view text);
/// Fails if the attribute is missing and there is no fallback.
int64_t integer_attribute(pugi::xml_node xml, const char* name, std::optional<int64_t> fallback = std::nullopt);

}  // namespace assay::openvino
