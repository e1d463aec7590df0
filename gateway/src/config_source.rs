use std::path::PathBuf;

use evenkeel_config::{Config, ConfigError, Environment};

/// Where the configuration comes from, at the start and in each reload.
#[derive(Clone, clap::Args)]
pub struct ConfigSource {
    /// The configuration file
    #[arg(short = 'c', long = "config", value_name = "FILE")]
    pub path: PathBuf,
    /// Expand ${NAME} and ${NAME:-default} in the file's values
    #[arg(long)]
    pub expand_env: bool,
}

impl ConfigSource {
    /// A long list of backends takes far more memory to parse than to hold, and the allocator would keep
    /// that for as long as the thread stays quiet.
    pub fn load(&self) -> Result<Config, ConfigError> {
        let environment: Environment = |name| std::env::var(name);
        let config = Config::load(&self.path, self.expand_env.then_some(environment));
        mimalloc::collect(true);
        config
    }
}
