//! The schema and completions in real tools.

use std::process::Command;

use crate::cli::commands::{files_in, repository, run, yaml_in_the_docs};
use crate::harness::*;

const CONFIG: &str = "conf/evenkeel.schema.json";
const BACKENDS: &str = "conf/backends.schema.json";

/// What the validator has against `yaml`. It also checks the schema against its draft.
async fn objection(schema: &str, yaml: &str) -> Option<String> {
    let mut document: serde_yaml::Value = serde_yaml::from_str(yaml).unwrap();
    document.apply_merge().unwrap();
    let site = Site::new();
    site.write("instance.json", serde_json::to_vec(&document).unwrap());
    let mut validator = Process::spawn(
        Command::new("jsonschema")
            .args(["--error-format", "refused: {error.message}\n", "--instance"])
            .args([site.path("instance.json"), repository().join(schema)]),
    );
    let is_valid = validator.exit().await.success();
    assert_eq!(is_valid, !validator.output().contains("refused: "));
    (!is_valid).then(|| validator.output())
}

/// The text of a whole file, with whatever `config` lacks.
fn completed(site: &Site, config: &str) -> String {
    site.configure(config);
    std::fs::read_to_string(site.path("evenkeel.yaml")).unwrap()
}

#[tokio::test]
#[ignore = "needs jsonschema"]
async fn every_example_passes_the_schema() {
    for (directory, schema) in [("conf", CONFIG), ("conf/backends", BACKENDS)] {
        for example in files_in(directory, "yaml") {
            let text = std::fs::read_to_string(&example).unwrap();
            assert_eq!(objection(schema, &text).await, None, "{}", example.display());
        }
    }
    let any_case = with_pool("algorithm: VNSWRR, discovery: [{type: dns, name: a, record: SRV}]");
    for (page, config) in yaml_in_the_docs().into_iter().chain([("any case".into(), any_case)]) {
        let text = completed(&Site::new(), &config);
        assert_eq!(objection(CONFIG, &text).await, None, "{}", page.display());
    }
    let groups = "[{targets: ['a:1', '[::1]:2'], labels: {weight: '2', zone: a}}]";
    assert_eq!(objection(BACKENDS, groups).await, None);
}

#[tokio::test]
#[ignore = "needs jsonschema"]
async fn the_schema_and_check_both_refuse_typical_mistakes() {
    let sound = "listeners: [{address: '127.0.0.1:80'}]\nroutes: [{pool: app}]\n\
                 pools: {app: {backends: ['a:1'], algorithm: swrr}}";
    assert_eq!(objection(CONFIG, sound).await, None);
    for (part, mistake) in [
        ("pools", "upstreams"),
        ("'127.0.0.1:80'", "80"),
        ("127.0.0.1:80", "localhost:80"),
        ("[{pool: app}]", "{pool: app}"),
        ("pool: app", "path: /"),
        ("pool: app", "pool: app, path: api"),
        ("pool: app", "pool: app, host: 'a.test:80'"),
        ("pool: app", "pool: app, max_body_size: lots"),
        ("pool: app", "redirect: {to: https, status: 200}"),
        ("backends: ['a:1'], ", ""),
        ("'a:1'", "a"),
        ("'a:1'", "'http://a:1'"),
        ("'a:1'", "{address: 'a:1', weight: -1}"),
        ("'a:1'", "{address: 'a:1', wieght: 2}"),
        ("algorithm", "algoritm"),
        ("swrr", "fastest"),
        ("algorithm: swrr", "slow_start: 30"),
        ("algorithm: swrr", "health_check: null"),
        ("algorithm: swrr", "retries: {attempts: 0}"),
        ("algorithm: swrr", "discovery: [{path: a}]"),
        ("algorithm: swrr", "discovery: [{type: file, path: a, url: b}]"),
    ] {
        let site = Site::new();
        let text = completed(&site, &sound.replace(part, mistake));
        assert!(objection(CONFIG, &text).await.is_some(), "{text}");
        let file = site.path("evenkeel.yaml");
        assert_eq!(run(&["check", "-c", file.to_str().unwrap()]).await.0, Some(1), "{text}");
    }
    for mistake in ["{backends: ['a:1']}", "[a]", "[{targets: 'a:1'}]"] {
        assert!(objection(BACKENDS, mistake).await.is_some(), "{mistake}");
    }
}

/// What bash offers for the last word of `line`, from the function that the script registers.
async fn offered_by_bash(site: &Site, line: &str) -> String {
    let script = r#"source ./completions
        [[ $(complete -p evenkeel) =~ -F\ ([^ ]+) ]]
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        "${BASH_REMATCH[1]}" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" 2>/dev/null
        echo -n "${COMPREPLY[*]}""#;
    let mut bash = Command::new("bash");
    bash.current_dir(site.path("")).args(["-c", script, "bash"]).args(line.split(' '));
    let mut bash = Process::spawn(&mut bash);
    assert!(bash.exit().await.success());
    bash.output()
}

#[tokio::test]
#[ignore = "needs bash"]
async fn bash_completes_commands_options_choices_and_files() {
    let site = Site::new();
    site.write("completions", run(&["completions", "bash"]).await.1).write("edge.yaml", "");
    for (line, expected) in [
        ("evenkeel ch", "check"),
        ("evenkeel imp", "import-nginx"),
        ("evenkeel import-nginx --he", "--help"),
        ("evenkeel backend un", "undrain"),
        ("evenkeel backend drain app a:1 --w", "--wait"),
        ("evenkeel run --up", "--upgrade"),
        ("evenkeel run -c ed", "edge.yaml"),
        ("evenkeel demo --algorithm r", "ralb round_robin random"),
        ("evenkeel completions z", "zsh"),
    ] {
        assert_eq!(offered_by_bash(&site, line).await, expected, "{line}");
    }
}
