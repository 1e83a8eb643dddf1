use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;

/// Write the man pages and shell completions
#[derive(clap::Args)]
#[command(after_help = "Example:
  tailcast manual docs-out && man -l docs-out/man1/tailcast-agent.1")]
pub struct Args {
    /// Gets the directories man1 and completions
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn run(Args { directory }: Args) -> Result<()> {
    write(&directory).with_context(|| format!("cannot write to {}", directory.display()))
}

fn write(directory: &Path) -> Result<()> {
    let (pages, completions) = (directory.join("man1"), directory.join("completions"));
    fs::create_dir_all(&pages)?;
    fs::create_dir_all(&completions)?;
    clap_mangen::generate_to(Cli::command(), &pages)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut Cli::command(), "tailcast", &completions)?;
    }
    Ok(())
}
