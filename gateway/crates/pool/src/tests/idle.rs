//! Pools without requests.

use super::*;

async fn publishes_within(rig: &Rig, seconds: u64) -> bool {
    let mut publications = rig.pool.publications();
    tokio::time::timeout(Duration::from_secs(seconds), publications.changed()).await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn an_idle_pool_is_suspended_and_requests_resume_it_with_the_right_rate() {
    let rig = Rig::new("", &[PLAIN]).await;
    // The first round is for a pool that has never had a request.
    for idle_millis in [3_500, 130_000] {
        sleep(Duration::from_millis(idle_millis)).await;
        assert!(!publishes_within(&rig, 30).await);
        let snapshot = rig.pool.snapshot.load_full();
        for _ in 0..10 {
            snapshot.lease(&[], None, Instant::now()).unwrap().responded(200, Instant::now());
        }
        sleep(Duration::from_millis(1_100)).await;
        assert_eq!(snapshot.members[0].backend.qps(), 2.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_in_flight_keeps_its_pool_from_being_suspended() {
    let rig = Rig::new("", &[PLAIN]).await;
    let _lease = rig.pool.snapshot.load().lease(&[], None, Instant::now()).unwrap();
    sleep(Duration::from_secs(130)).await;
    for _ in 0..2 {
        assert!(publishes_within(&rig, 11).await);
    }
}
