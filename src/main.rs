fn main() -> std::process::ExitCode {
    duplexd::cli::main()
}
