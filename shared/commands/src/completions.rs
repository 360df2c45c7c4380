//! Shell completions.

use clap::CommandFactory;
use clap_complete::Shell;

/// Print a shell's completions for this program
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The shell
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

impl Args {
    /// The script for the program whose command line is `Cli`.
    pub fn script<Cli: CommandFactory>(&self) -> String {
        let (mut command, mut script) = (Cli::command(), Vec::new());
        let name = command.get_name().to_owned();
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        String::from_utf8_lossy(&script).into()
    }
}
