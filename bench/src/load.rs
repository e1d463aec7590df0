//! Sources of requests: wrk and h2load as fast as they can, and our own at a fixed rate.

use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tempfile::TempDir;

use crate::process::{LOAD_CORE, Running, on_cores};

const WRK_SCRIPT: &str = r#"function done(run, latency)
  local e = run.errors
  print("report", run.requests, e.connect + e.read + e.write + e.status + e.timeout,
        run.duration, latency:percentile(50), latency:percentile(99))
end"#;
/// With one group and one cipher on offer, every proxy does the same work. wrk has no option for
/// them, so it gets them through OpenSSL's configuration.
const GROUP: &str = "X25519";
const CIPHER: &str = "TLS_AES_128_GCM_SHA256";
const STREAMS_A_CONNECTION: u32 = 10;
const PACED_CONNECTIONS: u32 = 50;

/// A run under way.
pub struct Load {
    process: Running,
    /// It holds wrk's script, or h2load's log.
    directory: TempDir,
    /// Set for h2load, which prints no percentiles.
    logged_for: Option<Duration>,
}

pub struct Report {
    pub requests: u64,
    pub errors: u64,
    pub requests_a_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Load {
    /// `request` is Lua that changes wrk's plain GET.
    pub fn wrk(url: &str, request: &str, connections: u32, seconds: u32) -> anyhow::Result<Self> {
        let (mut wrk, directory) = (on_cores(LOAD_CORE, "wrk"), TempDir::new()?);
        let [script, openssl] = ["wrk.lua", "openssl.cnf"].map(|name| directory.path().join(name));
        std::fs::write(&script, format!("{request}\n{WRK_SCRIPT}"))?;
        let sections = "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = tls";
        let tls = format!("[tls]\nGroups = {GROUP}\nCiphersuites = {CIPHER}");
        std::fs::write(&openssl, format!("{sections}\n{tls}\n"))?;
        wrk.args(["-t1", "--timeout=10s", &format!("-c{connections}"), &format!("-d{seconds}s")]);
        Self::start(
            wrk.env("OPENSSL_CONF", openssl).arg("-s").arg(script).arg(url),
            directory,
            None,
        )
    }

    /// Each connection asks for `urls` in turn.
    pub fn h2load(
        urls: &[String],
        headers: &[(&str, String)],
        streams: u32,
        seconds: u32,
    ) -> anyhow::Result<Self> {
        let (mut h2load, directory) = (on_cores(LOAD_CORE, "h2load"), TempDir::new()?);
        h2load.arg(format!("-c{}", streams / STREAMS_A_CONNECTION));
        h2load.args([format!("-m{STREAMS_A_CONNECTION}"), format!("-D{seconds}")]);
        h2load.args([format!("--groups={GROUP}"), format!("--tls13-ciphers={CIPHER}")]);
        h2load.args(headers.iter().map(|(name, value)| format!("--header={name}: {value}")));
        h2load.arg("--log-file").arg(directory.path().join("log")).args(urls);
        Self::start(&mut h2load, directory, Some(Duration::from_secs(seconds.into())))
    }

    pub fn paced(url: &str, rate: u32, seconds: u32) -> anyhow::Result<Self> {
        let mut paced = on_cores(LOAD_CORE, std::env::current_exe()?);
        paced.args(["paced", url, &rate.to_string(), &seconds.to_string()]);
        Self::start(&mut paced, TempDir::new()?, None)
    }

    /// `offer` names the client's groups, as `bench handshakes` takes them.
    pub fn handshakes(
        to: SocketAddr,
        certificate: &Path,
        offer: &str,
        seconds: u32,
    ) -> anyhow::Result<Self> {
        let mut client = on_cores(LOAD_CORE, std::env::current_exe()?);
        client.args(["handshakes", &to.to_string(), &seconds.to_string(), offer]);
        Self::start(client.arg(certificate), TempDir::new()?, None)
    }

    fn start(
        command: &mut Command,
        directory: TempDir,
        logged_for: Option<Duration>,
    ) -> anyhow::Result<Self> {
        let process = command.stdout(Stdio::piped()).spawn().context("cannot run taskset")?;
        Ok(Self { process: Running(process), directory, logged_for })
    }

    pub fn wait(mut self) -> anyhow::Result<Report> {
        let output = std::io::read_to_string(self.process.0.stdout.take().context("no output")?)?;
        self.process.0.wait()?;
        let line = match self.logged_for {
            Some(duration) => {
                let log = std::fs::read_to_string(self.directory.path().join("log"))?;
                h2load_line(&output, &log, duration)
            }
            None => output.lines().find(|line| line.starts_with("report")).map(str::to_owned),
        };
        let numbers = line.iter().flat_map(|line| line.split_whitespace().skip(1)).map(str::parse);
        let [requests @ (1.0..), errors, micros, p50, p99] =
            numbers.collect::<Result<Vec<f64>, _>>()?[..]
        else {
            bail!("no request was answered: {output}");
        };
        Ok(Report {
            requests: requests as u64,
            errors: errors as u64,
            requests_a_second: requests / micros * 1e6,
            p50_ms: p50 / 1e3,
            p99_ms: p99 / 1e3,
        })
    }
}

/// The line that [`WRK_SCRIPT`] prints.
pub fn report_line(mut micros: Vec<u64>, errors: u64, duration: Duration) -> Option<String> {
    micros.sort_unstable();
    let [p50, p99] = [50, 99].map(|percent| micros.get(micros.len() * percent / 100));
    Some(format!("report {} {errors} {} {} {}", micros.len(), duration.as_micros(), p50?, p99?))
}

/// A line of the log holds a request's start, status and microseconds.
fn h2load_line(output: &str, log: &str, duration: Duration) -> Option<String> {
    output.find("Application protocol: h2")?;
    let failed = output.split(" failed,").next()?.rsplit(' ').next()?.parse().ok()?;
    let micros = log.lines().filter_map(|line| line.split('\t').nth(2)?.parse().ok());
    report_line(micros.collect(), failed, duration)
}

pub fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None);
    config.timeout_recv_response(Some(Duration::from_secs(30))).build().into()
}

