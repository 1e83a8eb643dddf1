//! A private network and file system, which end with the test and leave the machine's own alone.

use std::path::Path;
use std::process::Command;

use crate::support::{Process, stdout};

pub struct Namespace(Process);

impl Namespace {
    pub fn new() -> Self {
        Self::held_by(Command::new("unshare").arg("--map-root-user"))
    }

    /// Another, joined to this one by a link named `wire`, with these addresses at its two ends.
    pub fn neighbour(&self, ours: &str, theirs: &str) -> Self {
        let other = Self::held_by(&mut self.enter(&Command::new("unshare")));
        self.run(&format!(
            "ip link add name wire type veth peer name wire netns {}",
            other.0.id()
        ));
        for (end, address) in [(self, ours), (&other, theirs)] {
            end.run(&format!(
                "ip address add {address}/24 dev wire && ip link set wire up"
            ));
        }
        other
    }

    fn held_by(unshare: &mut Command) -> Self {
        let script = "ip link set lo up && echo ready && exec sleep 7200";
        let holder = Process::start(unshare.args(["--net", "--mount", "sh", "-c", script]));
        holder.wait_for_output("ready", 10);
        Self(holder)
    }

    /// The same command, run inside.
    pub fn enter(&self, command: &Command) -> Command {
        let mut entered = Command::new("nsenter");
        entered.args(["--user", "--preserve-credentials", "--net", "--mount"]);
        entered.arg(format!("--target={}", self.0.id()));
        let directory = command.get_current_dir().unwrap_or(Path::new("/"));
        entered.args(["env", "--chdir"]).arg(directory);
        entered.arg(command.get_program()).args(command.get_args());
        entered
    }

    #[track_caller]
    pub fn run(&self, script: &str) {
        stdout(&mut self.enter(Command::new("sh").args(["-c", script])));
    }
}
