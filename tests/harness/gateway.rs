//! The binary under test.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Answer, CLIENT, DEADLINE, Process, eventually};

/// A directory for a configuration and the files that it names.
pub struct Site(TempDir);

pub struct Gateway {
    pub process: Process,
    pub site: Site,
    pub address: SocketAddr,
    pub admin: SocketAddr,
}

/// With `FAST_PATH=false` in the environment, every scenario runs on Pingora's driver alone.
pub fn has_fast_path() -> bool {
    std::env::var("FAST_PATH").map_or(true, |value| value.parse().unwrap())
}

/// The build that `EVENKEEL` names, or else the tests' own.
pub fn evenkeel() -> Command {
    let mut command =
        Command::new(std::env::var_os("EVENKEEL").unwrap_or(env!("CARGO_BIN_EXE_evenkeel").into()));
    command.env_clear();
    command
}

/// A whole file whose only route leads to the pool `app`, with `settings` in flow style.
pub fn with_pool(settings: impl Display) -> String {
    format!("routes: [{{pool: app}}]\npools:\n  app: {{{settings}}}\n")
}

/// As [`with_pool`], for a test that counts connections to backends. Between threads, reuse is a race
/// that Pingora's pool sometimes loses.
pub fn with_pool_on_one_thread(settings: impl Display) -> String {
    format!("server: {{threads: 1}}\n{}", with_pool(settings))
}

/// `config` with uploads streamed on each route that starts with its `pool`.
pub fn streaming_uploads(config: &str) -> String {
    config.replace("[{pool: ", "[{buffer: {request: never}, pool: ")
}

impl Site {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Replaces the file in one step.
    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path("new.tmp"), text).unwrap();
        std::fs::rename(self.path("new.tmp"), self.path(name)).unwrap();
        self
    }

    /// Adds a listener and an admin listener on free ports, unless `config` has its own.
    pub fn configure(&self, config: &str) {
        let mut text = config.to_owned();
        for (key, value) in
            [("listeners:", "[{address: 127.0.0.1:0}]"), ("admin:", "{address: 127.0.0.1:0}")]
        {
            if !config.contains(key) {
                text += &format!("\n{key} {value}\n");
            }
        }
        if !has_fast_path() && !config.contains("fast_path") {
            text = match text.split_once("server: {") {
                Some((before, after)) => format!("{before}server: {{fast_path: false, {after}"),
                None if text.contains("server:\n") => {
                    text.replacen("server:\n", "server:\n  fast_path: false\n", 1)
                }
                None => text + "\nserver: {fast_path: false}\n",
            };
        }
        self.write("evenkeel.yaml", text);
    }

    /// What a subcommand such as `check` or `explain` prints for the site's configuration.
    pub async fn output(&self, arguments: &[&str]) -> String {
        let mut process =
            Process::spawn(evenkeel().args(arguments).arg("-c").arg(self.path("evenkeel.yaml")));
        process.exit().await;
        process.output()
    }

    pub fn run(&self) -> Process {
        self.run_with(&[])
    }

    /// What it tells systemd goes to the socket `notify`, if there is one.
    pub fn run_with(&self, flags: &[&str]) -> Process {
        Process::spawn(self.run_command().args(flags))
    }

    fn run_command(&self) -> Command {
        let mut command = evenkeel();
        command
            .args(["run", "-c"])
            .arg(self.path("evenkeel.yaml"))
            .env("NOTIFY_SOCKET", self.path("notify"));
        command
    }

    /// Returns once the gateway is ready.
    pub async fn start(self, config: &str) -> Gateway {
        self.launch(config).await.once_ready().await
    }

    /// As [`start`](Self::start), for a test that waits for a line at the debug level.
    pub async fn start_with_debug_log(self, config: &str) -> Gateway {
        self.configure(config);
        let process = Process::spawn(self.run_command().env("EVENKEEL_LOG", "off,evenkeel=debug"));
        self.attach(process).await.once_ready().await
    }

    /// Returns once the gateway listens.
    pub async fn launch(self, config: &str) -> Gateway {
        self.configure(config);
        let process = self.run();
        self.attach(process).await
    }

    /// For a gateway that was started in another way. Returns once it listens.
    pub async fn attach(self, mut process: Process) -> Gateway {
        let address = logged_address(&mut process, "proxy").await;
        let admin = logged_address(&mut process, "admin").await;
        Gateway { process, site: self, address, admin }
    }
}