pub fn read(agent: &ureq::Agent, url: &str) -> anyhow::Result<String> {
    Ok(agent.get(url).call()?.body_mut().with_config().limit(1 << 30).read_to_string()?)
}

/// On a new connection.
pub fn get(url: &str) -> anyhow::Result<String> {
    read(&agent(), url)
}

/// Evenly spaced requests. Each is timed from when it was due, so a stall counts against all that it
/// held up.
#[derive(clap::Args)]
pub struct Paced {
    pub url: String,
    pub rate: u32,
    pub seconds: u32,
}

impl Paced {
    pub fn run(&self) -> anyhow::Result<()> {
        let (micros, duration) = self.send();
        let errors = u64::from(self.rate * self.seconds) - micros.len() as u64;
        println!("{}", report_line(micros, errors, duration).context("all failed")?);
        Ok(())
    }

    /// Returns the microseconds of each request that was answered, and how long all of them took.
    pub fn send(&self) -> (Vec<u64>, Duration) {
        let start = Instant::now() + Duration::from_millis(200);
        let connection = |first: u32| {
            let agent = agent();
            let _ = read(&agent, &self.url);
            let numbers = (first..self.rate * self.seconds).step_by(PACED_CONNECTIONS as usize);
            let timed = numbers.map(|number| {
                let due = start + Duration::from_secs(number.into()) / self.rate;
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                read(&agent, &self.url).ok().map(|_| due.elapsed().as_micros() as u64)
            });
            timed.collect::<Vec<_>>()
        };
        let outcomes: Vec<Option<u64>> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..PACED_CONNECTIONS)
                .map(|first| scope.spawn(move || connection(first)))
                .collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap_or_default()).collect()
        });
        (outcomes.into_iter().flatten().collect(), start.elapsed())
    }
}
