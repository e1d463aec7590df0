use std::io::Write;

use clap_complete::Shell;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # bash: add this line to ~/.bashrc
  source <(evenkeel completions bash)
  # zsh: add this line to ~/.zshrc, after compinit
  source <(evenkeel completions zsh)
  # fish: run this once
  evenkeel completions fish > ~/.config/fish/completions/evenkeel.fish")]
pub struct Completions {
    /// The shell that will read the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn execute(self, mut command: clap::Command) -> anyhow::Result<()> {
        // The generator panics if a write fails, as one to a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "evenkeel", &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }
}
