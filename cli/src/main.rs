fn main() -> std::process::ExitCode {
    idlefirst_cli::run()
}
