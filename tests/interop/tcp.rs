//! Real clients and servers on either side of TCP listeners, and an nginx that reads the PROXY protocol.

use std::fs::Permissions;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tokio::net::TcpStream;

use crate::harness::*;

/// Postgres refuses to run as root.
const NOBODY: u32 = 65_534;

/// The output of a command that must succeed.
async fn output_of(command: &mut Command) -> String {
    let mut process = Process::spawn(command);
    assert!(process.exit().await.success(), "{}", process.output());
    process.output().trim().to_owned()
}

async fn until_listening(address: SocketAddr) {
    eventually("the server listens", async || TcpStream::connect(address).await.is_ok()).await;
}

/// One of Postgres's own programs, which Debian keeps off the `PATH`.
fn postgres_program(name: &str, site: &Site) -> Command {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let newest = versions.map(|entry| entry.unwrap().path().join("bin").join(name)).max();
    let mut command = Command::new(newest.unwrap_or_else(|| PathBuf::from(name)));
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(site.path("")).args(["-D", "data"]);
    command
}

#[tokio::test]
#[ignore = "needs psql and postgres"]
async fn psql_gets_past_a_dead_backend_and_keeps_its_session_through_a_reload() {
    let (database, dead, server) = (Site::new(), unused_address(), unused_address());
    std::fs::set_permissions(database.path(""), Permissions::from_mode(0o777)).unwrap();
    let initdb = ["--username=shop", "--auth=trust", "--no-sync", "--locale=C"];
    output_of(postgres_program("initdb", &database).args(initdb)).await;
    let (ip, port) = (server.ip().to_string(), server.port().to_string());
    let mut postgres = Process::spawn(
        postgres_program("postgres", &database).args(["-h", &ip, "-p", &port, "-k", ""]),
    );
    eventually("Postgres is ready", async || postgres.output().contains("ready to accept")).await;
    let config = |backends: String| {
        format!(
            "listeners: [{{address: 127.0.0.1:0, tcp: {{pool: app}}}}]\n\
             pools: {{app: {{backends: [{backends}]}}}}"
        )
    };
    let gateway = Gateway::start(&config(format!("{dead}, {server}"))).await;
    let psql = |query: &str| {
        let mut psql = Command::new("psql");
        psql.arg(format!("postgresql://shop@{}/postgres", gateway.address)).args(["-XAtc", query]);
        psql
    };
    for _ in 0..2 {
        assert_eq!(
            output_of(&mut psql("select repeat('x', 1000000)")).await,
            "x".repeat(1_000_000)
        );
    }

    let mut session = Process::spawn(&mut psql("select 'kept' from pg_sleep(2)"));
    gateway.until_metric(r#"tcp_connections_total{pool="app",result="connected"}"#, 3.0).await;
    gateway.reload(&config(dead.to_string())).await;
    session.exit().await;
    assert_eq!(session.output().trim(), "kept");
    postgres.signal(nix::sys::signal::Signal::SIGINT);
    postgres.exit().await;
}

#[tokio::test]
#[ignore = "needs redis-cli and redis-server"]
async fn redis_cli_works_with_tls_ending_here_and_with_tls_passed_through() {
    let (site, ca) = (Site::new(), Authority::new());
    ca.issue(&site, "front", &["front.test"]);
    ca.issue(&site, "back", &["back.test"]);
    let plain = unused_address();
    let secure = std::net::TcpListener::bind((plain.ip(), 0)).unwrap().local_addr().unwrap();
    let settings = format!(
        "bind {}\nport {}\ntls-port {}\ntls-cert-file back.pem\ntls-key-file back.key\n\
         tls-auth-clients no\nsave ''\nprotected-mode no\n",
        plain.ip(),
        plain.port(),
        secure.port(),
    );
    site.write("redis.conf", settings);
    let _redis =
        Process::spawn(Command::new("redis-server").arg("redis.conf").current_dir(site.path("")));
    until_listening(secure).await;
    let config = format!(
        "listeners:
  - address: 127.0.0.1:0
    tcp: {{pool: plain}}
    tls: {{certificates: [{{cert: front.pem, key: front.key}}], passthrough: {{back.test: secure}}}}
pools:
  plain: {{backends: [{plain}], health_check: {{}}}}
  secure: {{backends: [{secure}]}}"
    );
    let gateway = site.start(&config).await;
    let ask = async |name: &str, command: &[&str]| {
        let mut cli = Command::new("redis-cli");
        cli.args(["-h", "127.0.0.1", "-p", &gateway.address.port().to_string()]);
        cli.args(["--tls", "--sni", name, "--cacert"]).arg(gateway.site.path("ca.pem"));
        output_of(cli.args(command)).await
    };
    assert_eq!(ask("front.test", &["set", "key", "value"]).await, "OK");
    assert_eq!(ask("back.test", &["get", "key"]).await, "value");
    assert_contains(&ask("front.test", &["client", "info"]).await, &format!("laddr={plain} "));
    assert_contains(&ask("back.test", &["client", "info"]).await, &format!("laddr={secure} "));
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn nginx_reads_the_client_from_either_version_and_passes_the_health_check() {
    let (origin, server) = (Site::new(), unused_address());
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path temporary;"))
        .concat();
    origin.write(
        "nginx.conf",
        format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
            http {{ access_log off; {temporary} server {{
              listen {server} proxy_protocol;
              return 200 '$proxy_protocol_addr $proxy_protocol_server_port';
            }} }}"
        ),
    );
    let mut nginx = Command::new("nginx");
    let _nginx =
        Process::spawn(nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(origin.path("")));
    until_listening(server).await;
    for version in ["v1", "v2"] {
        let pool = format!(
            "pools: {{app: {{backends: [{server}], proxy_protocol: {version}, \
             health_check: {{path: /}}}}}}"
        );
        for way in
            ["routes: [{pool: app}]", "listeners: [{address: 127.0.0.1:0, tcp: {pool: app}}]"]
        {
            let gateway = Gateway::start(&format!("{way}\n{pool}")).await;
            assert_eq!(gateway.backend(server).await["state"], "up");
            for ip in [own_ip(), own_ip()] {
                let client = client().local_address(Some(ip.into())).build().unwrap();
                let response = client.get(format!("http://{}/", gateway.address)).send().await;
                let expected = format!("{ip} {}", gateway.address.port());
                assert_eq!(response.unwrap().text().await.unwrap(), expected);
            }
        }
    }
}
