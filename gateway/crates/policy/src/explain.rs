//! What `evenkeel explain` says of a request. It asks the very code that serves.

use std::io;
use std::sync::Arc;

use evenkeel_config::{HostPattern, Jwt, RouteConfig, Users, Variable};
use tokio::time::Instant;

use crate::admission::admit::Admitted;
use crate::admission::services::{FileSearch, FoundFile, Services, SignIn, StoreCharge};
use crate::admission::subrequest::{Subrequest, SubrequestResponse};
use crate::edits::reply::Reply;
use crate::forward::attempts::Attempts;
use crate::forward::failure::Failure;
use crate::policy::Policy;
use crate::protocol::message::{Fields, OwnedFields, RequestHead, edited};
use crate::protocol::path;
use crate::protocol::refusal::Refusal;
use crate::request::RequestState;
use crate::routing::client::DownstreamPeer;
use crate::routing::limits::shared::StoreAnswer;
use crate::routing::matching;
use crate::routing::route::Route;
use crate::routing::route_table::Regexes;
use crate::routing::variables::RequestView;
use crate::tokens::claims::Claims;
use crate::tokens::fault::TokenFault;
use crate::tokens::key_source::KeySource;

pub struct Explanation {
    pub route: Option<RouteConfig>,
    /// The other routes that the host and path lead to, and why each was not taken.
    pub passed_over: Vec<(RouteConfig, String)>,
    /// The other routes whose guards the request must pass.
    pub guarding: Vec<RouteConfig>,
    /// The target that is sent in place of the client's, where that has `//` or dot segments.
    pub resolved_target: Option<Vec<u8>>,
    /// Whether the request gets as far as the route's `basic_auth`, `jwt`, `auth` and `files`.
    pub is_admitted: bool,
    pub result: Explained,
}

pub enum Explained {
    /// What a backend is sent, if the guards pass and no file is found.
    Forward(Subrequest),
    Reply {
        status: http::StatusCode,
        fields: OwnedFields,
        cause: Option<String>,
    },
}

/// Services that send nothing. Every guard passes, with a placeholder for what it would learn, and no file is found.
pub(crate) struct Placeholders {
    auth_answer: OwnedFields,
    claims: Arc<Claims>,
}

impl Placeholders {
    pub(crate) fn of(state: &RequestState) -> Self {
        let mut names = std::collections::BTreeSet::new();
        for guard in state.routed.guards() {
            names.extend(
                guard
                    .config
                    .auth
                    .iter()
                    .flat_map(|auth| &auth.copy_headers)
                    .map(|name| name.1.as_str()),
            );
            names.extend(guard.variables.iter().filter_map(|variable| match variable {
                Variable::Auth(name) => Some(name.as_str()),
                _ => None,
            }));
        }
        let mut auth_answer = OwnedFields::new();
        for name in names {
            auth_answer.add(name, format!("(auth:{name})").as_bytes());
        }
        let variables = state.routed.guards().flat_map(|guard| &guard.variables);
        let claims = Claims::placeholders(variables.filter_map(|variable| match variable {
            Variable::Claim(name) => Some(name.as_str()),
            _ => None,
        }));
        Self { auth_answer, claims: Arc::new(claims) }
    }
}

impl Services for Placeholders {
    type Body = ();

    async fn send(&self, _: Subrequest, _: &mut Attempts) -> Result<SubrequestResponse, Failure> {
        Ok(SubrequestResponse { status: 200, fields: self.auth_answer.clone(), body: Vec::new() })
    }

    async fn sign_in(&self, _: &Arc<Users>, _: Option<(&str, &str)>) -> SignIn {
        SignIn::Passed("(user)".into())
    }

    async fn verify_token(
        &self,
        _: &KeySource,
        _: &Jwt,
        _: Result<&str, TokenFault>,
    ) -> Result<Arc<Claims>, TokenFault> {
        Ok(self.claims.clone())
    }

    async fn find_file(&self, _: FileSearch<'_>) -> io::Result<Option<FoundFile<()>>> {
        Ok(None)
    }

    async fn charge_store(&self, _: Vec<StoreCharge>) -> Option<Vec<StoreAnswer>> {
        None
    }

    fn refund_store(&self, _: StoreCharge) {}
}

