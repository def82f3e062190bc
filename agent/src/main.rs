use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    let config = idlefirst_agent::Config::parse();
    config.logging.start();
    // Returning would wait for the threads that read /proc, and one may be stuck there.
    std::process::exit(match idlefirst_agent::run(config).await {
        Ok(()) => 0,
        Err(error) => {
            tracing::error!(error = format!("{error:#}"), "stopped");
            1
        }
    })
}
