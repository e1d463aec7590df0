//! `check`, `demo` and the help, and the examples that users start from.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::harness::*;

pub async fn run(arguments: &[&str]) -> (Option<i32>, String) {
    let mut process = Process::spawn(evenkeel().args(arguments));
    (process.exit().await.code(), process.output())
}

async fn check(path: &Path) -> (Option<i32>, String) {
    run(&["check", "-c", path.to_str().unwrap()]).await
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

pub fn files_in(directory: &str, extension: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(repository().join(directory));
    let paths = entries.unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

#[tokio::test]
async fn check_summarises_the_meaning_and_binds_nothing() {
    let [taken] = backends().await;
    let site = Site::new();
    site.configure(&format!(
        "listeners: [{{address: {taken}}}]
routes: [{{pool: app, host: API.test, path: /v1/}}, {{pool: app}}]
pools: {{app: {{algorithm: RALB, backends: ['b:1', {{address: 'a:1', weight: '4', backup: yes}}]}}}}"
    ));
    let expected = format!(
        "configuration is valid\nlistener {taken}\nroute */ -> app\nroute api.test/v1 -> app\n\
         pool app: ralb, 2 backends of total weight 5, 1 backup\nadmin 127.0.0.1:0\n"
    );
    assert_eq!(check(&site.path("evenkeel.yaml")).await, (Some(0), expected));
}

#[tokio::test]
async fn exit_codes_tell_failure_from_bad_usage() {
    let (code, output) = check(&Site::new().path("lost.yaml")).await;
    assert_eq!(code, Some(1));
    assert_contains(&output, "lost.yaml: cannot be read");
    assert_eq!(run(&["check"]).await.0, Some(2));
    assert_eq!(run(&["demo", "--algorithm", "fastest"]).await.0, Some(2));
}

#[tokio::test]
async fn the_examples_are_valid() {
    let examples = files_in("conf", "yaml");
    assert!(examples.len() >= 3);
    for example in examples {
        let (code, output) = check(&example).await;
        assert!(code == Some(0) && !output.contains("warning"), "{}: {output}", example.display());
    }
}

/// The fenced blocks of the docs that are marked as `language`, each with its page.
fn blocks_in_the_docs(language: &str) -> Vec<(PathBuf, String)> {
    let mut blocks = Vec::new();
    for page in files_in("docs", "md").into_iter().chain(files_in("", "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        let mut lines = text.lines();
        while let Some(fence) = lines.find(|line| line.trim_start().starts_with("```")) {
            let (indent, mark) = fence.split_once("```").unwrap();
            let block: String = (lines.by_ref().take_while(|line| line.trim() != "```"))
                .map(|line| line.strip_prefix(indent).unwrap_or(line).to_owned() + "\n")
                .collect();
            if mark.trim().eq_ignore_ascii_case(language) {
                blocks.push((page.clone(), block));
            }
        }
    }
    assert!(!blocks.is_empty(), "no block is marked as {language}");
    blocks
}

/// The blocks marked `yaml`, as whole files. One that holds only a pool's settings is put into a pool.
pub fn yaml_in_the_docs() -> Vec<(PathBuf, String)> {
    let as_file = |block: String| {
        let indented: String = block.lines().map(|line| format!("    {line}\n")).collect();
        let has_backends = block.contains("discovery:") || block.contains("backends:");
        let own = if has_backends { "" } else { "    backends: ['a:1']\n" };
        match block.contains("pools:") {
            true => block,
            false => format!("routes: [{{pool: app}}]\npools:\n  app:\n{own}{indented}"),
        }
    };
    blocks_in_the_docs("yaml").into_iter().map(|(page, block)| (page, as_file(block))).collect()
}

#[tokio::test]
async fn the_yaml_in_the_docs_is_valid() {
    for (page, config) in yaml_in_the_docs() {
        let site = Site::new();
        let ca = Authority::new();
        ca.issue(&site, "site", &["example.com"])
            .write("revoked.pem", ca.empty_revocation_list())
            .write("admin.token", "token")
            .write("collector.token", "token")
            .write("tickets.secret", "0123456789abcdef".repeat(2))
            .write("eab.key", "c2VjcmV0")
            .write("htpasswd", "")
            .write("down.html", "")
            .configure(&config);
        let (code, output) = check(&site.path("evenkeel.yaml")).await;
        assert_eq!(code, Some(0), "{}: {output}", page.display());
        assert!(
            !output.contains("has no effect") && !output.contains("never match"),
            "{}: {output}",
            page.display()
        );
    }
}

/// YAML that is no configuration is marked `yml`, and is quoted from a file that has its own test.
#[test]
fn the_other_yaml_in_the_docs_is_quoted_from_conf() {
    let sources = [
        ("conf", "yaml"),
        ("conf/backends", "yaml"),
        ("conf/helm/examples", "yaml"),
        ("conf/prometheus", "yml"),
    ];
    let files = sources.into_iter().flat_map(|(directory, kind)| files_in(directory, kind));
    let texts: Vec<String> = files.map(|file| std::fs::read_to_string(file).unwrap()).collect();
    for (page, block) in blocks_in_the_docs("yml") {
        let is_quoted = texts.iter().any(|text| text.contains(&block));
        assert!(is_quoted, "{}: no file in conf/ has:\n{block}", page.display());
    }
}

/// A list is a discovery file, and an object with a version and overrides is a state file.
#[tokio::test]
async fn the_json_in_the_docs_is_valid() {
    for (page, block) in blocks_in_the_docs("json") {
        let config = match serde_json::from_str(&block).unwrap() {
            Value::Array(_) => with_pool("discovery: [{type: file, path: block.json}]"),
            Value::Object(keys) if keys.contains_key("overrides") => {
                with_pool("backends: ['a:1']") + "server: {state_file: block.json}"
            }
            _ => continue,
        };
        let site = Site::new();
        site.write("block.json", block).configure(&config);
        let (code, output) = check(&site.path("evenkeel.yaml")).await;
        assert!(code == Some(0) && !output.contains("warning"), "{}: {output}", page.display());
    }
}

#[tokio::test]
async fn check_warns_of_likely_mistakes_and_still_passes() {
    let site = Site::new();
    Authority::new().issue(&site, "site", &["a.test"]).write("app.yaml", "- server a:1;").configure(
        "routes: [{pool: app, host: _}]
pools:
  app: {discovery: [{type: file, path: app.yaml}], tls: {ca: site.pem, insecure_skip_verify: true}}",
    );
    let (code, output) = check(&site.path("evenkeel.yaml")).await;
    assert_eq!(code, Some(0));
    assert_contains(&output, "warning: routes[0].host: ");
    assert_contains(&output, "warning: pools.app.tls.ca: has no effect");
    assert_contains(&output, "app.yaml:1: [0]");
}

#[tokio::test]
async fn the_help_has_examples_and_the_file_in_it_is_valid() {
    for command in ["run", "check", "status", "backend", "agent", "schema", "completions"] {
        let (code, help) = run(&[command, "--help"]).await;
        assert_eq!(code, Some(0));
        assert_contains(help.split_once("\nExample").unwrap().1, &format!("evenkeel {command}"));
    }
    let (site, (_, help)) = (Site::new(), run(&["help", "run"]).await);
    site.write("smallest.yaml", help.split_once("The smallest file:").unwrap().1);
    assert_eq!(check(&site.path("smallest.yaml")).await.0, Some(0));
}

#[tokio::test]
async fn the_demos_bad_release_is_rolled_back() {
    let demo = Process::spawn(evenkeel().arg("demo"));
    // The release is good for 10 s, which is 10 tables.
    for tables in [5, 10] {
        let has_shown = async || demo.output().matches("route shop:").count() >= tables;
        eventually("the demo shows its split", has_shown).await;
    }
    eventually("the release is out", async || demo.output().contains("0 (listed 5)")).await;
    assert_contains(&demo.output(), "rolled back: release failed ");
}

#[tokio::test]
async fn the_demo_serves_traffic_and_ends_by_itself() {
    let (code, output) = run(&["demo", "--algorithm", "SWRR", "--duration", "4s"]).await;
    assert_eq!(code, Some(0));
    assert_contains(&output, "CPU is modelled");
    let last_table = output.rsplit("pool demo: swrr, 6 of 6 up").next().unwrap();
    let rows = last_table.lines().filter(|line| line.starts_with("127.0.0.1:"));
    assert_eq!(rows.filter(|row| row.contains('%')).count(), 6, "{last_table}");
}
