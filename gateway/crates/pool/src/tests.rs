//! Whole pools, on a paused clock.

mod handover;
mod idle;
mod sick_backends;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use evenkeel_algorithms::Weights;
use evenkeel_config::{Address, Algorithm, BackendParams, Config};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::*;

struct Rig {
    pool: Arc<Pool>,
    source: Arc<SourceState>,
    overrides: Arc<Overrides>,
    _reconciler: AbortOnDropHandle<()>,
}

fn address(port: u16) -> Address {
    Address::Ip(SocketAddr::from(([127, 0, 0, 1], port)))
}

fn port_of(backend: &Backend) -> u16 {
    let Address::Ip(address) = backend.address else { unreachable!() };
    address.port()
}

fn weighing(weight: u16) -> BackendParams {
    BackendParams { weight, ..BackendParams::default() }
}

const PLAIN: BackendParams = BackendParams {
    weight: 1,
    rank: 0,
    down: false,
    max_conns: 0,
    zone: None,
    overrides_weight: false,
};
/// Keeps RALB from holding newcomers back on its own account.
const NO_CLIMB: &str = "ralb: {max_ratio: 1}";
const BACKUP: BackendParams = BackendParams { rank: 1, ..PLAIN };

impl Rig {
    /// A pool that is serving, whose backends are on ports 0, 1, 2 and so on.
    async fn new(settings: &str, params: &[BackendParams]) -> Self {
        let overrides = Arc::<Overrides>::default();
        let (pool, _reconciler) = Pool::start("app", overrides.clone());
        let rig = Self {
            pool,
            source: Arc::new(SourceState::new("file", String::new(), false)),
            overrides,
            _reconciler,
        };
        rig.pool.mark_serving();
        rig.configure(settings);
        rig.list((0..).zip(params.iter().copied())).await;
        rig.pool.mark_initialized();
        rig
    }

    fn configure(&self, settings: &str) {
        let file = format!(
            "{{listeners: [{{address: '127.0.0.1:0'}}], routes: [{{pool: app}}], \
             pools: {{app: {{backends: ['a:1'], {settings}}}}}}}"
        );
        let mut config = Config::parse(file.as_bytes(), Path::new("")).unwrap();
        self.pool.configure(
            config.pools.remove("app").unwrap(),
            vec![self.source.clone()],
            InitialHealth::new(),
        );
    }

    async fn list(&self, backends: impl IntoIterator<Item = (u16, BackendParams)>) {
        let listed = backends.into_iter().map(|(port, params)| (address(port), params)).collect();
        self.pool.offer(&self.source, listed).unwrap();
        self.pool.settled().await;
    }

    fn lease(&self) -> Option<Lease> {
        self.pool.snapshot.load().lease(&[], None, Instant::now())
    }

    fn lease_on(&self, port: u16) -> Lease {
        self.pool.snapshot.load().take(&self.member(port), None, Instant::now()).unwrap()
    }

    /// How many of `requests` each of the first `N` ports gets.
    fn distribute<const N: usize>(&self, requests: usize) -> [usize; N] {
        let mut counts = [0; N];
        for _ in 0..requests {
            let port = port_of(self.lease().unwrap().backend());
            counts.get_mut(usize::from(port)).into_iter().for_each(|count| *count += 1);
        }
        counts
    }

    fn member(&self, port: u16) -> Member {
        self.pool.snapshot.load().member(address(port)).unwrap().clone()
    }

    fn state(&self, port: u16) -> &'static str {
        self.pool.snapshot.load().state(&self.member(port), Instant::now()).0
    }

    fn set_health(&self, port: u16, is_healthy: bool) {
        let unhealthy = Health::Unhealthy { passed_in_a_row: 0, cause: String::new() };
        self.member(port)
            .backend
            .update_health(|_| if is_healthy { Health::PRESUMED } else { unhealthy });
        self.pool.wake();
    }

    async fn fail(&self, port: u16, times: usize) {
        for _ in 0..times {
            let mut lease = self.lease_on(port);
            self.pool.record_failure(&mut lease, Fault::Broken, &self.pool.snapshot.load().config);
        }
        self.pool.settled().await;
    }
}

