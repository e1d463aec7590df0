//! Arguments, and one module a subcommand.

mod admin_client;
mod agent;
mod authorized;
mod backend;
mod cache;
mod check;
mod completions;
mod config;
mod controller;
mod demo;
mod explain;
mod import_nginx;
mod overview;
mod reload;
mod run;
mod schema;
mod split;
mod status;
mod table;

use clap::{CommandFactory, Parser, Subcommand};

/// An edge proxy for fleets of thousands of backends that change all day.
#[derive(Parser)]
#[command(name = "evenkeel", version)]
#[command(after_help = "\
Examples:
  # Watch it balance, with no file
  evenkeel demo
  # Validate a file, then serve it
  evenkeel check -c evenkeel.yaml && evenkeel run -c evenkeel.yaml
  # See the backends of a running gateway, and take one out
  evenkeel status
  evenkeel backend drain app 127.0.0.1:9001 --wait

`evenkeel help COMMAND` has more. Exit codes: 0, 1 for a failure, 2 for bad usage.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Controller(controller::Controller),
    Check(check::Check),
    Explain(explain::Explain),
    Reload(reload::Reload),
    Config(config::Config),
    Demo(demo::Demo),
    Status(status::Status),
    Backend(backend::Backend),
    Split(split::Split),
    Cache(cache::Cache),
    Agent(agent::Agent),
    ImportNginx(import_nginx::ImportNginx),
    Schema(schema::Schema),
    Completions(completions::Completions),
}

impl Cli {
    pub fn execute(self) -> anyhow::Result<()> {
        // It fails only if a provider is installed already.
        let _ = evenkeel_config::crypto_provider().install_default();
        // Two threads, so that reconciling one large pool does not hold up the others.
        let control = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("control")
            .enable_all()
            .build()?;
        let result = control.block_on(async {
            match self.command {
                Command::Run(command) => command.execute().await,
                Command::Controller(command) => command.execute().await,
                Command::Check(command) => command.execute(),
                Command::Explain(command) => command.execute().await,
                Command::ImportNginx(command) => command.execute(),
                Command::Schema(command) => command.execute(),
                Command::Completions(command) => command.execute(Self::command()),
                Command::Reload(command) => command.execute().await,
                Command::Config(command) => command.execute().await,
                Command::Demo(command) => command.execute().await,
                Command::Status(command) => command.execute().await,
                Command::Agent(command) => command.execute().await,
                Command::Backend(command) => command.execute().await,
                Command::Split(command) => command.execute().await,
                Command::Cache(command) => command.execute().await,
            }
        });
        control.shutdown_background();
        result
    }
}

/// Whether the reader of our output has left, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|e| e.kind() == std::io::ErrorKind::BrokenPipe)
}
