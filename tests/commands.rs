//! `check` and `demo`, and the examples that users start from.

use std::path::{Path, PathBuf};

use crate::harness::*;

async fn run(arguments: &[&str]) -> (Option<i32>, String) {
    let mut process = Process::spawn(evenkeel().args(arguments));
    (process.exit().await.code(), process.output())
}

async fn check(path: &Path) -> (Option<i32>, String) {
    run(&["check", "-c", path.to_str().unwrap()]).await
}

fn files_in(directory: &str, extension: &str) -> Vec<PathBuf> {
    let entries =
        std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(directory));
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

/// A block is a whole file, or else the settings of a pool.
#[tokio::test]
async fn the_yaml_in_the_docs_is_valid() {
    let mut checked = 0;
    for page in files_in("docs", "md").into_iter().chain(files_in("", "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        for block in text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            let indented: String = block.lines().map(|line| format!("    {line}\n")).collect();
            let own = if block.lines().any(|line| line.starts_with("backends:")) {
                ""
            } else {
                "    backends: ['a:1']\n"
            };
            let site = Site::new();
            Authority::new()
                .issue(&site, "site", &["example.com"])
                .write("admin.token", "token")
                .configure(&match block.contains("pools:") {
                    true => block.to_owned(),
                    false => format!("routes: [{{pool: app}}]\npools:\n  app:\n{own}{indented}"),
                });
            let (code, output) = check(&site.path("evenkeel.yaml")).await;
            assert_eq!(code, Some(0), "{}: {output}", page.display());
            checked += 1;
        }
    }
    assert!(checked >= 5);
}

#[tokio::test]
async fn the_demo_serves_traffic_and_ends_by_itself() {
    let (code, output) = run(&["demo", "--algorithm", "SWRR", "--duration", "4s"]).await;
    assert_eq!(code, Some(0));
    assert_contains(&output, "CPU is modelled");
    let last_table = output.rsplit("pool demo: swrr, 5 of 5 up").next().unwrap();
    let rows = last_table.lines().filter(|line| line.starts_with("127.0.0.1:"));
    assert_eq!(rows.filter(|row| row.contains('%')).count(), 5, "{last_table}");
}
