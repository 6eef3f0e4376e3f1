#pragma once

#include <type_traits>
#include <utility>

namespace assay {

template <class Signature>
class FunctionRef;

/// A callable that is borrowed for the length of a call: no allocation, and no template in the callee.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class F>
  requires std::is_invocable_r_v<Result, const F&, Args...> FunctionRef(const F& callable)
      : object_(&callable), call_([](const void* object, Args... args) -> Result {
          return (*static_cast<const F*>(object))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(object_, std::forward<Args>(args)...); }

 private:
  const void* object_;
  Result (*call_)(const void*, Args...);
};

}  // namespace assay