impl Policy {
    /// Routes and admits a request, and says what happened. The request counts against limits and takes a
    /// split's turn, so do not call this on a policy that serves.
    pub async fn explain(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
    ) -> Explanation {
        let (routing, now) = (self.route(request, peer), Instant::now());
        let route = routing
            .routed
            .route
            .as_ref()
            .map(|own| own.route())
            .filter(|own| routing.refusal.is_none() || own.config.internal);
        let (mut state, destination) = self.begin_request(request, peer, routing, now);
        let is_preflight = state.routed.preflight().is_some();
        let passed_over = if is_preflight {
            Vec::new()
        } else {
            self.passed_over(&state, request, peer, route.as_deref())
        };
        let resolved_target = state.routed.target.clone().filter(|target| target != request.target);
        let services = Placeholders::of(&state);
        let is_redirected = !state.routed.client.is_secure
            && route.as_ref().is_some_and(|own| own.config.https_redirect.is_some());
        let result = match state.admit(request, peer, destination, &services).await {
            Admitted::Forward(attempts) => Explained::Forward(Subrequest::of(
                request,
                state.request_edits(request, peer, &attempts),
                |_| true,
            )),
            Admitted::Reply(reply) | Admitted::File(reply, ()) => explained(&state, &reply),
        };
        let is_admitted = !is_preflight
            && !is_redirected
            && !matches!(state.refusal, Some(Refusal::AddressDenied | Refusal::InternalRoute));
        let route = route.map(|route| route.config.clone());
        let guarding = state.routed.guarding.iter().map(|guard| guard.config.clone()).collect();
        Explanation { route, passed_over, guarding, resolved_target, is_admitted, result }
    }

    fn passed_over(
        &self,
        state: &RequestState,
        head: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        chosen: Option<&Route>,
    ) -> Vec<(RouteConfig, String)> {
        let ((authority, sent), target) =
            (path::destination(head).unwrap_or_default(), state.target(head));
        let view =
            RequestView { head, peer, client: &state.routed.client, authority, target: &sent };
        let listener =
            self.router.listener(&peer.listener).and_then(|listener| listener.name.as_ref());
        let (path, mut others) = (path::canonical(path::without_query(&target)), Vec::new());
        self.router.routes.find(authority, &path, Regexes::All, |route| {
            let why = match (matching::check(route, &view, listener, &path), chosen) {
                (_, Some(chosen)) if std::ptr::eq::<Route>(chosen, &****route) => return false,
                (Err(mismatch), _) => mismatch.to_string(),
                (Ok(()), Some(chosen)) => {
                    format!("it matches too, but {}", why_before(&chosen.config, &route.config))
                }
                (Ok(()), None) => "it matches one reading of the path".into(),
            };
            others.push((route.config.clone(), why));
            false
        });
        others
    }
}

fn explained(state: &RequestState, reply: &Reply) -> Explained {
    let fields = edited(&OwnedFields::new(), &state.reply_fields(reply));
    Explained::Reply {
        status: reply.status,
        fields,
        cause: state.cause.as_deref().map(str::to_owned),
    }
}

fn why_before(first: &RouteConfig, other: &RouteConfig) -> &'static str {
    let kind = |route: &RouteConfig| (route.exact.is_some(), route.regex.is_some());
    let prefix = |route: &RouteConfig| route.prefix().len();
    match (kind(first), kind(other)) {
        _ if first.https_redirect.is_some() && other.needs_https() => {
            "the redirect to HTTPS covers it"
        }
        _ if first.host != other.host && first.host == HostPattern::BeforeAll => {
            "`before_hosts` comes first"
        }
        _ if first.host != other.host => "a more exact host comes first",
        _ if first.priority != other.priority => "a higher priority comes first",
        ((true, _), (false, _)) => "`exact` comes first",
        ((_, true), (_, false)) => "`regex` comes before prefixes",
        ((_, true), _) => "it is later in the file",
        _ if prefix(first) != prefix(other) => "a longer prefix comes first",
        _ if first.methods.is_some() != other.methods.is_some() => {
            "a route with `methods` comes first"
        }
        _ if first.conditions.len() != other.conditions.len() => "more conditions come first",
        _ if first.action.is_only_for_plain() => "the redirect to HTTPS takes plain requests",
        _ => "it is later in the file",
    }
}
