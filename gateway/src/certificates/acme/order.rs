//! One order at the CA (RFC 8555), from the account to the stored certificate.
//!
//! A CA limits the orders and the certificates that it gives out. So an order is stored, with its key,
//! before anything else is done with it, and an attempt that fails is taken up where it stopped.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, bail, ensure};
use evenkeel_config::AcmeConfig;
use http::StatusCode;
use instant_acme::{
    Account, AccountCredentials, AuthorizationStatus, ChallengeStatus, ChallengeType,
    ExternalAccountKey, Identifier, NewAccount, NewOrder, OrderStatus, RetryPolicy,
};
use parking_lot::Mutex;
use rcgen::{CertificateParams, DistinguishedName, KeyPair};

use super::ca_client::{CaClient, LastAnswer};
use super::challenges;
use super::disk::Disk;
use super::failure::{Failure, Scope, Step, is_problem};
use super::issued::Issued;
use super::storage::{Challenge, OpenOrder, Proof, Storage};

const ORDER_TIMEOUT: Duration = Duration::from_secs(300);
const POLLS: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(120));
/// How long a certificate that the CA has issued, but hands out in no usable form, is asked for. Let's
/// Encrypt allows five for the same name in a week.
const FETCH_PERIOD: Duration = Duration::from_secs(2 * 86_400);

/// One attempt to get a certificate for one name.
pub struct Order<'a> {
    settings: &'a AcmeConfig,
    disk: &'a Disk,
    name: &'a str,
    /// HTTP-01, and not TLS-ALPN-01.
    by_http: bool,
    step: Step,
    last_answer: Arc<Mutex<LastAnswer>>,
}

impl<'a> Order<'a> {
    pub fn new(settings: &'a AcmeConfig, disk: &'a Disk, name: &'a str, by_http: bool) -> Self {
        Self { settings, disk, name, by_http, step: Step::Common, last_answer: Arc::default() }
    }

    pub async fn run(mut self) -> Result<Issued, Failure> {
        let result = tokio::time::timeout(ORDER_TIMEOUT, self.with_any_account()).await;
        let result = result
            .unwrap_or_else(|_| Err(anyhow!("no certificate within {ORDER_TIMEOUT:?}")))
            .map_err(|error| Failure::new(&error, self.name, self.step, *self.last_answer.lock()));
        // A CA whose API has failed may still be validating, and a missing answer would count as a failure.
        if !result.as_ref().is_err_and(|failure| failure.scope == Scope::AllNames) {
            // An answer that is left over proves nothing to anyone, and the next ones push it out.
            let storage = Storage::of_host(self.settings, self.disk);
            let _ = challenges::withdraw(&storage, self.name).await;
        }
        result
    }

    /// Uses the stored account, or a new one if there is none or the CA has lost it.
    async fn with_any_account(&mut self) -> anyhow::Result<Issued> {
        let storage = Storage::open(self.settings, self.disk).await?;
        storage.check_writable().await?;
        if let Some(credentials) = storage.account().await? {
            let account = self.account(&storage, Some(credentials)).await?;
            match self.obtain(&account, &storage).await {
                Err(error) if is_problem(&error, "accountDoesNotExist") => {}
                result => return result,
            }
        }
        let account = self.account(&storage, None).await?;
        self.obtain(&account, &storage).await
    }

