#include <algorithm>
#include <charconv>
#include <fstream>
#include <mutex>

#include "core/limits.h"
#include "core/parallel.h"
#include "formats/tensors/libzip.h"
#include "formats/tensors/readers.h"

namespace assay {
namespace fs = std::filesystem;
namespace {

/// The bytes of one .npy file, wherever they lie. Calls of `read` never overlap.
struct Bytes {
  uint64_t size = 0;
  std::function<void(uint64_t offset, void* to, uint64_t count)> read;
};

struct Header {
  DType dtype = DType::f32;
  Dims dims;
  bool is_big_endian = false, is_fortran = false;
  uint64_t data_offset = 0;
};

/// What follows a key of the header, which is a Python dictionary.
std::string_view field(std::string_view dictionary, std::string_view key) {
  const size_t found = dictionary.find(key);
  const size_t start =
      dictionary.find_first_not_of(": '\"", found == std::string_view::npos ? found : found + key.size());
  if (start == std::string_view::npos) fail("the array's header has no '{}'", key);
  return dictionary.substr(start);
}

/// From a description such as "<f4".
DType parse_description(std::string_view description) {
  if (description.starts_with("|O")) fail("the array holds pickled Python objects, which are never loaded");
  const std::string_view code = description.substr(std::min<size_t>(1, description.size()));
  if (code == "b1") return DType::boolean;
  const std::optional<DType> dtype =
      code.size() == 2 ? parse_dtype(fmt::format("{}{}", code[0], (code[1] - '0') * 8)) : std::nullopt;
  if (!dtype) fail("NumPy's type '{}' is not supported: only booleans, integers and floats are", description);
  return *dtype;
}

Dims parse_dims(std::string_view tuple) {
  if (!tuple.starts_with('(') || tuple.find(')') == std::string_view::npos) fail("the array's shape is not a tuple");
  Dims dims;
  for (size_t at = 1; tuple[at = tuple.find_first_not_of(", L", at)] != ')';) {
    const auto [end, error] = std::from_chars(&tuple[at], tuple.data() + tuple.size(), dims.emplace_back());
    if (error != std::errc() || dims.size() > limits::kRank) fail("the array's shape is not valid");
    at = end - tuple.data();
  }
  return dims;
}

Header read_header(const Bytes& bytes) {
  constexpr std::string_view kMagic = "\x93NUMPY";
  constexpr uint32_t kMaxHeaderBytes = 1 << 20;
  char lead[12] = {};
  if (bytes.size >= sizeof lead) bytes.read(0, lead, sizeof lead);
  if (std::string_view(lead, kMagic.size()) != kMagic) fail("it is not a NumPy array");
  if (lead[6] < 1 || lead[6] > 3) fail("version {} of the .npy format is not supported", static_cast<int>(lead[6]));

  const size_t length_bytes = lead[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, lead + 8, length_bytes);
  Header header{.data_offset = 8 + length_bytes + length};
  if (length > kMaxHeaderBytes || header.data_offset > bytes.size) fail("the array's header is truncated");
  std::string dictionary(length, '\0');
  bytes.read(8 + length_bytes, dictionary.data(), length);

  const std::string_view description = field(dictionary, "descr");
  header.dtype = parse_description(description.substr(0, description.find_first_of("'\"")));
  header.is_big_endian = description.starts_with('>');
  header.dims = parse_dims(field(dictionary, "shape"));
  header.is_fortran = field(dictionary, "fortran_order").starts_with("True") && header.dims.size() > 1;
  const uint64_t available = bytes.size - header.data_offset;
  if (element_count(header.dims) > available / size_of(header.dtype)) {
    fail("the array is {}, but only {} bytes follow: is it truncated?", Type{header.dtype, header.dims}, available);
  }
  return header;
}

/// `source` has the right shape, but its first axis varies fastest.
Tensor from_fortran_order(const Tensor& source) {
  Tensor result(source.dtype(), source.dims());
  if (result.size() == 0) return result;
  const size_t width = size_of(source.dtype());
  const Dims strides = strides_of(source.dims());
  Dims index(source.rank());
  int64_t offset = 0;
  for (int64_t i = 0; i < source.size(); ++i) {
    std::memcpy(result.mutable_bytes() + offset * width, source.bytes() + i * width, width);
    for (int axis = 0; axis < source.rank(); ++axis) {
      offset += strides[axis];
      if (++index[axis] < source.dim(axis)) break;
      offset -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return result;
}

class Array {
 public:
  Array(Bytes bytes, std::string place)
      : bytes_(std::move(bytes)), header_(read_header(bytes_)), place_(std::move(place)) {}

  Type type() const { return {header_.dtype, header_.dims}; }

  Tensor whole() {
    const Tensor tensor = read(0, header_.dims);
    return header_.is_fortran ? from_fortran_order(tensor) : tensor;
  }

  Tensor rows(int64_t begin, int64_t end) {
    if (header_.is_fortran) {  // A row is spread over the whole file.
      std::call_once(reordered_once_, [&] { reordered_ = whole(); });
      return reordered_.rows(begin, end);
    }
    Dims block = header_.dims;
    block.at(0) = end - begin;
    return read(begin * element_count(std::span(block).subspan(1)), block);
  }

 private:
  Tensor read(int64_t first_element, const Dims& dims) {
    static std::mutex mutex;  // The arrays of one archive share its file.
    return within([&] { return place_; },
                  [&] {
                    const size_t width = size_of(header_.dtype);
                    Tensor tensor(header_.dtype, dims);
                    std::byte* data = tensor.mutable_bytes();
                    if (const std::lock_guard held(mutex); tensor.size() > 0) {
                      bytes_.read(header_.data_offset + first_element * width, data, tensor.byte_size());
                    }
                    for (size_t at = 0; header_.is_big_endian && at < tensor.byte_size(); at += width) {
                      std::reverse(data + at, data + at + width);
                    }
                    normalize_booleans(tensor);
                    return tensor;
                  });
  }

  Bytes bytes_;
  Header header_;
  std::string place_;
  std::once_flag reordered_once_;
  Tensor reordered_;
};

/// A key such as "inputs/x" states a role.
StoredTensor describe(const std::string& key, Bytes bytes, const Location& location) {
  const auto array = within([&] { return fmt::format("at '{}'", key); },
                            [&] {
                              return std::make_shared<Array>(std::move(bytes),
                                                             fmt::format("at '{}' in {}", key, location.file.string()));
                            });
  StoredTensor stored{.name = key, .type = array->type(), .location = location};
  for (const Role role : {Role::input, Role::output, Role::intermediate}) {
    const std::string prefix = fmt::format("{}/", kRoleGroups[static_cast<int>(role)]);
    if (!key.starts_with(prefix)) continue;
    stored.role = role;
    stored.name = key.substr(prefix.size());
  }
  stored.read = [array](const Type&) { return array->whole(); };
  stored.read_rows = [array](int64_t begin, int64_t end) { return array->rows(begin, end); };
  return stored;
}

Bytes file_bytes(const fs::path& path) {
  // Opened for each read, since a folder may hold more arrays than a process may keep open.
  return {fs::file_size(path), [path](uint64_t offset, void* to, uint64_t count) {
            if (!std::ifstream(path, std::ios::binary).seekg(offset).read(static_cast<char*>(to), count))
              fail("the file cannot be read");
          }};
}

/// A member of a zip archive. It is read forwards, since it may be compressed, and so that its checksum is compared.
/// Threads take their samples a little out of order, so the latest bytes are kept; going further back starts again.
class ZipMember {
 public:
  ZipMember(std::shared_ptr<zip_t> archive, const zip_stat_t& status) : archive_(std::move(archive)), status_(status) {}

  void read(uint64_t offset, void* to, uint64_t count) {
    // Each thread may be a block ahead of the others, and starting again for each block would take quadratic time.
    if (count < status_.size / 2) kept_bytes_ = std::max<uint64_t>(kept_bytes_, 2 * count * thread_count());
    if (!file_ || offset < end_ - recent_.size()) restart();
    for (uint64_t done = 0; done < count;) {
      while (offset + done >= end_) advance();
      done += recent_.copy(static_cast<char*>(to) + done, count - done, recent_.size() - (end_ - offset - done));
    }
  }

 private:
  static constexpr size_t kStepBytes = 1 << 16;

  void restart() {
    file_.reset(ASSAY_ZIP(zip_fopen_index)(archive_.get(), status_.index, 0));
    if (!file_) fail("the archive cannot be read: {}", ASSAY_ZIP(zip_strerror)(archive_.get()));
    recent_.clear();
    end_ = 0;
  }

  void advance() {
    if (recent_.size() >= 2 * kept_bytes_) recent_.erase(0, kept_bytes_);
    char step[kStepBytes];
    const int64_t count = ASSAY_ZIP(zip_fread)(file_.get(), step, kStepBytes);
    // Only a read past the end compares the checksum.
    if (char none = 0;
        count <= 0 || (end_ + count >= status_.size && ASSAY_ZIP(zip_fread)(file_.get(), &none, 1) != 0)) {
      fail("the archive is damaged: {}", ASSAY_ZIP(zip_file_strerror)(file_.get()));
    }
    recent_.append(step, count);
    end_ += count;
  }

  std::shared_ptr<zip_t> archive_;
  zip_stat_t status_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_{nullptr, ASSAY_ZIP(zip_fclose)};
  std::string recent_;  // The bytes before `end_`.
  uint64_t end_ = 0, kept_bytes_ = 1 << 23;
};

}  // namespace

Tensor parse_npy(std::string_view bytes) {
  const auto copy = [bytes](uint64_t offset, void* to, uint64_t count) {
    bytes.copy(static_cast<char*>(to), count, offset);
  };
  return Array({bytes.size(), copy}, "in a NumPy array").whole();
}

TensorFile open_npy_files(const std::vector<fs::path>& paths) {
  std::vector<StoredTensor> tensors;
  for (const fs::path& path : paths) {
    tensors.push_back(describe(path.stem().string(), file_bytes(path), {Location::Container::npy, path}));
  }
  TensorFile file = single_record(std::move(tensors), Layout::arrays, "NumPy");
  file.files = paths;
  return file;
}

TensorFile open_npz(const fs::path& path) {
  zip_t* opened = ASSAY_ZIP(zip_open)(path.c_str(), ZIP_RDONLY, nullptr);
  if (opened == nullptr) fail("it is not a whole zip archive: is it truncated?");
  const std::shared_ptr<zip_t> archive(opened, ASSAY_ZIP(zip_discard));

  std::vector<StoredTensor> tensors;
  for (int64_t i = 0; i < ASSAY_ZIP(zip_get_num_entries)(opened, 0); ++i) {
    zip_stat_t status;
    if (ASSAY_ZIP(zip_stat_index)(opened, i, 0, &status) != 0)
      fail("the archive is damaged: {}", ASSAY_ZIP(zip_strerror)(opened));
    const std::string_view name = status.name;
    if (name.ends_with('/')) continue;
    if (!name.ends_with(".npy")) fail("it is not a NumPy archive: it holds '{}'", name);
    const auto member = std::make_shared<ZipMember>(archive, status);
    Bytes bytes{status.size, [member](uint64_t offset, void* to, uint64_t count) { member->read(offset, to, count); }};
    tensors.push_back(describe(std::string(name.substr(0, name.rfind('.'))), std::move(bytes),
                               {Location::Container::npz, path, status.name}));
  }
  TensorFile file = single_record(std::move(tensors), Layout::arrays, "NumPy archive");
  file.files = {path};
  return file;
}

}  // namespace assay
