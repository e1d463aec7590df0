use std::io::Write;

use evenkeel_config::{backends_schema, config_schema};

/// Print the JSON Schema of the configuration, for editors and validators
///
/// With it, an editor completes keys, explains them and marks mistakes. It cannot follow names or
/// read certificates, so `evenkeel check` has the last word.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  evenkeel schema > evenkeel.schema.json

Then start the configuration file with this line:
  # yaml-language-server: $schema=evenkeel.schema.json")]
pub struct Schema {
    /// Print the schema of a discovery file instead
    #[arg(long)]
    backends: bool,
}

impl Schema {
    pub fn execute(self) -> anyhow::Result<()> {
        let schema = if self.backends { backends_schema() } else { config_schema() };
        Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(&schema)?)?)
    }
}
