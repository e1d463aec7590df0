//! Headless Chromium, driven over WebDriver. Elements are named by CSS selectors.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Chromium {
    driver: Process,
    /// The URL of the WebDriver session.
    session: String,
    _home: TempDir,
}

impl Drop for Chromium {
    /// The browser would outlive its driver, but is in the process group that the driver leads.
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.driver.id() as i32), Signal::SIGKILL);
    }
}

impl Chromium {
    pub async fn open(url: &str) -> Self {
        let path = std::env::var_os("PATH").unwrap();
        let mut candidates = std::env::split_paths(&path).flat_map(|directory| {
            ["chromium", "chromium-browser"].map(|name| directory.join(name))
        });
        let binary = candidates.find(|file| file.is_file()).expect("chromium is not on PATH");
        let home = TempDir::new().unwrap();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("HOME", home.path()).env("TMPDIR", home.path());
        let driver = Process::spawn(command.process_group(0));
        let mut port = None;
        eventually("chromedriver listens", async || {
            let log = driver.output();
            let rest = log.split_once("successfully on port ").map(|(_, rest)| rest);
            port = rest.and_then(|rest| rest.split_once('.')?.0.parse::<u16>().ok());
            port.is_some()
        })
        .await;

        let mut flags = FLAGS.to_vec();
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        let session = format!("http://127.0.0.1:{}/session", port.unwrap());
        let mut browser = Self { driver, session, _home: home };
        let wishes = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"binary": binary, "args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }}});
        let answer = browser.call("", wishes).await;
        browser.session += &format!("/{}", answer["sessionId"].as_str().unwrap());
        browser.emulate(1280, 800, "light").await;
        browser.visit(url).await;
        browser
    }

    async fn try_call(&self, path: &str, body: &Value) -> Result<Value, Value> {
        let request = CLIENT.post(format!("{}{path}", self.session)).json(body);
        let response = request.send().await.unwrap();
        let (status, mut answer) = (response.status(), response.json::<Value>().await.unwrap());
        if status.is_success() { Ok(answer["value"].take()) } else { Err(answer["value"].take()) }
    }

    async fn call(&self, path: &str, body: Value) -> Value {
        let answer = self.try_call(path, &body).await;
        answer.unwrap_or_else(|error| panic!("{path} {body}: {}", error["message"]))
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).await
    }

    pub async fn visit(&self, url: &str) {
        self.call("/url", json!({"url": url})).await;
    }

    pub async fn accept_any_certificate(&self) {
        self.devtools("Security.setIgnoreCertificateErrors", json!({"ignore": true})).await;
    }

    pub async fn emulate(&self, width: u32, height: u32, colour_scheme: &str) {
        let screen =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await;
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": colour_scheme}]});
        self.devtools("Emulation.setEmulatedMedia", media).await;
    }

    /// Holds back each of the page's requests, as a slow link does.
    pub async fn delay_answers(&self, milliseconds: u32) {
        let link = json!({"network_conditions": {"latency": milliseconds, "throughput": 1e9}});
        self.call("/chromium/network_conditions", link).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
    }

    /// The text of each match that is displayed.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let shown = format!(
            "[...document.querySelectorAll({})].filter(e => e.checkVisibility())
                .map(e => e.innerText ?? e.textContent)",
            json!(selector)
        );
        serde_json::from_value(self.evaluate(&shown).await).unwrap()
    }

    /// Waits until the first displayed match contains `part`.
    pub async fn until(&self, selector: &str, part: &str) {
        eventually(&format!("{selector} shows {part:?}"), async || {
            self.texts(selector).await.first().is_some_and(|text| text.contains(part))
        })
        .await;
    }

    /// Waits until the first match is shown and nothing covers it.
    pub async fn click(&self, selector: &str) {
        let query = json!({"using": "css selector", "value": selector});
        eventually(&format!("{selector} can be clicked"), async || {
            let Ok(found) = self.try_call("/element", &query).await else { return false };
            let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            self.try_call(&format!("/element/{id}/click"), &json!({})).await.is_ok()
        })
        .await;
    }

    /// Types into whatever has the focus.
    pub async fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let strokes: Vec<_> = keys.chars().flat_map(stroke).collect();
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes});
        self.call("/actions", json!({"actions": [keyboard]})).await;
    }

    /// One more stroke of an Enter that is held down.
    pub async fn repeat_enter(&self) {
        let stroke = json!({
            "type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13, "autoRepeat": true,
        });
        self.devtools("Input.dispatchKeyEvent", stroke).await;
    }

    /// Writes `target/tmp/status-page/NAME.png`, for a person to look at.
    pub async fn screenshot(&self, name: &str) {
        let picture = self.devtools("Page.captureScreenshot", json!({})).await;
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("status-page");
        std::fs::create_dir_all(&directory).unwrap();
        let bytes = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        std::fs::write(directory.join(format!("{name}.png")), bytes).unwrap();
    }

    /// Exceptions, failed loads and breaches of the page's policy all end up in the console.
    pub async fn assert_console_is_clean(&self) {
        assert_eq!(self.call("/se/log", json!({"type": "browser"})).await, json!([]));
    }
}
