//! The `coord` binary.

fn main() -> std::process::ExitCode {
    sedcoord::cli::main()
}
