//! Two sides of four backends, of which one is listed, and what has been done to each backend.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::seq::IteratorRandom;

use super::slow_clients::SLOW_BODY;
use crate::harness::*;

/// Each change returns what to count it under. This one was not possible.
pub const NOTHING: &str = "nothing";
const SIDE: usize = 4;
/// A request's three attempts then always reach a sound backend.
const MAX_BROKEN: usize = 2;

pub struct Fleet {
    backends: [Backend; 2 * SIDE],
    listed: Range<usize>,
    /// Each backend that is broken now, and since when. Oldest first.
    broken: Vec<(usize, Instant)>,
    outages: Vec<(usize, Range<Instant>)>,
    /// The path of each POST that any backend got.
    posts: Arc<Mutex<Vec<String>>>,
}

impl Fleet {
    pub async fn start() -> Self {
        let (broken, outages, posts) = Default::default();
        let fleet = Self { backends: backends().await, listed: 0..SIDE, broken, outages, posts };
        (0..2 * SIDE).for_each(|index| fleet.answer(index, Reply::ok()));
        fleet
    }

    pub fn listing(&self) -> String {
        list(&self.backends[self.listed.clone()])
    }

    /// It passes its health check whatever it answers to requests.
    fn answer(&self, index: usize, reply: Reply) {
        let posts = self.posts.clone();
        self.backends[index].behave(move |request| {
            posts.lock().extend((request.method == "POST").then(|| request.path.clone()));
            match (&*request.method, request.path.starts_with("/slow/")) {
                _ if request.path == "/healthz" => Reply::ok(),
                ("GET", true) => reply.clone().body(&**SLOW_BODY),
                (_, true) if request.body != SLOW_BODY.as_bytes() => Reply::status(422),
                _ => reply.clone(),
            }
        });
    }

    fn break_one(&mut self, rng: &mut impl rand::Rng) -> Option<usize> {
        let is_sound = |index: &usize| self.broken.iter().all(|(other, _)| other != index);
        let index = self.listed.clone().filter(is_sound).choose(rng);
        let index = index.filter(|_| self.broken.len() < MAX_BROKEN)?;
        self.broken.push((index, Instant::now()));
        Some(index)
    }

    pub async fn kill_one(&mut self, rng: &mut impl rand::Rng) -> &'static str {
        let Some(index) = self.break_one(rng) else { return NOTHING };
        self.backends[index].stop().await;
        "deaths"
    }

    pub fn hang_one(&mut self, rng: &mut impl rand::Rng) -> &'static str {
        let Some(index) = self.break_one(rng) else { return NOTHING };
        self.answer(index, Reply::never());
        "hangs"
    }

    pub async fn heal_one(&mut self) -> &'static str {
        if self.broken.is_empty() {
            return NOTHING;
        }
        let (index, since) = self.broken.remove(0);
        self.backends[index].stop().await;
        self.answer(index, Reply::ok());
        self.backends[index].restart().await;
        self.outages.push((index, since..Instant::now()));
        "returns"
    }

    /// Lists the other side, which begins to listen half a second later. That excuses no failure.
    pub async fn swap(&mut self, gateway: &Gateway) -> &'static str {
        // Only a sound side can carry the traffic through a handover.
        while self.heal_one().await != NOTHING {}
        for backend in &self.backends[self.listed.clone()] {
            eventually("it is checked again", async || {
                gateway.backend(backend).await["state"] != "unhealthy"
            })
            .await;
        }
        self.listed = if self.listed.start == 0 { SIDE..2 * SIDE } else { 0..SIDE };
        for index in self.listed.clone() {
            self.backends[index].stop().await;
        }
        gateway.site.write("app.yaml", self.listing());
        tokio::time::sleep(Duration::from_millis(500)).await;
        for index in self.listed.clone() {
            self.backends[index].restart().await;
        }
        let listed = self.backends[self.listed.clone()].iter();
        gateway.until_members(&listed.map(|backend| backend as _).collect::<Vec<_>>()).await;
        "swaps"
    }

    pub fn was_broken(&self, address: &str, during: &Range<Instant>) -> bool {
        let ongoing = self.broken.iter().map(|&(index, since)| (index, since..during.end));
        self.outages.iter().cloned().chain(ongoing).any(|(index, outage)| {
            self.backends[index].to_string() == address
                && outage.start <= during.end
                && during.start <= outage.end
        })
    }

    pub fn assert_no_post_ran_twice(&self) {
        let (posts, mut seen) = (self.posts.lock(), HashSet::new());
        assert!(!posts.is_empty());
        assert_eq!(posts.iter().find(|&path| !seen.insert(path)), None);
    }
}
