#pragma once

#include <initializer_list>

#include "core/builder.h"
#include "core/ops/ops.h"

namespace assay {

/// A value with the builder that it is used in, so that a lowering reads like its formula:
/// `(x - mean) / (variance + epsilon).apply(op::kSqrt)`. It converts to `Value*`.
class Expr {
 public:
  /// A value, or a number that takes the element type of the expression that it is combined with.
  struct Operand {
    Operand(Value* value) : value(value) {}
    Operand(const Expr& expr) : value(expr.value_) {}
    template <class T>
    requires std::is_arithmetic_v<T> Operand(T number) : number(static_cast<double>(number)) {}

    Value* value = nullptr;
    double number = 0;
  };

  Expr(Builder& builder, Value* value) : builder_(&builder), value_(value) {}

  operator Value*() const { return value_; }
  Value* operator->() const { return value_; }
  Builder& builder() const { return *builder_; }

  /// `op(*this, others...)`.
  Expr apply(const OpDef& op, std::initializer_list<Operand> others = {}, Attributes attrs = {}) const {
    Values inputs{value_};
    for (const Operand& other : others) inputs.push_back(like(other));
    return like(builder_->add(op, std::move(inputs), std::move(attrs)));
  }
  /// An operand as an expression of the same builder.
  Expr like(const Operand& operand) const {
    return {*builder_, operand.value ? operand.value : builder_->scalar(operand.number, value_->dtype())};
  }
  /// This where `condition` holds, else `other`.
  Expr where(Value* condition, const Operand& other) const {
    return like(condition).apply(op::kSelect, {value_, like(other)});
  }

  Expr cast(DType dtype) const { return like(builder_->cast(value_, dtype)); }
  Expr reshape(const Dims& dims) const { return like(builder_->reshape(value_, dims)); }
  Expr reshape_to(Value* shape) const { return apply(op::kReshape, {shape}); }
  Expr transpose(const Dims& permutation) const { return like(builder_->transpose(value_, permutation)); }
  Expr squeeze(const Dims& axes) const { return like(builder_->squeeze(value_, axes)); }
  Expr unsqueeze(const Dims& axes) const { return like(builder_->unsqueeze(value_, axes)); }
  Expr slice(int64_t axis, int64_t begin, int64_t end) const { return like(builder_->slice(value_, axis, begin, end)); }
  Expr reduce(const OpDef& op, const Dims& axes, bool keep_dims) const {
    return apply(op, {builder_->i64s(axes)}, {{"keep_dims", keep_dims}});
  }
  Expr shape() const { return like(builder_->shape_of(value_)); }
  /// One length, as an i64 scalar.
  Expr dim(int64_t axis) const { return like(builder_->as_scalar(builder_->dim_of(value_, axis))); }

  // These take any Operand. They are templates so as to beat the built-in operators on pointers.
  Expr operator-() const { return apply(op::kNeg); }
  Expr operator+(const auto& other) const { return apply(op::kAdd, {other}); }
  Expr operator-(const auto& other) const { return apply(op::kSub, {other}); }
  Expr operator*(const auto& other) const { return apply(op::kMul, {other}); }
  Expr operator/(const auto& other) const { return apply(op::kDiv, {other}); }
  Expr operator<(const auto& other) const { return apply(op::kLess, {other}); }
  Expr operator<=(const auto& other) const { return apply(op::kLessEqual, {other}); }
  Expr operator>(const auto& other) const { return apply(op::kGreater, {other}); }
  Expr operator>=(const auto& other) const { return apply(op::kGreaterEqual, {other}); }
  Expr operator&(const auto& other) const { return apply(op::kAnd, {other}); }
  Expr operator|(const auto& other) const { return apply(op::kOr, {other}); }
  Expr equals(const Operand& other) const { return apply(op::kEqual, {other}); }

 private:
  Builder* builder_;
  Value* value_;
};

}  // namespace assay
