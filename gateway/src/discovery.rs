//! Service discovery: one task a source keeps that source's [`SourceState`] current.
//!
//! A source is a [`Feed`] of lists. Host names in any list are resolved here, each on its own TTL. In a
//! supplied server, Kubernetes sources have no task, and read from [`SharedSlices`].

mod at_most;
mod consul;
mod dns;
mod feed;
mod file;
mod hosts;
mod http;
mod kubernetes;
mod names;
mod resolver;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{DnsServer, Endpoint, Entry, ListFormat, SourceConfig};
use evenkeel_pool::{Pool, SourceState};
use futures::{StreamExt, stream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::feed::{Feed, Fixed};
pub use self::hosts::Hosts;
pub use self::kubernetes::shared::SharedSlices;
use self::kubernetes::shared::Subscription;
use self::names::{KnownAddresses, Names};
use self::resolver::{Family, Resolver};

/// How long a list waits for its new names, so that it takes effect whole. A first list has nothing
/// to serve meanwhile.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RESOLVE_TIMEOUT: Duration = Duration::from_millis(500);

/// All that defines a source. One whose definition is unchanged runs on through a reload.
#[derive(Clone, PartialEq)]
pub struct Definition {
    pub origin: Origin,
    pub dns_servers: Vec<DnsServer>,
    /// Whether a registry's failing instances are listed, as down. `prefer_zone` needs to count them.
    pub lists_failing: bool,
}

impl Definition {
    /// The source's list, if that is in the configuration and has no name to resolve.
    fn constant_list(&self) -> Option<&[Entry]> {
        let Origin::Backends(entries) = &self.origin else { return None };
        let has_names = entries.iter().any(|entry| matches!(entry.endpoint, Endpoint::Name(..)));
        (!has_names).then_some(entries)
    }

    fn complete(&self, list: &mut Vec<Entry>) {
        let source = match &self.origin {
            Origin::Backends(_) => return,
            Origin::Discovery(source) => source,
            // The first entry for an address counts, and a drain must not be lost.
            Origin::Overrides(_) => return list.sort_by_key(|entry| !entry.params.down),
        };
        // A list of nothing but failing instances falls under `allow_empty`.
        if source.judges_health()
            && (!self.lists_failing || list.iter().all(|entry| entry.params.down))
        {
            list.retain(|entry| !entry.params.down);
        }
        list.iter_mut().for_each(|entry| source.complete(&mut entry.params));
    }
}

#[derive(Clone, PartialEq)]
pub enum Origin {
    Backends(Vec<Entry>),
    Discovery(SourceConfig),
    Overrides(SourceConfig),
}

/// A running source. It stops when dropped.
pub struct Source {
    pub definition: Definition,
    pub state: Arc<SourceState>,
    family: Family,
    known: KnownAddresses,
    has_tried: watch::Receiver<bool>,
    _input: Input,
}

/// What keeps a source current, until it is dropped.
enum Input {
    /// A list of addresses in the configuration needs nothing.
    Nothing,
    Feed {
        _task: AbortOnDropHandle<()>,
    },
    Slices {
        _subscription: Subscription,
    },
}

impl Source {
    /// Names start with the addresses that `predecessors` had for them, so an edit while DNS is down
    /// loses nothing. The source joins the pool only through [`Pool::configure`].
    /// A Kubernetes source reads from `slices` if there are any, and otherwise has a watch of its own.
    pub fn start(
        definition: Definition,
        pool: &Arc<Pool>,
        predecessors: &[Arc<Self>],
        slices: Option<&SharedSlices>,
    ) -> Self {
        let mut state = match &definition.origin {
            Origin::Backends(_) => SourceState::new("backends", "backends".to_owned(), false),
            Origin::Discovery(source) => {
                SourceState::new(source.kind(), source.to_string(), source.allow_empty())
            }
            Origin::Overrides(source) => SourceState::new(
                SourceState::OVERRIDES,
                format!("overrides from {source}"),
                source.allow_empty(),
            ),
        };
        if let Origin::Discovery(source) | Origin::Overrides(source) = &definition.origin {
            state.is_optional = source.is_optional();
        }
        let constant_list = definition.constant_list();
        state.is_constant = constant_list.is_some();
        state.is_quiet = slices.is_some();
        let state = Arc::new(state);
        let known = KnownAddresses::default();
        let recipient =
            Recipient { definition: definition.clone(), pool: pool.clone(), state: state.clone() };
        let (input, has_tried, family) = match (&definition.origin, slices, constant_list) {
            (Origin::Discovery(SourceConfig::Kubernetes(source)), Some(slices), _) => {
                let input = Input::Slices { _subscription: slices.subscribe(source, recipient) };
                (input, slices.synced(), Family::Ipv4ElseIpv6)
            }
            (_, _, Some(list)) => {
                recipient.offer_addresses(list.to_vec());
                let (_, has_tried) = watch::channel(true);
                (Input::Nothing, has_tried, Family::Ipv4ElseIpv6)
            }
            (_, _, None) => {
                let (feed, resolver, family) = open(&definition);
                for source in predecessors.iter().filter(|source| source.family == family) {
                    known.lock().extend(source.known.lock().clone());
                }
                let (tried, has_tried) = watch::channel(false);
                let names = Names::new(resolver, family, known.clone());
                let task = tokio::spawn(recipient.follow(feed, names, tried));
                (Input::Feed { _task: AbortOnDropHandle::new(task) }, has_tried, family)
            }
        };
        Self { definition, state, family, known, has_tried, _input: input }
    }

    /// Returns once the first attempt has ended, well or not.
    pub fn tried(&self) -> impl Future<Output = ()> + use<> {
        let mut has_tried = self.has_tried.clone();
        async move { drop(has_tried.wait_for(|&tried| tried).await) }
    }

    pub fn has_tried(&self) -> bool {
        *self.has_tried.borrow()
    }
}

fn open(definition: &Definition) -> (Box<dyn Feed>, Arc<Resolver>, Family) {
    let resolver = Arc::new(Resolver::new(&definition.dns_servers, false));
    let (source, has_overrides) = match definition.origin.clone() {
        Origin::Backends(entries) => {
            return (Box::new(Fixed(Some(entries))), resolver, Family::Ipv4ElseIpv6);
        }
        Origin::Discovery(source) => (source, false),
        Origin::Overrides(source) => (source, true),
    };
    let feed: Box<dyn Feed> = match source {
        SourceConfig::File(source) => Box::new(file::FileFeed::new(
            source.path,
            ListFormat { port: source.port, has_overrides },
        )),
        SourceConfig::Http(source) => Box::new(http::HttpFeed::new(source, has_overrides)),
        SourceConfig::Consul(source) => Box::new(consul::ConsulFeed::new(source)),
        SourceConfig::Kubernetes(source) => Box::new(kubernetes::KubernetesFeed::new(source)),
        SourceConfig::Dns(source) => return dns::open(&source, &definition.dns_servers),
    };
    (feed, resolver, Family::Ipv4ElseIpv6)
}

/// Where a source's answers go.
struct Recipient {
    definition: Definition,
    pool: Arc<Pool>,
    state: Arc<SourceState>,
}

impl Recipient {
    /// Offers the pool a list that holds no host name.
    fn offer_addresses(&self, mut list: Vec<Entry>) {
        self.definition.complete(&mut list);
        let refusal = self.pool.offer(&self.state, names::expand(&list, &HashMap::new())).err();
        self.report(refusal.as_deref(), true);
    }

    /// Offers the pool each list of `feed`, for ever. `tried` is set when the first attempt has ended.
    async fn follow(self, feed: Box<dyn Feed>, mut names: Names, tried: watch::Sender<bool>) {
        // As a stream, a call of the feed survives losing a `select!`.
        let mut answers =
            stream::unfold(feed, async |mut feed| Some((feed.next().await, feed))).boxed();
        let (mut entries, mut is_offered) = (Vec::new(), true);
        let (mut feed_error, mut refusal) = (None, None);
        loop {
            let mut has_failed;
            tokio::select! {
                Some(answer) = answers.next() => {
                    feed_error = answer.as_ref().err().map(|error| format!("{error:#}"));
                    has_failed = answer.is_err();
                    if let Ok(Some(mut list)) = answer {
                        self.definition.complete(&mut list);
                        let has_list = !self.state.backends().is_empty();
                        names.track(&list, if has_list { RESOLVE_TIMEOUT } else { FIRST_RESOLVE_TIMEOUT });
                        (entries, is_offered) = (list, false);
                    }
                }
                lookups = names.progress() => {
                    is_offered &= !lookups.changed;
                    has_failed = lookups.failed;
                }
            }
            if !is_offered && !names.is_worth_waiting_for() {
                let backends = names.expand(&entries);
                // A list that is empty only because lookups have failed is no answer.
                if !backends.is_empty() || !names.has_unanswered() {
                    refusal = self.pool.offer(&self.state, backends).err();
                    has_failed |= refusal.is_some();
                    is_offered = refusal.is_none();
                }
            }
            let error = feed_error.clone().or_else(|| names.error()).or(refusal.clone());
            self.report(error.as_deref(), has_failed);
            if !names.has_untried() {
                tried.send_if_modified(|tried| !std::mem::replace(tried, true));
            }
        }
    }

    /// Logs a fault when it starts or changes, and when it ends.
    fn report(&self, error: Option<&str>, has_just_failed: bool) {
        let (pool, source) = (self.pool.name.as_str(), self.state.label.as_str());
        match error {
            Some(error) if has_just_failed && self.state.fail(error) => {
                let kept = self.state.backends().len();
                tracing::warn!(pool, source, backends = kept, "discovery failed: {error}");
                self.pool.wake();
            }
            None if self.state.confirm() => {
                tracing::info!(pool, source, "discovery works again");
                self.pool.wake();
            }
            _ => {}
        }
    }
}
