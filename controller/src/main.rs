use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    idlefirst_controller::Program::parse().run().await
}
