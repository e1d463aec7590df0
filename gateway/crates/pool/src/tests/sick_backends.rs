use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// What becomes of an attempt, and after how many milliseconds. `None` is a client that gives up.
type End = (Option<u16>, u64);

/// Sends 100 requests a second to ten backends. `end` is given the backend's port, the request's number
/// and a number from 0 to 1. Returns the ports that were ever ejected, with the second of the first time,
/// and how many requests port 0 got.
async fn run(
    settings: &str,
    seconds: u64,
    key: fn(u64) -> u64,
    end: impl Fn(u16, u64, f64) -> End,
) -> (Vec<(u16, u64)>, u64) {
    let (rig, mut rng) = (Rig::new(settings, &[PLAIN; 10]).await, SmallRng::seed_from_u64(1));
    let (mut ejected, mut to_first) = (Vec::new(), 0);
    for request in 0..seconds * 100 {
        let key = key(request).to_be_bytes();
        let mut lease = rig.pool.snapshot.load().lease(&[], Some(&key), Instant::now()).unwrap();
        let port = port_of(lease.backend());
        to_first += u64::from(port == 0);
        let (status, millis) = end(port, request, rng.random());
        tokio::spawn(async move {
            sleep(Duration::from_millis(millis)).await;
            status.into_iter().for_each(|status| lease.responded(status, Instant::now()));
        });
        sleep(Duration::from_millis(10)).await;
        for port in (0..10).filter(|&port| rig.member(port).is_ejected()) {
            if ejected.iter().all(|&(known, _)| known != port) {
                ejected.push((port, request / 100));
            }
        }
    }
    (ejected, to_first)
}

const FINE: End = (Some(200), 20);
const GIVEN_UP: End = (None, 1_000);

#[tokio::test(start_paused = true)]
async fn a_hung_backend_is_ejected_within_seconds_whether_or_not_clients_give_up() {
    for algorithm in Algorithm::value_variants() {
        for hang in [GIVEN_UP, (None, 60_000)] {
            let end = |port, request, _| if port == 0 && request >= 300 { hang } else { FINE };
            let (ejected, to_first) =
                run(&format!("algorithm: {}", algorithm.name()), 15, |n| n, end).await;
            // An algorithm that goes by load may stop sending to it before there is enough to go on.
            let is_avoided = ejected.iter().all(|&(port, _)| port == 0) && to_first < 80;
            assert!(
                is_avoided || matches!(ejected[..], [(0, 3..=10)]),
                "{algorithm:?}: {ejected:?}, {to_first}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_whole_pool_shares_ejects_nobody() {
    type Behaviour = fn(u16, u64, f64) -> End;
    let cases: [(&str, Behaviour); 6] = [
        ("clients cancel at random", |_, _, chance| if chance < 0.4 { (None, 10) } else { FINE }),
        ("long polls", |_, _, chance| (Some(200), 5_000 + (chance * 25e3) as u64)),
        ("a slow route", |_, _, chance| if chance < 0.3 { (None, 20_000) } else { FINE }),
        ("all are slow at first", |port, _, _| (Some(200), 2_900 + 40 * u64::from(port))),
        (
            "an outage",
            |_, request, _| if (500..2_000).contains(&request) { GIVEN_UP } else { FINE },
        ),
        ("all answer 503", |_, request, _| (Some(if request < 500 { 200 } else { 503 }), 1)),
    ];
    for (case, end) in cases {
        for algorithm in ["vnswrr", "random", "least_conn", "hash"] {
            let settings = format!("algorithm: {algorithm}, passive_health: {{outliers: true}}");
            assert_eq!(run(&settings, 40, |n| n, end).await.0, [], "{case}, under {algorithm}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn bad_requests_in_step_with_the_rotation_eject_nobody() {
    for bad in [GIVEN_UP, (None, 8_000), (Some(500), 1)] {
        for (algorithm, period) in [("vnswrr", 10), ("swrr", 5), ("round_robin", 10)] {
            let settings = format!("algorithm: {algorithm}, passive_health: {{outliers: true}}");
            let end = |_, request, _| if request % period == 0 { bad } else { FINE };
            assert_eq!(run(&settings, 40, |n| n, end).await.0, [], "{bad:?}, {algorithm}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_clients_bad_requests_do_not_eject_the_backend_that_its_key_leads_to() {
    for bad in [GIVEN_UP, (Some(500), 1)] {
        let settings = "algorithm: hash, passive_health: {outliers: true}";
        let end = |_, request, _| if request % 4 == 0 { bad } else { FINE };
        assert_eq!(run(settings, 20, |n| n % 4, end).await.0, []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_fails_fast_draws_no_extra_traffic_and_is_an_outlier() {
    let end = |port, _, _| if port == 0 { (Some(503), 0) } else { (Some(200), 200) };
    let (ejected, to_first) = run("algorithm: least_conn", 20, |n| n, end).await;
    assert!(ejected.is_empty() && to_first <= 200, "{to_first} of 2,000");
    for algorithm in Algorithm::value_variants() {
        let settings =
            format!("algorithm: {}, passive_health: {{outliers: true}}", algorithm.name());
        // Least connections sends it about a request a second, so the evidence comes slowly.
        let (ejected, to_first) = run(&settings, 25, |n| n, end).await;
        // `adaptive` sends it too few to judge.
        let is_avoided = *algorithm == Algorithm::Adaptive && to_first <= 25;
        assert!(
            is_avoided || matches!(ejected[..], [(0, _)]),
            "{algorithm:?}: {ejected:?}, {to_first}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_cap_holds_for_hung_backends() {
    let end = |port, _, _| if port < 3 { GIVEN_UP } else { FINE };
    let (ejected, _) = run("passive_health: {max_ejected_percent: 20}", 11, |n| n, end).await;
    assert_eq!(ejected.len(), 2);
}
