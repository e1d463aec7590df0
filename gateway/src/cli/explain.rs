use std::collections::HashMap;
use std::io::Write;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use evenkeel_config::{Config, ListenerConfig, RouteConfig};
use evenkeel_policy::message::{Fields, RequestHead};
use evenkeel_policy::{
    ConnectionEnds, DownstreamPeer, Explained, Explanation, Policy, PoolRef, Router,
};
use evenkeel_pool::{InitialHealth, Pool};
use http::{HeaderName, HeaderValue, Method, Uri, Version};

use crate::config_source::ConfigSource;

/// Say which route a request takes, why, and what its backend would be sent
///
/// It reads the file alone: nothing is sent, and no gateway need be running.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # Where does this go?
  evenkeel explain -c evenkeel.yaml https://shop.example.com/api/users
  # With a method, a header and a client
  evenkeel explain -c evenkeel.yaml -X POST -H 'X-Canary: 1' --client 10.0.0.7 http://localhost/")]
pub struct Explain {
    #[command(flatten)]
    config: ConfigSource,
    /// Without a scheme, it is http
    url: String,
    /// The method
    #[arg(short = 'X', long, default_value = "GET")]
    method: Method,
    /// A header, as 'NAME: VALUE'; may be repeated
    #[arg(short = 'H', long, value_parser = header)]
    header: Vec<(String, String)>,
    /// The address that the request comes from
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    client: IpAddr,
    /// A listener's name or address [default: the one with the URL's port, or else its scheme]
    #[arg(long)]
    listener: Option<String>,
}

fn header(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once(':').context("expected 'NAME: VALUE'")?;
    HeaderName::try_from(name)?;
    HeaderValue::try_from(value)?;
    Ok((name.into(), value.trim().into()))
}

impl Explain {
    pub async fn execute(self) -> Result<()> {
        let config = Arc::new(self.config.load()?);
        let (scheme, rest) = self
            .url
            .split_once("://")
            .filter(|(s, _)| !s.contains('/'))
            .unwrap_or(("http", &self.url));
        let host = if rest.starts_with('/') { "localhost" } else { "" };
        let url: Uri = format!("{}://{host}{rest}", scheme.to_ascii_lowercase())
            .parse()
            .context("the URL is invalid")?;
        let listener = self.listener(&config, &url)?;
        let server_name = url
            .host()
            .filter(|host| host.parse::<std::net::IpAddr>().is_err() && !host.starts_with('['))
            .map(str::to_ascii_lowercase);
        let passed_on =
            listener.tls.as_ref().and_then(|tls| tls.passthrough.pool_for(server_name.as_deref()));
        if let Some(pool) = passed_on {
            anyhow::bail!("no route sees this request: `tls.passthrough` passes it to pool {pool}");
        }
        let mut peer = DownstreamPeer::new(
            ConnectionEnds::new((self.client, 0).into(), listener.address),
            listener.tls.is_some(),
            listener.id(),
            listener.address.port(),
        );
        peer.server_name = server_name.map(Into::into);

        let has_host = self.header.iter().any(|(name, _)| name.eq_ignore_ascii_case("host"));
        let host = url.authority().filter(|_| !has_host).map(|host| ("Host", host.as_str()));
        let given = self.header.iter().map(|(name, value)| (&**name, &**value));
        let fields = host
            .into_iter()
            .chain(given)
            .map(|(name, value)| httparse::Header { name, value: value.as_bytes() });
        let target = format!(
            "{}{}",
            url.path(),
            url.query().map(|query| format!("?{query}")).unwrap_or_default()
        );
        let request = RequestHead {
            method: &self.method,
            target: target.as_bytes(),
            authority: None,
            version: Version::HTTP_11,
            fields: &fields.collect::<Vec<_>>()[..],
        };
        let lines = describe(&policy(&config).await.explain(&request, &peer).await);
        let name = listener.name.as_ref().map(|name| format!(" ({})", name.0)).unwrap_or_default();
        Ok(writeln!(
            std::io::stdout(),
            "listener: {}{name}\n{}",
            listener.address,
            lines.join("\n")
        )?)
    }

