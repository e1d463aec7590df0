use std::ops::Range;

use super::*;

/// A checked pool whose backends, on `ports`, have passed.
async fn checked(settings: &str, ports: u16) -> Rig {
    let settings = format!("algorithm: swrr, health_check: {{}}, {settings}");
    let rig = Rig::new(&settings, &vec![PLAIN; ports.into()]).await;
    rig.probe(0..ports, true).await;
    rig
}

impl Rig {
    async fn probe(&self, ports: Range<u16>, is_healthy: bool) {
        ports.for_each(|port| self.set_health(port, is_healthy));
        self.pool.settled().await;
    }

    async fn swap_to(&self, ports: impl IntoIterator<Item = u16>) {
        self.list(ports.into_iter().map(|port| (port, PLAIN))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn old_backends_leave_one_by_one_as_new_ones_pass() {
    let rig = checked("", 3).await;
    rig.swap_to(3..6).await;
    assert_eq!((rig.state(0), rig.distribute(3)), ("handover", [1, 1, 1, 0, 0, 0]));
    rig.probe(3..6, false).await;
    assert_eq!(rig.distribute(3), [1, 1, 1, 0, 0, 0]);
    rig.probe(4..5, true).await;
    assert_eq!(rig.distribute(3), [1, 1, 0, 0, 1, 0]);
    rig.probe(3..6, true).await;
    assert_eq!(rig.distribute(3), [0, 0, 0, 1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn the_first_of_many_new_backends_starts_at_its_final_share() {
    let rig = checked("", 2).await;
    rig.swap_to(2..11).await;
    rig.probe(2..3, true).await;
    assert_eq!(rig.distribute(9), [4, 4, 1]);
}

#[tokio::test(start_paused = true)]
async fn an_old_backend_gets_no_more_than_its_former_share() {
    let rig = checked("", 3).await;
    rig.swap_to(1..20).await;
    assert_eq!(rig.distribute(3), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn it_ends_on_time_or_for_a_backend_that_fails_or_is_drained() {
    let rig = checked("handover: 10s", 3).await;
    rig.swap_to(3..6).await;
    rig.probe(3..6, false).await;
    rig.overrides.edit("app", address(0), |set| set.drain = true);
    rig.probe(1..2, false).await;
    sleep(Duration::from_millis(9_900)).await;
    assert_eq!(rig.distribute(3), [0, 0, 3]);
    sleep(Duration::from_millis(101)).await;
    assert!(rig.lease().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_removal_is_immediate_without_a_recent_newcomer_or_when_turned_off() {
    let rig = checked("", 3).await;
    rig.swap_to(0..4).await;
    rig.probe(3..4, false).await;
    sleep(Duration::from_secs(31)).await;
    rig.swap_to(1..4).await;
    assert_eq!(rig.distribute(2), [0, 1, 1]);

    let rig = checked("handover: 0s", 1).await;
    rig.swap_to([1]).await;
    assert_eq!(rig.distribute(1), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_swap_in_two_steps_has_its_whole_time_from_the_removal() {
    for pause in [7, 60] {
        let rig = checked("handover: 10s", 2).await;
        rig.swap_to(0..4).await;
        rig.probe(2..4, false).await;
        sleep(Duration::from_secs(pause)).await;
        rig.swap_to(2..4).await;
        sleep(Duration::from_millis(9_900)).await;
        assert_eq!(rig.distribute(2), [1, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn kubernetes_and_a_replaced_source_hand_nothing_over() {
    let mut rig = checked("", 1).await;
    for (port, is_new_source) in [(1, true), (2, false)] {
        if is_new_source {
            rig.source = Arc::new(SourceState::new("kubernetes", String::new(), false));
            rig.pool.offer(&rig.source, [(address(port), PLAIN)].into()).unwrap();
            rig.configure("health_check: {}");
        }
        rig.swap_to([port]).await;
        assert_eq!(rig.pool.snapshot.load().members.len(), 1);
        rig.probe(port..port + 1, true).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollback_finds_the_old_backends_still_healthy() {
    let rig = checked("", 2).await;
    rig.swap_to(2..4).await;
    rig.swap_to(0..2).await;
    assert_eq!(([rig.state(0), rig.state(1)], rig.distribute(2)), (["up"; 2], [1, 1, 0, 0]));
}