pub async fn logged_address(process: &mut Process, listener: &str) -> SocketAddr {
    let (marker, mut address) = (format!("{listener} listening address="), None);
    eventually("the gateway listens", async || {
        assert!(!process.has_exited(), "the gateway has exited");
        let log = process.output();
        address =
            log.split_once(&marker).and_then(|(_, rest)| rest.split_once('\n')?.0.parse().ok());
        address.is_some()
    })
    .await;
    address.unwrap()
}

async fn status_and_body(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

impl Gateway {
    pub async fn start(config: &str) -> Self {
        Site::new().start(config).await
    }

    pub async fn with_pool(settings: impl Display) -> Self {
        Self::start(&with_pool(settings)).await
    }

    async fn once_ready(self) -> Self {
        eventually("the gateway is ready", async || self.admin_get("/readyz").await.0 == 200).await;
        self
    }

    /// Kills the process, and starts another in the same directory.
    pub async fn restart(self, config: &str) -> Self {
        let Self { process, site, .. } = self;
        drop(process);
        site.start(config).await
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        CLIENT.request(method, format!("http://{}{path}", self.address))
    }

    /// Sends `request` as it is, and returns all that comes until the connection ends.
    pub async fn raw(&self, request: impl AsRef<[u8]>) -> String {
        let (mut stream, mut answer) =
            (TcpStream::connect(self.address).await.unwrap(), Vec::new());
        stream.write_all(request.as_ref()).await.unwrap();
        let _ = tokio::time::timeout(DEADLINE, stream.read_to_end(&mut answer)).await.unwrap();
        String::from_utf8_lossy(&answer).into_owned()
    }

    /// Starts a process that takes over, and waits until the old one has drained.
    pub async fn upgrade(&mut self) {
        let mut successor = self.site.run_with(&["--upgrade"]);
        logged_address(&mut successor, "proxy").await;
        assert!(std::mem::replace(&mut self.process, successor).exit().await.success());
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        let answer = self.ask(&format!("GET {path}|Host: {}", self.address)).await;
        (answer.status, answer.body)
    }

    /// See [`Answer::of`].
    pub async fn ask(&self, request: &str) -> Answer {
        Answer::of(self.address, request).await
    }

    /// Each is a request and the [`Answer::summary`] that it must get.
    pub async fn assert_answers(&self, cases: &[(&str, &str)]) {
        for (request, expected) in cases {
            assert_eq!(self.ask(request).await.summary().trim_end(), *expected, "{request}");
        }
    }

    /// The names of the backends that answer `count` requests in a row.
    pub async fn order(&self, count: usize) -> String {
        let mut order = String::new();
        for _ in 0..count {
            let (status, name) = self.get("/").await;
            assert_eq!(status, 200, "{name}");
            order += &name;
        }
        order
    }

    /// Who answers `count` requests, as in `A5 B1 C1`.
    pub async fn shares(&self, count: usize) -> String {
        Self::tally(&self.order(count).await)
    }

    pub fn tally(order: &str) -> String {
        let mut counts = BTreeMap::new();
        order.chars().for_each(|name| *counts.entry(name).or_insert(0) += 1);
        counts.iter().map(|(name, count)| format!("{name}{count}")).collect::<Vec<_>>().join(" ")
    }

    pub fn admin_request(&self, method: Method, path: &str) -> RequestBuilder {
        CLIENT.request(method, format!("http://{}{path}", self.admin))
    }

    pub async fn admin_get(&self, path: &str) -> (u16, String) {
        status_and_body(self.admin_request(Method::GET, path)).await
    }

    pub async fn patch(&self, backend: impl Display, body: &str) -> (u16, String) {
        let path = format!("/api/v1/pools/app/backends/{backend}");
        status_and_body(self.admin_request(Method::PATCH, &path).body(body.to_owned())).await
    }

    pub async fn try_reload(&self, config: &str) -> (u16, String) {
        self.site.configure(config);
        status_and_body(self.admin_request(Method::POST, "/api/v1/reload")).await
    }

    pub async fn reload(&self, config: &str) {
        let (status, body) = self.try_reload(config).await;
        assert_eq!(status, 200, "{body}");
    }

    /// The backends of the pool `app`, as the API gives them.
    pub async fn backends(&self) -> Vec<Value> {
        let pool: Value =
            serde_json::from_str(&self.admin_get("/api/v1/pools/app").await.1).unwrap();
        pool["backends"].as_array().unwrap().clone()
    }

    pub async fn backend(&self, backend: impl Display) -> Value {
        let path = format!("/api/v1/pools/app/backends/{backend}");
        serde_json::from_str(&self.admin_get(&path).await.1).unwrap()
    }

    pub async fn effective_weight(&self, backend: impl Display) -> f64 {
        self.backend(backend).await["effective_weight"].as_f64().unwrap()
    }

    pub async fn until_cpu(&self, backend: impl Display, cpu: f64) {
        let is_near = |found: f64| (found - cpu).abs() < 1e-6;
        let what = format!("{backend} has CPU {cpu}");
        eventually(&what, async || {
            self.backend(&backend).await["cpu"].as_f64().is_some_and(is_near)
        })
        .await;
    }

    pub async fn until_state(&self, backend: impl Display, state: &str) {
        let what = format!("{backend} is {state}");
        eventually(&what, async || self.backend(&backend).await["state"] == state).await;
    }

    /// Waits until the pool `app` has exactly these backends, in address order.
    pub async fn until_members(&self, expected: &[&dyn Display]) {
        let expected: Vec<Value> = expected.iter().map(|b| b.to_string().into()).collect();
        eventually(&format!("the backends are {expected:?}"), async || {
            self.backends().await.iter().map(|backend| &backend["address"]).eq(&expected)
        })
        .await;
    }

    /// The sum of the series that start with `evenkeel_` and `prefix`; `None` if there is none.
    pub async fn metric(&self, prefix: &str) -> Option<f64> {
        let (prefix, (_, text)) = (format!("evenkeel_{prefix}"), self.admin_get("/metrics").await);
        let lines = text.lines().filter(|line| line.starts_with(&prefix));
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
            .reduce(|a: f64, b| a + b)
    }

    /// Waits until the [metric](Self::metric) has `value`.
    pub async fn until_metric(&self, prefix: &str, value: f64) {
        let what = format!("{prefix} is {value}");
        eventually(&what, async || self.metric(prefix).await == Some(value)).await;
    }

    /// Waits until `access.log` has `count` lines of JSON, and returns the last.
    pub async fn log_line(&self, count: usize) -> Value {
        let read = || std::fs::read_to_string(self.site.path("access.log")).unwrap();
        eventually("the request is logged", async || read().matches('\n').count() >= count).await;
        let log = read();
        assert_eq!(log.lines().count(), count, "{log}");
        serde_json::from_str(log.lines().last().unwrap()).unwrap()
    }

    /// Waits until a request gets 200, where others may be refused.
    pub async fn until_served(&self) {
        eventually("a client is served", async || {
            self.request(Method::GET, "/").send().await.is_ok_and(|got| got.status() == 200)
        })
        .await;
    }

    /// Waits until sources have failed `count` more times.
    pub async fn until_discovery_fails(&self, count: u32) {
        let errors = async || self.metric("discovery_errors_total").await.unwrap();
        let awaited = errors().await + f64::from(count);
        eventually("discovery fails", async || errors().await >= awaited).await;
    }

    pub async fn until_logged(&self, part: &str) {
        eventually(&format!("{part:?} is logged"), async || self.process.output().contains(part))
            .await;
    }

    /// Starts a command that is pointed at this gateway.
    pub fn command(&self, arguments: &str) -> Process {
        let admin = ["--admin", &self.admin.to_string()];
        Process::spawn(
            evenkeel().current_dir(self.site.path("")).args(arguments.split(' ')).args(admin),
        )
    }

    /// The command's exit code and output.
    pub async fn cli(&self, arguments: &str) -> (i32, String) {
        let mut process = self.command(arguments);
        (process.exit().await.code().unwrap(), process.output())
    }
}
