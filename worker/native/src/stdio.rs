//! The C library's standard output, on which oneDNN, NCCL and others log.

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Has each line written as it ends. On a pipe it would wait in a buffer, and be lost when the process is killed.
/// Call this before starting any thread.
pub fn flush_each_line() {
    // SAFETY: `stdout` is a valid stream for the whole process, and with no buffer given the C library keeps its own.
    unsafe {
        libc::fflush(stdout);
        libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0);
    }
}