/// Within five standard deviations of independent draws.
#[track_caller]
fn assert_about<const N: usize>(counts: [usize; N], due: [usize; N]) {
    let near =
        |(&count, due): (&usize, usize)| count.abs_diff(due) as f64 <= 5.0 * (due as f64).sqrt();
    assert!(counts.iter().zip(due).all(near), "{counts:?}, where {due:?} are due");
}

#[tokio::test(start_paused = true)]
async fn survivors_get_their_shares_under_periodic_churn() {
    for algorithm in Algorithm::value_variants() {
        for requests_a_change in [1, 2, 5] {
            let rig =
                Rig::new(&format!("algorithm: {}, {NO_CLIMB}", algorithm.name()), &[PLAIN]).await;
            let mut counts = [0; 4];
            for change in 0..4_000 / requests_a_change {
                let survivors =
                    [(0, weighing(1)), (1, weighing(1)), (2, weighing(2)), (3, weighing(3))];
                rig.list(survivors.into_iter().chain([(10 + change as u16 % 2, PLAIN)])).await;
                let sent = rig.distribute::<4>(requests_a_change);
                counts.iter_mut().zip(sent).for_each(|(count, more)| *count += more);
            }
            let is_weighted = algorithm.definition().weights != Weights::Equal;
            assert_about(counts, if is_weighted { [500, 500, 1_000, 1_500] } else { [800; 4] });
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_cycle_is_in_force_at_once_and_exact_once_built() {
    let rig = Rig::new("", &[PLAIN]).await;
    rig.list([(1, weighing(30_001)), (2, weighing(10_000))]).await;
    assert_about(rig.distribute(4_000), [0, 3_000, 1_000]);
    while rig.pool.snapshot.load().tiers[0].1.is_interim {
        sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(rig.distribute(40_001), [0, 30_001, 10_000]);
}

#[tokio::test(start_paused = true)]
async fn each_newcomer_ramps_on_its_own_clock() {
    for algorithm in Algorithm::value_variants() {
        let rig = Rig::new(
            &format!("slow_start: 10s, algorithm: {}, {NO_CLIMB}", algorithm.name()),
            &[PLAIN],
        )
        .await;
        rig.list([(0, PLAIN), (1, PLAIN)]).await;
        sleep(Duration::from_secs(3)).await;
        rig.list([(0, PLAIN), (1, PLAIN), (2, PLAIN)]).await;
        sleep(Duration::from_secs(2)).await;
        assert_about(rig.distribute(17_000), [10_000, 5_000, 2_000]);
        sleep(Duration::from_secs(5)).await;
        assert_about(rig.distribute(27_000), [10_000, 10_000, 7_000]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_recovered_backend_ramps_but_a_reweighted_one_does_not() {
    let rig = Rig::new("slow_start: 10s, passive_health: {fail_timeout: 5s}", &[PLAIN; 2]).await;
    rig.fail(1, 5).await;
    sleep(Duration::from_secs(5 + 2)).await;
    rig.list([(0, weighing(2)), (1, PLAIN)]).await;
    assert_about(rig.distribute(11_000), [10_000, 1_000]);
}

#[tokio::test(start_paused = true)]
async fn ejection_backs_off_and_is_forgiven_in_time() {
    let rig = Rig::new("", &[PLAIN; 2]).await;
    let seconds_out = async || {
        rig.fail(1, 4).await;
        assert_eq!(rig.state(1), "up");
        rig.fail(1, 1).await;
        assert_eq!(rig.distribute(10), [10, 0]);
        let start = Instant::now();
        while rig.state(1) == "ejected" {
            sleep(Duration::from_millis(100)).await;
        }
        start.elapsed().as_secs()
    };
    for expected in [10, 20, 40, 80, 160, 160] {
        assert_eq!(seconds_out().await, expected);
    }
    sleep(Duration::from_secs(161)).await;
    assert_eq!(seconds_out().await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_success_clears_the_failures_before_it() {
    let rig = Rig::new("", &[PLAIN; 2]).await;
    rig.fail(1, 4).await;
    rig.lease_on(1).responded(200, Instant::now());
    rig.fail(1, 4).await;
    assert_eq!(rig.state(1), "up");
}

#[tokio::test(start_paused = true)]
async fn the_cap_on_ejections_holds_when_the_pool_shrinks() {
    let rig = Rig::new("", &[PLAIN; 4]).await;
    for port in 0..4 {
        rig.fail(port, 5).await;
    }
    assert_eq!([0, 1, 2, 3].map(|port| rig.state(port)), ["ejected", "ejected", "up", "up"]);
    rig.list([(0, PLAIN)]).await;
    assert_eq!(rig.distribute(3), [3]);
}

#[tokio::test(start_paused = true)]
async fn leaving_and_rejoining_does_not_end_an_ejection() {
    let rig = Rig::new("", &[PLAIN; 2]).await;
    rig.fail(1, 5).await;
    rig.list([(0, PLAIN)]).await;
    sleep(Duration::from_secs(3)).await;
    rig.list([(0, PLAIN), (1, PLAIN)]).await;
    assert_eq!(rig.state(1), "ejected");
}

#[tokio::test(start_paused = true)]
async fn unprobed_primaries_serve_after_verified_ones_and_before_backups() {
    let rig = Rig::new("health_check: {}", &[PLAIN, PLAIN, BACKUP]).await;
    for (port, is_healthy, expected) in
        [(2, true, [3, 3, 0]), (0, true, [6, 0, 0]), (0, false, [0, 6, 0]), (1, false, [0, 0, 6])]
    {
        rig.set_health(port, is_healthy);
        rig.pool.settled().await;
        assert_eq!(rig.distribute(6), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn health_counts_before_the_reconciler_has_run() {
    let rig = Rig::new("health_check: {}", &[PLAIN; 2]).await;
    rig.set_health(0, true);
    rig.set_health(1, false);
    rig.pool.settled().await;
    rig.set_health(0, false);
    rig.set_health(1, true);
    assert_eq!(rig.distribute(4), [0, 4]);
}

#[tokio::test(start_paused = true)]
async fn panic_ignores_health_but_not_the_operator() {
    let rig = Rig::new("health_check: {}, panic_threshold_percent: 50", &[PLAIN; 5]).await;
    rig.overrides.edit("app", address(4), |set| set.drain = true);
    (0..5).for_each(|port| rig.set_health(port, port < 2));
    rig.pool.settled().await;
    assert_eq!(rig.distribute(8), [4, 4, 0, 0, 0]);
    rig.set_health(1, false);
    rig.pool.settled().await;
    assert_eq!(rig.distribute(8), [2, 2, 2, 2, 0]);
}

#[tokio::test(start_paused = true)]
async fn removing_the_check_readmits_what_it_had_failed() {
    let rig = Rig::new("health_check: {}", &[PLAIN; 2]).await;
    rig.set_health(0, false);
    rig.configure("");
    rig.pool.settled().await;
    assert_eq!(rig.distribute(4), [2, 2]);
}

#[tokio::test(start_paused = true)]
async fn max_conns_spills_to_backups_and_then_refuses() {
    let rig = Rig::new(
        "",
        &[BackendParams { max_conns: 2, ..PLAIN }, BackendParams { max_conns: 1, ..BACKUP }],
    )
    .await;
    let mut held: Vec<Lease> = std::iter::from_fn(|| rig.lease()).take(9).collect();
    assert_eq!(held.iter().map(|l| port_of(l.backend())).collect::<Vec<_>>(), [0, 0, 1]);
    held.remove(0);
    assert_eq!(rig.distribute(5), [5, 0]);
}

#[tokio::test(start_paused = true)]
async fn qps_spans_five_seconds_and_reading_it_changes_nothing() {
    let rig = Rig::new("", &[PLAIN]).await;
    sleep(Duration::from_millis(10_500)).await;
    for _ in 0..6 {
        rig.distribute::<1>(40);
        sleep(Duration::from_secs(1)).await;
    }
    assert_eq!([(); 3].map(|()| rig.member(0).backend.qps().round()), [40.0; 3]);
    sleep(Duration::from_secs(5)).await;
    assert_eq!(rig.member(0).backend.qps(), 0.0);
}

#[tokio::test(start_paused = true)]
async fn an_override_lapses_after_ten_minutes_of_absence_in_a_row() {
    let overrides = Overrides::default();
    overrides.edit("app", address(1), |set| set.drain = true);
    let start = Instant::now();
    let expires = |minute: u64, is_present| {
        overrides.expire(start + Duration::from_mins(minute), |_, _| is_present)
    };
    assert!(!expires(0, false) && !expires(9, true) && !expires(10, false) && !expires(19, false));
    assert!(expires(20, false));
    assert_eq!(overrides.all(), []);
}

#[tokio::test(start_paused = true)]
async fn an_unreachable_backend_takes_the_place_of_one_that_a_request_broke() {
    let rig = Rig::new("", &[PLAIN, BACKUP]).await;
    rig.fail(0, 5).await;
    let retry = rig.pool.snapshot.load().lease(&[address(1)], None, Instant::now());
    assert_eq!((rig.state(0), retry.unwrap().backend().address), ("ejected", address(0)));
    for _ in 0..5 {
        rig.pool.record_failure(
            &mut rig.lease().unwrap(),
            Fault::Unreachable,
            &rig.pool.snapshot.load().config,
        );
    }
    rig.pool.settled().await;
    assert_eq!([rig.state(0), rig.state(1)], ["up", "ejected"]);
}

#[tokio::test(start_paused = true)]
async fn timeouts_from_before_a_recovery_eject_nobody() {
    let rig = Rig::new("", &[PLAIN; 2]).await;
    let take = || rig.lease_on(1);
    let hung: Vec<Lease> = (0..9).map(|_| take()).collect();
    sleep(Duration::from_secs(1)).await;
    take().responded(200, Instant::now());
    for mut lease in hung {
        rig.pool.record_failure(&mut lease, Fault::Timeout, &rig.pool.snapshot.load().config);
    }
    rig.pool.settled().await;
    assert_eq!(rig.state(1), "up");
}

#[tokio::test(start_paused = true)]
async fn booting_newcomers_cause_no_panic_and_nobody_ramps_in_one() {
    let rig =
        Rig::new("health_check: {}, panic_threshold_percent: 60, slow_start: 1h", &[PLAIN; 2])
            .await;
    (0..2).for_each(|port| rig.set_health(port, true));
    rig.list((0..5).map(|port| (port, PLAIN))).await;
    (2..5).for_each(|port| rig.set_health(port, false));
    rig.pool.settled().await;
    assert_eq!(rig.distribute::<2>(100).iter().sum::<usize>(), 100);
    rig.set_health(1, false);
    rig.pool.settled().await;
    assert_eq!(rig.distribute(100), [50, 50]);
}

#[tokio::test(start_paused = true)]
async fn the_probe_schedule_comes_round_to_everyone_however_fast_newcomers_arrive() {
    let rig = Rig::new("", &[PLAIN; 2]).await;
    let (mut probe_scheduler, mut turns) = (ProbeScheduler::default(), 0);
    for second in 0..60 {
        rig.list([(0, PLAIN), (10 + second, PLAIN), (11 + second, PLAIN)]).await;
        while let NextProbe::Now(backend) =
            probe_scheduler.next(&rig.pool.snapshot.load(), Duration::from_secs(6), 500)
        {
            turns += usize::from(port_of(&backend) == 0);
        }
        sleep(Duration::from_secs(1)).await;
    }
    assert!(turns >= 9, "{turns} turns in 10 periods");
}

#[tokio::test(start_paused = true)]
async fn backends_that_are_down_do_not_excuse_an_empty_answer() {
    let rig = Rig::new("", &[PLAIN]).await;
    let own = Arc::new(SourceState::new("backends", String::new(), false));
    rig.pool.configure(Arc::default(), vec![own.clone(), rig.source.clone()], InitialHealth::new());
    for (params, is_taken) in [(BackendParams { down: true, ..PLAIN }, false), (PLAIN, true)] {
        rig.pool.offer(&own, [(address(9), params)].into()).unwrap();
        assert_eq!(rig.pool.offer(&rig.source, Arc::default()).is_ok(), is_taken);
    }
}
