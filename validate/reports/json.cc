#include "validate/reports/json.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "formats/files.h"
#include "formats/producer.h"
#include "validate/reports/json_fields.h"

namespace assay {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;
constexpr double kNotFinite = std::numeric_limits<double>::max();

template <class T>
concept Plain = std::is_integral_v<T> || std::is_same_v<T, std::string>;

class Writer {
 public:
  template <class T>
  Writer& operator()(const char* key, const T& member) {
    object_[key] = write(member);
    return *this;
  }

  static Json write(const Plain auto& value) { return value; }
  static Json write(double number) { return std::isfinite(number) ? number : kNotFinite; }
  static Json write(Verdict verdict) { return to_string(verdict); }
  static Json write(DType dtype) { return to_string(dtype); }
  static Json write(const std::filesystem::path& path) { return path.string(); }
  static Json write(const NullIfEmpty& value) { return value.text.empty() ? Json() : Json(value.text); }
  template <class T>
  static Json write(const std::optional<T>& value) {
    return value ? write(*value) : Json();
  }
  template <class T>
  static Json write(const std::vector<T>& values) {
    Json array = Json::array();
    for (const T& value : values) array.push_back(write(value));
    return array;
  }
  template <class T>
  static Json write(const std::map<std::string, T>& values) {
    Json object = Json::object();
    for (const auto& [key, value] : values) object[key] = write(value);
    return object;
  }
  /// `fields` serves both directions, so it takes what may be changed; a `Writer` changes nothing.
  template <class T>
  static Json write(const T& structure) {
    constexpr size_t kMostKeys = 20;
    Writer writer;
    writer.object_.get_ref<Json::object_t&>().reserve(kMostKeys);  // Growing would copy every member in depth.
    fields(const_cast<T&>(structure), writer);
    return std::move(writer.object_);
  }

 private:
  Json object_ = Json::object();
};

/// A member whose key is absent or null keeps its default.
class Reader {
 public:
  template <class T>
  Reader& operator()(const char* key, T&& member) {
    if (const auto found = object_.find(key); found != object_.end() && !found->is_null()) read(*found, member);
    return *this;
  }

  static void read(const Json& json, Plain auto& value) { json.get_to(value); }
  static void read(const Json& json, double& number) {
    if (json.get_to(number) == kNotFinite) number = std::numeric_limits<double>::infinity();
  }
  static void read(const Json& json, Verdict& verdict) {
    verdict = json == "pass" ? Verdict::pass : json == "fail" ? Verdict::fail : Verdict::error;
  }
  static void read(const Json& json, DType& dtype) { dtype = parse_dtype(json.get<std::string>()).value_or(dtype); }
  static void read(const Json& json, std::filesystem::path& path) { path = json.get<std::string>(); }
  static void read(const Json& json, NullIfEmpty& value) { json.get_to(value.text); }
  template <class T>
  static void read(const Json& json, std::optional<T>& value) {
    read(json, value.emplace());
  }
  template <class T>
  static void read(const Json& json, std::vector<T>& values) {
    for (const Json& element : json.get_ref<const Json::array_t&>()) read(element, values.emplace_back());
  }
  template <class T>
  static void read(const Json& json, std::map<std::string, T>& values) {
    for (const auto& [key, element] : json.get_ref<const Json::object_t&>()) read(element, values[key]);
  }
  template <class T>
  static void read(const Json& json, T& structure) {
    Reader reader(json);
    fields(structure, reader);
  }

 private:
  explicit Reader(const Json& object) : object_(object) {}

  const Json& object_;
};

/// Pure ASCII, so that no name can steer the terminal that shows it.
std::string document(Json body) {
  Json whole = {{"version", kVersion}, {"producer", producer_name()}};
  for (auto& [key, value] : body.get_ref<Json::object_t&>()) whole[key] = std::move(value);
  return whole.dump(1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace

std::string to_json(const Report& report) { return document(Writer::write(report)); }
std::string to_json(const RunSummary& summary) { return document(Writer::write(summary)); }
std::string to_json(const Inspection& inspection) { return document(Writer::write(inspection)); }

std::string to_json(const std::map<std::string, std::vector<std::string>>& ops_by_format) {
  return document({{"ops", Writer::write(ops_by_format)}});
}

std::string to_json(const Conversion& conversion) {
  Json json = Writer::write(conversion.check ? report_of(*conversion.check) : Report());
  if (!conversion.check) json["verdict"] = nullptr;
  json["written"] = conversion.is_written;
  json["nodes_before"] = conversion.passes.nodes_before;
  json["nodes_after"] = conversion.passes.nodes_after;
  json["notes"] = Writer::write(conversion.notes);
  return document(std::move(json));
}

std::string to_json(const ReducedCase& reduction) {
  Json json = Writer::write(report_of(reduction.original));
  json["reduced"] = reduction.reduced ? Writer::write(CaseResult{*reduction.reduced}) : Json();
  json["nodes_before"] = reduction.nodes_before;
  json["nodes_after"] = reduction.nodes_after;
  return document(std::move(json));
}

Report parse_report(std::string_view text, const std::string& label) {
  try {
    const Json json = Json::parse(text);
    if (!json.contains("version") || !json.contains("models")) fail("{} is not a report of assay's", label);
    if (const auto version = json["version"].get<int64_t>(); version > kVersion) {
      fail("{} is a report of version {} (from '{}'), but this assay reads up to {}: upgrade assay", label, version,
           json.value("producer", ""), kVersion);
    }
    Report report;
    Reader::read(json, report);
    return report;
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    fail("{} is not a valid report: {}", label, cause.substr(cause.find(']') + 2));
  }
}

Report read_report(const std::filesystem::path& path) {
  return parse_report(MappedFile::open(path)->contents(), path.string());
}

template <class T>
std::string encode(const T& value) {
  std::string bytes;
  Json::to_cbor(Writer::write(value), bytes);
  return bytes;
}

template <class T>
T decode(std::string_view bytes) {
  T value;
  Reader::read(Json::from_cbor(bytes), value);
  return value;
}

template std::string encode(const CaseJob&);
template std::string encode(const CaseResult&);
template std::string encode(const CacheEntry&);
template CaseJob decode(std::string_view);
template CaseResult decode(std::string_view);
template CacheEntry decode(std::string_view);

}  // namespace assay
