//! Shared rate limits on a real Redis or Valkey.

use std::net::SocketAddr;
use std::process::Command;

use futures::future::join_all;
use nix::sys::signal::Signal;
use tokio::net::TcpStream;

use crate::harness::*;

/// No request is regained while a test runs.
const SHARED: &str = "per_second: 0.001, shared: true";
const FIVE_A_KEY: &str = "{respond: {}, rate_limit: {SHARED, burst: 5, key: '{header:x-key}'}}";
/// So long that a busy machine does not make a gateway decide alone.
const PATIENT: &str = "timeout: 5s";

struct Store {
    process: Process,
    program: &'static str,
    address: SocketAddr,
    site: Site,
}

impl Store {
    async fn redis() -> Self {
        Self::start("redis-server", Site::new(), unused_address(), "port PORT").await
    }

    /// `PORT` in `settings` stands for the port of `address`.
    async fn start(program: &'static str, site: Site, address: SocketAddr, settings: &str) -> Self {
        let settings = settings.replace("PORT", &address.port().to_string());
        let ip = address.ip();
        site.write("store.conf", format!("bind {ip}\nsave ''\nprotected-mode no\n{settings}\n"));
        let process = Self::spawn(program, &site, address).await;
        Self { process, program, address, site }
    }

    async fn spawn(program: &str, site: &Site, address: SocketAddr) -> Process {
        let process =
            Process::spawn(Command::new(program).arg("store.conf").current_dir(site.path("")));
        eventually("the store listens", async || TcpStream::connect(address).await.is_ok()).await;
        process
    }

    async fn restart(&mut self) {
        self.process = Self::spawn(self.program, &self.site, self.address).await;
    }

    /// `settings` are the store's other keys, and `SHARED` in `routes` stands for that constant.
    fn config(&self, settings: &str, routes: &str) -> String {
        let routes = routes.replace("SHARED", SHARED);
        let url = format!("url: 'redis://{}'", self.address);
        format!("server: {{threads: 2, store: {{{url}, {settings}}}}}\nroutes: [{routes}]")
    }

    fn query<T: redis::FromRedisValue>(&self, line: &str) -> T {
        let client = redis::Client::open(format!("redis://{}", self.address)).unwrap();
        let (name, arguments) = line.split_once(' ').unwrap();
        let arguments: Vec<_> = arguments.split(' ').collect();
        redis::cmd(name).arg(arguments).query(&mut client.get_connection().unwrap()).unwrap()
    }
}

/// Three gateways that have reached their store.
async fn fleet(config: &str, site: impl Fn() -> Site) -> Vec<Gateway> {
    let gateways = join_all((0..3).map(|_| site().start(config))).await;
    until_failing(&gateways, false).await;
    gateways
}

async fn until_failing(gateways: &[Gateway], is_failing: bool) {
    for gateway in gateways {
        gateway.until_metric("store_failing", is_failing.into()).await;
    }
}

/// Sends `count` requests with this key to each gateway, all at once, and returns how many are admitted.
async fn admitted(gateways: &[Gateway], key: &str, count: usize) -> usize {
    let request = format!("GET /|X-Key: {key}");
    let asks = (0..count).flat_map(|_| gateways).map(|gateway| gateway.ask(&request));
    let answers = join_all(asks).await;
    assert!(answers.iter().all(|answer| [200, 429].contains(&answer.status)));
    answers.iter().filter(|answer| answer.status == 200).count()
}