    async fn account(
        &mut self,
        storage: &Storage,
        stored: Option<AccountCredentials>,
    ) -> anyhow::Result<Account> {
        self.step = Step::Common;
        let client = CaClient::new(self.settings, self.last_answer.clone())?;
        let builder = Account::builder_with_http(Box::new(client));
        if let Some(credentials) = stored {
            return Ok(builder.from_credentials(credentials).await?);
        }
        let contact = self.settings.email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = Vec::from_iter(contact.as_deref());
        let new = NewAccount {
            contact: &contact,
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let external = self.settings.external_account.as_ref();
        let external = external.map(|own| ExternalAccountKey::new(own.key_id.clone(), &own.key));
        let created = builder.create(&new, self.settings.directory(), external.as_ref()).await;
        let (account, credentials) = match created.map_err(anyhow::Error::new) {
            Err(error) if is_problem(&error, "externalAccountRequired") => {
                return Err(error.context("the CA requires `acme.external_account`"));
            }
            created => created?,
        };
        storage.save_account(&credentials).await?;
        Ok(account)
    }

    /// Finishes the stored order, if there is one that can still give a certificate, or else a new one.
    async fn obtain(&mut self, account: &Account, storage: &Storage) -> anyhow::Result<Issued> {
        if let Some(open) = storage.open_order(self.name).await?
            && let Some(issued) = self.resume(account, storage, &open).await?
        {
            return self.save(storage, issued).await;
        }
        let mut order = self.place(account, storage).await?;
        self.step = Step::Common;
        let key = KeyPair::generate()?.serialize_pem();
        let open = OpenOrder { url: order.url().into(), key, placed: SystemTime::now() };
        storage.save_order(self.name, &open).await?;
        let issued = self.finish(&mut order, &open).await?;
        self.save(storage, issued).await
    }

    /// Asks the CA for a new order. It names the certificate that it replaces, for which a CA may waive limits.
    async fn place(
        &mut self,
        account: &Account,
        storage: &Storage,
    ) -> anyhow::Result<instant_acme::Order> {
        self.step = Step::Common;
        let (identifiers, profile) = ([Identifier::Dns(self.name.into())], &self.settings.profile);
        if let Some(profile) = profile {
            check_profile(account, profile)?;
        }
        let new = || match profile {
            Some(profile) => NewOrder::new(&identifiers).profile(profile),
            None => NewOrder::new(&identifiers),
        };
        let replaced =
            storage.certificate(self.name).await?.and_then(|present| present.identifier());
        self.step = Step::NewOrder;
        if let Some(replaced) = replaced {
            match account.new_order(&new().replaces(replaced)).await.map_err(anyhow::Error::new) {
                Err(error) if self.may_be_due_to_replaces(&error) => {
                    tracing::debug!(name = self.name, "ordering without `replaces`: {error:#}");
                }
                placed => return placed,
            }
        }
        Ok(account.new_order(&new()).await?)
    }

    /// A CA may lack renewal information, know the certificate as another account's, or count it as replaced
    /// by an order that was lost. Only the last has a problem type of its own.
    fn may_be_due_to_replaces(&self, error: &anyhow::Error) -> bool {
        let status = self.last_answer.lock().status;
        let has_other_cause = status.is_none_or(|status| {
            status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
        }) || ["rateLimited", "badNonce", "accountDoesNotExist"]
            .iter()
            .any(|kind| is_problem(error, kind));
        !has_other_cause
    }

    /// Gives `None` if the order is of no more use.
    async fn resume(
        &mut self,
        account: &Account,
        storage: &Storage,
        open: &OpenOrder,
    ) -> anyhow::Result<Option<Issued>> {
        let present = storage.certificate(self.name).await?;
        self.step = Step::ForTheName;
        let mut order = match account.order(open.url.clone()).await.map_err(anyhow::Error::new) {
            Ok(order) => order,
            // The order has expired, or was another account's.
            Err(error) if self.is_refusal(&error) => return Ok(None),
            Err(error) => return Err(error),
        };
        if order.state().status == OrderStatus::Invalid {
            return Ok(None);
        }
        let is_overdue = open.placed.elapsed().is_ok_and(|age| age > FETCH_PERIOD);
        let issued = match self.finish(&mut order, open).await {
            Err(error) if is_overdue && self.is_refusal(&error) => return Ok(None),
            other => other?,
        };
        // The order's certificate may have been saved long ago, or replaced by an earlier release.
        let is_newer =
            present.is_none_or(|present| issued.certificate.is_newer_than(&present.certificate));
        let has_expired = is_overdue && issued.certificate.expires < chrono::Utc::now().timestamp();
        Ok((is_newer && !has_expired).then_some(issued))
    }

    /// Whether `error` is the CA's word on this order, and not an outage, a limit or a lost account.
    fn is_refusal(&self, error: &anyhow::Error) -> bool {
        let failure = Failure::new(error, self.name, self.step, *self.last_answer.lock());
        failure.scope == Scope::OneName
            && failure.retry_after.is_none()
            && !is_problem(error, "accountDoesNotExist")
    }

    /// Takes `order` from whatever state it is in to its certificate.
    async fn finish(
        &mut self,
        order: &mut instant_acme::Order,
        open: &OpenOrder,
    ) -> anyhow::Result<Issued> {
        self.step = Step::ForTheName;
        if order.state().status == OrderStatus::Pending {
            self.validate(order).await?;
        }
        if order.state().status == OrderStatus::Ready {
            let mut params = CertificateParams::new([self.name.into()])?;
            params.distinguished_name = DistinguishedName::new();
            order
                .finalize_csr(params.serialize_request(&KeyPair::from_pem(&open.key)?)?.der())
                .await?;
        }
        let pem = format!("{}\n{}", order.poll_certificate(&POLLS).await?, open.key);
        let issued = Issued::parse(self.name, pem).context("the CA's certificate is unusable")?;
        let is_for_name = issued.certificate.names.iter().any(|own| own == self.name);
        ensure!(is_for_name, "the CA's certificate is for another name");
        Ok(issued)
    }

    async fn save(&mut self, storage: &Storage, issued: Issued) -> anyhow::Result<Issued> {
        self.step = Step::Common;
        storage.save_certificate(self.name, &issued).await?;
        // An order that is left over is recognised as old at the next renewal.
        let _ = storage.close_order(self.name).await;
        Ok(issued)
    }

    /// Answers the order's challenge, and waits until the CA has validated the name.
    async fn validate(&mut self, order: &mut instant_acme::Order) -> anyhow::Result<()> {
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Valid {
                continue;
            }
            // An earlier attempt may have set a challenge going, which then still needs its answer.
            let begun = authorization
                .challenges
                .iter()
                .find(|own| own.status == ChallengeStatus::Processing);
            if let Some(begun) = begun {
                self.by_http = begun.r#type == ChallengeType::Http01;
            }
            let kind = if self.by_http { ChallengeType::Http01 } else { ChallengeType::TlsAlpn01 };
            let mut challenge = authorization
                .challenge(kind)
                .with_context(|| format!("the CA does not offer {}", self.label()))?;
            let answer = challenge.key_authorization();
            let proof = if self.by_http {
                Proof::Http { token: challenge.token.clone(), answer: answer.as_str().into() }
            } else {
                Proof::TlsAlpn { digest: answer.digest().as_ref().try_into()? }
            };
            self.step = Step::Common;
            let storage = Storage::of_host(self.settings, self.disk);
            challenges::publish(&storage, Challenge { name: self.name.into(), proof }).await?;
            self.step = Step::ForTheName;
            if challenge.status == ChallengeStatus::Pending {
                challenge.set_ready().await?;
            }
        }
        if order.poll_ready(&POLLS).await.context(self.label())? == OrderStatus::Ready {
            return Ok(());
        }
        let mut authorizations = order.authorizations();
        let mut failed = authorizations.next().await.context("the order failed")??;
        let challenges = &failed.refresh().await?.challenges;
        let problem = challenges.iter().find_map(|own| own.error.as_ref()?.detail.as_deref());
        bail!("{}: {}", self.label(), problem.unwrap_or("the CA could not validate the name"));
    }

    fn label(&self) -> &'static str {
        if self.by_http { "HTTP-01, on port 80" } else { "TLS-ALPN-01, on port 443" }
    }
}

/// A CA that has no profiles would ignore the request for one, and issue another kind of certificate.
fn check_profile(account: &Account, profile: &str) -> anyhow::Result<()> {
    let mut offered: Vec<_> = account.profiles().map(|own| own.name).collect();
    if offered.contains(&profile) {
        return Ok(());
    }
    offered.sort_unstable();
    let offered = if offered.is_empty() { "none".into() } else { offered.join(", ") };
    bail!("the CA has no profile {profile:?}, which `acme.profile` names; it offers {offered}")
}
