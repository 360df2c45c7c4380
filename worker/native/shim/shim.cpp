// What tch does not reach in libtorch, on any device.

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/convolution_backward.h>

#include "guarded.h"

namespace {

// Drops two warnings that would come at every call and that a user can do nothing about: a GRU's weights are views of our
// flat buffer, and tch always passes a device when it pins memory.
struct FewerWarnings : c10::WarningHandler {
  void process(const c10::Warning& warning) override {
    for (const char* words : {"RNN module weights", "The argument 'device' of Tensor."}) {
      if (warning.msg().find(words) != std::string::npos) return;
    }
    c10::WarningHandler::process(warning);
  }
};

}  // namespace

extern "C" {

Failure sedcoord_configure() {
  return guarded([] {
    static FewerWarnings handler;
    c10::WarningUtils::set_warning_handler(&handler);
    at::globalContext().setAllowTF32CuDNN(false);
    at::globalContext().setAllowTF32CuBLAS(false);
    at::globalContext().setAllowBF16ReductionCuBLAS(false);
  });
}

Failure sedcoord_parallel_for(int64_t count, void (*body)(const void*, int64_t), const void* context) {
  return guarded([&] {
    at::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) body(context, index);
    });
  });
}

// For a 3x3 convolution with stride 1 and padding 1. A null output is not computed.
Failure sedcoord_convolution_backward(const at::Tensor* grad, const at::Tensor* input, const at::Tensor* weight,
                                      at::Tensor* grad_input, at::Tensor* grad_weight) {
  return guarded([&] {
    auto [of_input, of_weight, of_bias] =
        at::convolution_backward(*grad, *input, *weight, std::nullopt, {1, 1}, {1, 1}, {1, 1}, false, {0, 0}, 1,
                                 {grad_input != nullptr, grad_weight != nullptr, false});
    if (grad_input) *grad_input = of_input;
    if (grad_weight) *grad_weight = of_weight;
  });
}

}  // extern "C"
