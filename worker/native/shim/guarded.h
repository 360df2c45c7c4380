#pragma once

#include <c10/util/Exception.h>

#include <string>

// Null on success, else a message that lasts until this thread's next failure.
using Failure = const char*;

// Runs `body`, so that no exception unwinds into Rust.
template <typename Body>
Failure guarded(Body&& body) {
  thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}
