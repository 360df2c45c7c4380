// oneDNN's layers with packed weights and a fused activation. Only the dispatcher knows them all by name.

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "guarded.h"

namespace {

at::Tensor call(const char* name, torch::jit::Stack arguments) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
  op.schema().checkAndNormalizeInputs(arguments);
  op.callBoxed(arguments);
  return arguments.at(0).toTensor();
}

c10::IValue no_scalars() { return c10::List<std::optional<at::Scalar>>(); }

c10::IValue ones() { return std::vector<int64_t>{1, 1}; }

}  // namespace

extern "C" {

Failure sedcoord_pack_linear(const at::Tensor* weight, int64_t usual_rows, at::Tensor* packed) {
  return guarded([&] { *packed = call("mkldnn::_reorder_linear_weight", {*weight, usual_rows}); });
}

Failure sedcoord_packed_linear(const at::Tensor* input, const at::Tensor* packed, const at::Tensor* bias, bool gelu,
                               at::Tensor* output) {
  return guarded([&] {
    // The last argument names GELU's approximation.
    *output = call("mkldnn::_linear_pointwise", {*input, *packed, *bias, gelu ? "gelu" : "none", no_scalars(), "none"});
  });
}

// Both are for a 3x3 convolution with padding, stride and dilation 1, and one group.
Failure sedcoord_pack_convolution(const at::Tensor* weight, const at::Tensor* usual_input, at::Tensor* packed) {
  return guarded([&] {
    const std::vector<int64_t> size = usual_input->sizes().vec();
    *packed = call("mkldnn::_reorder_convolution_weight", {*weight, ones(), ones(), ones(), 1, size});
  });
}

Failure sedcoord_packed_convolution_relu(const at::Tensor* input, const at::Tensor* packed, const at::Tensor* bias,
                                         at::Tensor* output) {
  return guarded([&] {
    *output = call("mkldnn::_convolution_pointwise",
                   {*input, *packed, *bias, ones(), ones(), ones(), 1, "relu", no_scalars(), ""});
  });
}

}  // extern "C"
