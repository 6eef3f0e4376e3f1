#pragma once

#include <cstddef>
#include <memory>

namespace assay {

/// Allocators give a huge block back to the system at once, and fresh pages cost more than most ops. While any object
/// of this class lives, some such blocks are kept for the next request of their size.
class Recycling {
 public:
  Recycling();
  Recycling(const Recycling&) = delete;
  Recycling& operator=(const Recycling&) = delete;
  ~Recycling();

  /// Throws `std::bad_alloc` as `new` does.
  static std::shared_ptr<std::byte[]> allocate(size_t size);
};

}  // namespace assay
