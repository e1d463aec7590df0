//! The tutorial, typed into one shell as it stands on its page.
//!
//! An `sh` block is run. A `yaml` block is saved under the name in its first line. A `text` block
//! is what the commands before it must print, and they are repeated until they do.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::net::TcpSocket;

use crate::cli::commands::repository;
use crate::harness::*;

/// The commands that would build the program, each with what runs in its place.
const BUILDS: [(&str, &str); 2] = [
    (
        r#"make demo ARGS="--algorithm round_robin""#,
        "evenkeel demo --algorithm round_robin --duration 3s",
    ),
    ("cargo install --locked --path gateway", "evenkeel --version"),
];

/// A free port for each port of the page. Each is held by a socket that does not listen, so a
/// server can bind it but the kernel gives it to no other test.
struct Ports([(&'static str, TcpSocket); 5]);

impl Ports {
    fn reserve() -> Self {
        Self(["8080", "9001", "9002", "9900", "9901"].map(|port| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).unwrap();
            socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
            (port, socket)
        }))
    }

    /// Replaces whole numbers only, since a free port such as 39001 contains one of the page's.
    fn replace_in(&self, text: &str) -> String {
        let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(|run| match self.0.iter().find(|(port, _)| port.as_bytes() == run) {
            Some((_, socket)) => socket.local_addr().unwrap().port().to_string(),
            None => String::from_utf8(run.to_vec()).unwrap(),
        })
        .collect()
    }
}

/// The reader's shell. It leads a process group, so its background jobs end with it.
struct Shell {
    bash: Child,
    site: Site,
    steps: usize,
}

impl Shell {
    fn open(site: Site, admin: &str) -> Self {
        std::fs::create_dir(site.path("bin")).unwrap();
        std::os::unix::fs::symlink(evenkeel().get_program(), site.path("bin/evenkeel")).unwrap();
        let path = format!("{}:{}", site.path("bin").display(), std::env::var("PATH").unwrap());
        let bash = Command::new("bash")
            .env_clear()
            .env("PATH", path)
            .env("EVENKEEL_ADMIN", admin)
            .current_dir(site.path(""))
            .process_group(0)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let mut shell = Self { bash, site, steps: 0 };
        // If the test is killed, the shell's input ends, and the first trap stops the jobs.
        shell.enter("trap 'kill -KILL 0' EXIT; trap 'failed=1' ERR");
        shell
    }

    fn enter(&mut self, line: &str) {
        writeln!(self.bash.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// What the commands printed, as an error if any of them failed.
    async fn run(&mut self, commands: &str) -> Result<String, String> {
        self.steps += 1;
        let output = self.site.path(&format!("{}.output", self.steps));
        let verdict = self.site.path(&format!("{}.verdict", self.steps));
        self.enter(&format!(
            "failed=0; {{\n{commands}}} < /dev/null > '{}' 2>&1; echo $failed > '{}'",
            output.display(),
            verdict.display()
        ));
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        eventually(&format!("this ends:\n{commands}"), async || read(&verdict).ends_with('\n'))
            .await;
        if read(&verdict) == "0\n" { Ok(read(&output)) } else { Err(read(&output)) }
    }

    async fn run_until_it_prints(&mut self, commands: &str, expected: &str) {
        let mut last = None;
        eventually(&format!("this:\n{commands}prints:\n{expected}"), async || {
            let result = self.run(commands).await;
            if last.as_ref() != Some(&result) {
                eprintln!("{result:?}");
            }
            last.insert(result).as_ref().is_ok_and(|output| shows(output, expected))
        })
        .await;
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.bash.id() as i32), Signal::SIGKILL);
        let _ = self.bash.wait();
    }
}

/// Whether each expected line is a line of `output`, spacing aside, with `...` for any text.
fn shows(output: &str, expected: &str) -> bool {
    let squeezed = |line: &str| line.split_whitespace().collect::<String>();
    let pattern_is_shown =
        |pattern: &str| output.lines().any(|line| fits(&squeezed(line), &squeezed(pattern)));
    expected.lines().all(pattern_is_shown)
}

fn fits(line: &str, pattern: &str) -> bool {
    let Some((start, rest)) = pattern.split_once("...") else { return line == pattern };
    let Some(line) = line.strip_prefix(start) else { return false };
    (0..=line.len()).filter_map(|skipped| line.get(skipped..)).any(|end| fits(end, rest))
}

/// As much of a clone as the tutorial uses, with a Prometheus that works every second.
fn clone_with(ports: &Ports) -> Site {
    let site = Site::new();
    std::fs::create_dir_all(site.path("conf/prometheus")).unwrap();
    for name in ["prometheus.yml", "rules.yml", "alerts.yml"] {
        let name = format!("conf/prometheus/{name}");
        let text = std::fs::read_to_string(repository().join(&name)).unwrap();
        let text =
            text.replace("interval: 15s", "interval: 1s").replace("interval: 30s", "interval: 1s");
        site.write(&name, ports.replace_in(&text));
    }
    site
}

#[tokio::test]
#[ignore = "needs curl, prometheus, promtool and python3"]
async fn the_tutorial_does_what_it_says() {
    let ports = Ports::reserve();
    let page = std::fs::read_to_string(repository().join("docs/tutorial.md")).unwrap();
    let mut page = ports.replace_in(&page);
    for (build, stand_in) in BUILDS {
        assert_contains(&page, build);
        page = page.replace(build, stand_in);
    }
    let mut shell = Shell::open(clone_with(&ports), &ports.replace_in("http://127.0.0.1:9901"));
    let fenced = page.split("```").skip(1).step_by(2);
    let mut blocks = fenced.map(|block| block.split_once('\n').unwrap()).peekable();
    while let Some((language, block)) = blocks.next() {
        let commands = match language {
            "sh" => block.to_owned(),
            "yaml" => {
                let name = block.lines().next().unwrap().strip_prefix("# ").unwrap();
                format!("cat > {name} <<'END'\n{block}END\n")
            }
            other => panic!("a block of {other:?} is neither a step nor a step's output:\n{block}"),
        };
        if let Some((_, expected)) = blocks.next_if(|(language, _)| *language == "text") {
            shell.run_until_it_prints(&commands, expected).await;
        } else if let Err(output) = shell.run(&commands).await {
            panic!("this failed:\n{commands}{output}");
        }
    }
}
