//! One answer for each host, where nginx may have one for each address.

use evenkeel_config::HostPattern;

use crate::directive::Loss;
use crate::listen::Reach;
use crate::listeners::{Listener, Listeners};
use crate::location_handler::{Action, LocationHandler};
use crate::locations::{LocationHandlers, covering, prefixes};
use crate::redirect::Redirect;
use crate::servers::Server;

pub struct Host<'a> {
    pub server: &'a Server<'a>,
    pub places: LocationHandlers<'a>,
    /// Whether `server` is what nginx chose for this host over TLS.
    pub is_secure: bool,
}

impl<'a> Host<'a> {
    /// The server on TLS is preferred, and its plain twin decides what is redirected to it.
    pub fn settle(host: &HostPattern, listeners: &Listeners<'a>) -> Option<Self> {
        let owner = |is_tls| {
            let on = listeners.all.iter().filter(|listener| listener.listen.is_tls == is_tls);
            let owners = on.filter_map(|listener| Some((listener.owner(host)?, listener)));
            owners.min_by_key(|(server, _)| (!listeners.admits(server), server.reach()))
        };
        let (secure, plain) = (owner(true), owner(false));
        let plain_has_more = plain.is_some_and(|(server, _)| server.has_backend())
            && secure.is_none_or(|(server, _)| !server.has_routes() || !listeners.admits(server));
        let (server, listener) = if plain_has_more { plain } else { secure.or(plain) }?;
        let is_secure = listener.listen.is_tls;
        let mut settled = Self { server, places: server.places(host).into_owned(), is_secure };
        if !listeners.admits(server) {
            let nothing =
                LocationHandler { source: server.block, action: Action::Other, upgrade: None };
            settled.places = LocationHandlers::from([(String::new(), nothing)]);
            return Some(settled);
        }
        let mut plain_listeners = listeners.all.iter().filter(|other| !other.listen.is_tls);
        let twin = plain.map(|(twin, _)| twin).or_else(|| plain_listeners.next()?.server_for(host));
        if let Some(twin) = twin.filter(|twin| is_secure && !std::ptr::eq(*twin, server)) {
            settled.keep_off_plain(host, twin, listener.listen.address.port());
        }
        for other in &listeners.all {
            let is_redirected = is_secure
                && !other.listen.is_tls
                && settled.places.values().all(|p| p.open_proxy().is_none() || p.upgrade.is_some());
            let is_twin = |there| is_secure && twin.is_some_and(|twin| std::ptr::eq(twin, there));
            if let Some(there) = other.server_for(host).filter(|&there| !is_twin(there)) {
                settled.compare(host, other, there, is_redirected);
            }
        }
        Some(settled)
    }

    /// Redirects to HTTPS whatever `twin` did not serve in the same way.
    fn keep_off_plain(&mut self, host: &HostPattern, twin: &Server<'a>, port: u16) {
        let plain = twin.places(host);
        // A route also takes what the twin treats apart further down.
        let uneven: Vec<_> = (plain.keys().filter(|path| !self.places.contains_key(*path)))
            .filter_map(|path| prefixes(path).find(|prefix| self.places.contains_key(*prefix)))
            .collect();
        for (path, place) in &mut self.places {
            let Some(there) = covering(&plain, path) else { continue };
            let upgrade = match &there.action {
                _ if there.upgrade.is_some() => there.upgrade.clone(),
                Action::Redirect(redirect, _) if redirect.is_upgrade(host) => {
                    Some(redirect.clone())
                }
                same if *same == place.action && !uneven.contains(&&**path) => None,
                _ if !place.has_backend() => None,
                _ => {
                    let text = "is served over TLS alone; plain requests for it are redirected";
                    place.source.remark(Loss::Changed, text);
                    Some(Redirect::to_https_on(port))
                }
            };
            place.upgrade = upgrade.or(place.upgrade.take());
        }
        let was_twins =
            *host == HostPattern::Any || twin.hosts.contains(host) || twin.hosts.is_empty();
        for (path, there) in plain.iter().filter(|_| was_twins) {
            let is_kept = match &there.action {
                Action::Refuse | Action::Other => true,
                Action::Redirect(redirect, _) if redirect.is_upgrade(host) => true,
                action => covering(&self.places, path).is_some_and(|own| own.action == *action),
            };
            if !is_kept {
                let server = self.server.block.position();
                let text = format!("gives way to the TLS server for the same host, at {server}");
                there.source.remark(Loss::Dropped, text);
            }
        }
    }

    /// Reports what changes on `listener`, where nginx gave this host to the server `there`.
    fn compare(
        &self,
        host: &HostPattern,
        listener: &Listener<'_>,
        there: &Server<'a>,
        is_redirected: bool,
    ) {
        if self.server.acts_like(there, host) {
            return;
        }
        let (address, is_named) = (listener.listen.address, listener.owner(host).is_some());
        if is_named && there.has_backend() {
            let what = if *host == HostPattern::Any { "unknown hosts" } else { "a shared name" };
            let winner = self.server.block.position();
            let text =
                format!("loses the requests for {what} on {address} to the server at {winner}");
            there.block.remark(Loss::Dropped, text);
        }
        if is_redirected || self.places.values().all(|place| place.open_proxy().is_none()) {
            return;
        }
        // One that listens on all of IPv4 is no more private than one on all of IPv6.
        let has_same_port =
            self.server.listens.iter().any(|own| {
                own.address.ip().is_unspecified() && own.address.port() == address.port()
            });
        let was_as_open = self.server.reach() == Reach::Public || has_same_port;
        let was_kept_out = is_named && !there.has_backend() && *host != HostPattern::Any;
        let loss = if was_as_open && !was_kept_out { Loss::Changed } else { Loss::Access };
        let text = format!("also answers on {address}, since routes are served on every listener");
        self.server.block.remark(loss, text);
    }
}