    fn listener<'a>(&self, config: &'a Config, url: &Uri) -> Result<&'a ListenerConfig> {
        let serving_http = || config.listeners.iter().filter(|listener| listener.serves_http());
        if let Some(wanted) = &self.listener {
            let is_wanted = |listener: &&ListenerConfig| {
                listener.name.as_ref().is_some_and(|name| *name.0 == **wanted)
                    || listener.address.to_string() == *wanted
            };
            return serving_http()
                .find(is_wanted)
                .context("--listener: the file has none by that name or address that serves HTTP");
        }
        let (is_tls, usual_port) = match url.scheme_str() {
            Some("https" | "wss") => (true, 443),
            Some("http" | "ws") => (false, 80),
            _ => anyhow::bail!("the URL must start with http:// or https://"),
        };
        let fitting = serving_http().filter(|listener| listener.tls.is_some() == is_tls);
        let nearest = fitting
            .min_by_key(|listener| listener.address.port() != url.port_u16().unwrap_or(usual_port));
        nearest.context("no listener takes the URL's scheme; name one with --listener")
    }
}

/// Its pools have their settings, but no sources.
async fn policy(config: &Arc<Config>) -> Policy {
    let mut pool_refs = HashMap::new();
    for (name, settings) in &config.pools {
        let (pool, _reconciler) = Pool::start(name, Arc::default());
        pool.configure(settings.clone(), Vec::new(), InitialHealth::new());
        pool.settled().await;
        pool_refs.insert(&**name, Arc::new(PoolRef::new(pool)));
    }
    Policy {
        router: Router::new(config.clone(), &pool_refs, None),
        counters: Arc::default(),
        access_log: None,
        tracer: None,
    }
}

fn describe(
    Explanation { route, passed_over, guarding, resolved_target, is_admitted, result }: &Explanation,
) -> Vec<String> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut lines = Vec::from_iter(
        resolved_target.iter().map(|target| format!("path: is read as {}", text(target))),
    );
    lines.push(match route {
        Some(route) => format!("route: {}\n  it matches {route}", title(route)),
        None => "route: none".into(),
    });
    lines.extend(passed_over.iter().map(|(other, why)| format!("not {}: {why}", title(other))));
    lines.extend(guarding.iter().map(|other| {
        format!("guarded by {} too: it protects {other} on the same destination", title(other))
    }));
    if let Some(route) = route.as_ref().filter(|_| *is_admitted) {
        let guards = || std::iter::once(route).chain(guarding);
        if let Some(cors) = &route.cors {
            let origins: Vec<_> = cors.origins.iter().map(ToString::to_string).collect();
            lines.push(format!("cors: for {}", origins.join(", ")));
        }
        for guard in guards() {
            lines.extend(guard.rate_limits().iter().map(|limit| format!("limit: {limit}")));
            lines.extend(guard.concurrency_limits().iter().map(|limit| format!("limit: {limit}")));
        }
        for basic in guards().filter_map(|guard| guard.basic_auth.as_ref()) {
            lines.push(format!("guard: a password from {}", basic.file.display()));
        }
        for jwt in guards().filter_map(|guard| guard.jwt.as_ref()) {
            let clause = |word, choices: &[String]| match choices {
                [] => String::new(),
                _ => format!(", {word} {}", choices.join(" or ")),
            };
            let (issuer, audience) =
                (clause("issued by", &jwt.issuer), clause("for", jwt.audiences()));
            lines.push(format!(
                "guard: a token signed with a key from {}{issuer}{audience}",
                jwt.jwks
            ));
        }
        for auth in guards().filter_map(|guard| guard.auth.as_ref()) {
            lines.push(format!("guard: {} on pool {} must answer 2xx", auth.path.0, auth.pool));
        }
        lines.push(format!("action: {}", route.outcome()));
        lines.extend(route.timeouts.iter().map(|own| format!("timeouts: {own}")));
        lines.extend(route.retries.iter().map(|own| format!("retries: {own}")));
        lines.extend(route.cache.map(|cache| format!("cache: {cache}")));
        lines.extend(
            route
                .mirrors()
                .iter()
                .map(|mirror| format!("mirror: {}% to {}", mirror.percent, mirror.pool)),
        );
    }
    let finds_files = *is_admitted && route.as_ref().is_some_and(|route| route.files.is_some());
    let unless = if finds_files { "unless a file is found, " } else { "" };
    let fields = match result {
        Explained::Forward(request) => {
            lines.push(format!(
                "{unless}the backend is sent:\n  {} {}",
                request.method,
                text(&request.target)
            ));
            &request.fields
        }
        Explained::Reply { status, fields, cause } => {
            let cause = cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
            lines.push(format!("{unless}the gateway answers{cause}:\n  {status}"));
            fields
        }
    };
    lines.extend(fields.lines().map(|(name, value)| format!("  {name}: {}", text(value))));
    lines
}

fn title(route: &RouteConfig) -> String {
    let name = route.name.as_ref().map(|name| format!(" ({})", name.0));
    route.position() + &name.unwrap_or_default()
}
