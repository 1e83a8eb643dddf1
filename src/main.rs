fn main() -> std::process::ExitCode {
    tailcast::cli::main()
}