async fn commands(gateway: &Gateway) -> f64 {
    gateway.metric("store_commands_total").await.unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn three_gateways_admit_one_burst_and_the_store_holds_only_digests_that_expire() {
    let store = Store::redis().await;
    let mut gateways = fleet(&store.config(PATIENT, FIVE_A_KEY), Site::new).await;
    assert_eq!(admitted(&gateways, "secret-even", 10).await, 5);
    assert_eq!(admitted(&gateways[..1], "secret-uneven", 10).await, 5);
    let refused = gateways[1].ask("GET /|X-Key: secret-uneven").await;
    assert_eq!(refused.status, 429);
    assert!((900..=1_000).contains(&refused.header("retry-after").parse::<u32>().unwrap()));

    let before = commands(&gateways[1]).await;
    for _ in 0..200 {
        assert_eq!(admitted(&gateways[1..2], "secret-uneven", 1).await, 0);
    }
    assert!(commands(&gateways[1]).await < before + 20.0, "refusals reach the store");

    let mut keys: Vec<String> = store.query("KEYS *");
    keys.retain(|key| !key.ends_with("probe"));
    assert_eq!(keys.len(), 2);
    for key in keys {
        assert!(u128::from_str_radix(key.strip_prefix("evenkeel:limit:").unwrap(), 16).is_ok());
        assert!((4_900..=5_000).contains(&store.query::<i64>(&format!("TTL {key}"))));
    }

    let larger = store.config(PATIENT, &FIVE_A_KEY.replace("burst: 5", "burst: 7"));
    gateways[0].reload(&larger).await;
    gateways[1].reload(&larger).await;
    let restarted = gateways.pop().unwrap().restart(&larger).await;
    gateways.push(restarted);
    until_failing(&gateways, false).await;
    assert_eq!(admitted(&gateways, "secret-even", 10).await, 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_regains_requests_and_a_busy_one_is_served_from_a_reserve() {
    let (store, [backend]) = (Store::redis().await, backends().await);
    let routes = "{pool: app, rate_limit: {SHARED, burst: 600}},
        {path: /quick, pool: app, rate_limit: {per_second: 5, burst: 1, shared: true}}";
    let config =
        format!("{}\npools: {{app: {{backends: [{backend}]}}}}", store.config(PATIENT, routes));
    let gateways = fleet(&config, Site::new).await;
    let mut total = 0;
    for _ in 0..20 {
        total += admitted(&gateways[..1], "", 25).await + admitted(&gateways, "", 5).await;
    }
    assert!((570..=600).contains(&total), "{total}");
    for gateway in &gateways {
        eventually("a request is regained", async || gateway.ask("GET /quick").await.status == 200)
            .await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_request_that_one_limit_refuses_spends_no_other_on_any_gateway() {
    let store = Store::redis().await;
    let routes = "{path: /a, respond: {}, rate_limit: [{SHARED, burst: 3, key: all, group: g},
            {SHARED, key: '{header:x-key}'}]},
        {path: /b, respond: {}, rate_limit: {SHARED, burst: 3, key: all, group: g}},
        {path: /c, respond: {}, basic_auth: {file: htpasswd},
            rate_limit: [{SHARED, burst: 3}, {SHARED, key: '{user}'}]}";
    let with_users = || {
        let (site, secret) = (Site::new(), "{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=");
        site.write("htpasswd", format!("ann:{secret}\nbob:{secret}\n"));
        site
    };
    let gateways = fleet(&store.config(PATIENT, routes), with_users).await;
    let [ann, bob, guess] = ["YW5uOnNlY3JldA==", "Ym9iOnNlY3JldA==", "YW5uOndyb25n"]
        .map(|credentials| format!("GET /c|Authorization: Basic {credentials}"));
    let cases = [
        (0, "GET /a|X-Key: 1", 200),
        (1, "GET /a|X-Key: 1", 429),
        (2, "GET /a|X-Key: 1", 429),
        (1, "GET /a|X-Key: 2", 200),
        (2, "GET /b", 200),
        (0, "GET /b", 429),
        (0, &ann, 200),
        (1, &ann, 429),
        (1, &ann, 429),
        // The gateway that has returned two charges to the store asks behind them.
        (1, &bob, 200),
        (2, &guess, 401),
        (0, &guess, 429),
    ];
    for (index, (gateway, request, status)) in cases.into_iter().enumerate() {
        assert_eq!(gateways[gateway].ask(request).await.status, status, "case {index}");
    }
}

async fn survives_a_restart_and_a_hang(mut store: Store) {
    let gateways = fleet(&store.config(PATIENT, FIVE_A_KEY), Site::new).await;
    assert_eq!(admitted(&gateways, "before", 10).await, 5);
    store.process.kill();
    assert_eq!(admitted(&gateways, "down", 10).await, 15);
    until_failing(&gateways, true).await;
    store.restart().await;
    until_failing(&gateways, false).await;
    assert_eq!(admitted(&gateways, "restarted", 10).await, 5);

    for gateway in &gateways {
        gateway.reload(&store.config("timeout: 200ms", FIVE_A_KEY)).await;
    }
    until_failing(&gateways, false).await;
    store.process.signal(Signal::SIGSTOP);
    assert_eq!(admitted(&gateways, "hanging", 10).await, 15);
    until_failing(&gateways, true).await;
    assert_contains(&gateways[0].cli("status").await.1, "alone: no answer within");
    let timeouts = async || gateways[0].metric(r#"store_fallbacks_total{cause="timeout"}"#).await;
    let before = timeouts().await;
    assert_eq!(admitted(&gateways, "known to hang", 10).await, 15);
    assert_eq!(timeouts().await, before, "requests still wait for the store");
    store.process.signal(Signal::SIGCONT);
    until_failing(&gateways, false).await;
    assert_eq!(admitted(&gateways, "woken", 10).await, 5);
    assert!(!gateways[0].cli("status").await.1.contains("store"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn gateways_limit_alone_while_redis_is_down_or_hangs_and_then_together_again() {
    survives_a_restart_and_a_hang(Store::redis().await).await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn gateways_limit_alone_while_valkey_is_down_or_hangs_and_then_together_again() {
    let store = Store::start("valkey-server", Site::new(), unused_address(), "port PORT").await;
    survives_a_restart_and_a_hang(store).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_that_is_slow_or_full_counts_as_failing() {
    let store = Store::redis().await;
    let gateway = Gateway::start(&store.config("timeout: 50ms", FIVE_A_KEY)).await;
    let mut number = 0;
    eventually("the store is found slow", async || {
        number += 1;
        store.query::<()>("CLIENT PAUSE 120");
        assert_eq!(gateway.ask(&format!("GET /|X-Key: {number}")).await.status, 200);
        gateway.process.output().contains("its answers take more than 50ms")
    })
    .await;
    gateway.until_metric("store_failing", 0.0).await;

    store.query::<()>("CONFIG SET maxmemory 1");
    gateway.until_logged("maxmemory").await;
    assert_eq!(gateway.metric("store_failing").await, Some(1.0));
    store.query::<()>("CONFIG SET maxmemory 0");
    gateway.until_metric("store_failing", 0.0).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn tls_a_user_and_a_rotated_password_work_and_an_untrusted_store_is_not_used() {
    let (site, ca) = (Site::new(), Authority::new());
    ca.issue(&site, "store", &["store.test"]);
    // The user has the rights that the manual lists.
    let settings = "port 0\ntls-port PORT\ntls-cert-file store.pem\ntls-key-file store.key
        tls-ca-cert-file ca.pem\nuser default off
        user gate on >s3cret-new ~evenkeel:* +evalsha +script|load +time +mget +set +select";
    let store = Store::start("redis-server", site, unused_address(), settings).await;
    let keys =
        "password_file: password, tls: {ca: ca.pem, sni: store.test, cert: own.pem, key: own.key}";
    let config = (store.config(&format!("{PATIENT}, {keys}"), FIVE_A_KEY))
        .replace(&format!("//{}", store.address), &format!("//gate@{}/3", store.address));
    let start = || {
        let site = Site::new();
        ca.issue(&site, "own", &["gateway.test"]).write("password", "s3cret-old\n");
        site.start(&config)
    };
    let gateways = [start().await, start().await];
    for gateway in &gateways {
        gateway.until_logged("WRONGPASS").await;
        assert!(!gateway.process.output().contains("s3cret"));
        gateway.site.write("password", "s3cret-new\r\n");
    }
    until_failing(&gateways, false).await;
    assert_eq!(admitted(&gateways, "a", 10).await, 5);

    gateways[0].reload(&config.replace("sni: store.test", "sni: other.test")).await;
    gateways[0].until_logged("TLS failed: invalid peer certificate").await;
    assert_eq!(gateways[0].metric("store_failing").await, Some(1.0));
}
