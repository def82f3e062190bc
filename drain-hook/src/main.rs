fn main() -> std::process::ExitCode {
    idlefirst_drain_hook::main(std::env::args_os().skip(1).collect())
}
