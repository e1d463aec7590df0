//! `include` and `--expand-env`.

use std::fs;

use crate::harness::*;

#[tokio::test]
async fn included_files_are_served_and_named_in_errors() {
    let ([a], site) = (backends().await, Site::new());
    fs::create_dir(site.path("conf.d")).unwrap();
    site.write("conf.d/a.yaml", "routes: [{pool: app}, {exact: /page, respond: {file: page.txt}}]")
        .write("conf.d/b.yaml", format!("\u{feff}pools:\r\n  app: {{backends: [{a}]}}\r\n"))
        .write("conf.d/empty.yaml", "# nothing yet")
        .write("conf.d/.hidden.yaml", "junk")
        .write("conf.d/page.txt", "beside its file");
    let config = "include: [conf.d/*.yaml, none/*.yaml]";
    let gateway = site.start(config).await;
    for (text, error) in [
        ("\nroutes: [{path: /c, pool: ap}]", "conf.d/c.yaml:2: routes[0].pool: unknown pool `ap`"),
        ("routes: [{pool: app}]", "conf.d/a.yaml: routes[0]; give one another"),
        (
            "pools: {app: {backends: ['a:1']}}",
            "conf.d/c.yaml:1: pools.app: is defined in an earlier file",
        ),
        ("include: [d.yaml]", "conf.d/c.yaml:1: include: unknown key"),
        ("routes: [", "conf.d/c.yaml:2: not valid YAML"),
    ] {
        gateway.site.write("conf.d/c.yaml", text);
        assert_contains(&gateway.try_reload(config).await.1, error);
    }
    assert_contains(
        &gateway.try_reload("include: [absent.yaml]").await.1,
        "absent.yaml: cannot be read",
    );
    gateway.assert_answers(&[("GET /", "200 A"), ("GET /page", "200 beside its file")]).await;
}

#[tokio::test]
async fn variables_fill_values_in_and_add_no_keys() {
    let site = Site::new();
    let config = |body: &str| {
        format!("routes: [{{respond: {{status: '${{STATUS:-201}}', body: '{body}'}}}}]")
    };
    site.configure(&config("${TEXT}"));
    let mut command = evenkeel();
    command.args(["run", "--expand-env", "-c"]).arg(site.path("evenkeel.yaml"));
    let process = Process::spawn(command.env("TEXT", "a', status: 500, b: 'c"));
    let gateway = site.attach(process).await;
    assert_eq!(gateway.get("/").await, (201, "a', status: 500, b: 'c".into()));
    let (_, refusal) = gateway.try_reload(&config("${UNSET}")).await;
    assert_contains(
        &refusal,
        "evenkeel.yaml:1: routes[0].respond.body: the variable UNSET is not set",
    );
}
