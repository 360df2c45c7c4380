// libtorch holds Gloo but ships none of its headers, and ProcessGroupGloo.hpp includes five. It uses Gloo's types only
// through pointers, so these declare no more than it needs to compile.
#pragma once

#include <chrono>

namespace gloo {

class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);
};

}  // namespace gloo
