//! One order at the CA (RFC 8555), from the account to the stored certificate.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use evenkeel_config::{AcmeConfig, Certificate, crypto_provider};
use evenkeel_policy::HttpChallenges;
use instant_acme::{
    Account, AccountCredentials, AuthorizationStatus, ChallengeType, Identifier, NewAccount,
    NewOrder, OrderStatus, RetryPolicy,
};
use parking_lot::Mutex;
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::sign::CertifiedKey;

use super::ca_client::{CaClient, LastAnswer};
use super::failure::{Failure, Step, is_problem};
use super::storage::{Storage, parse_certificate};

const ORDER_TIMEOUT: Duration = Duration::from_secs(300);
const POLLS: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(120));

/// The answers that listeners give to the CA while it validates a name.
#[derive(Default)]
pub struct Challenges {
    pub http: Arc<HttpChallenges>,
    /// A name, and the certificate that proves it by TLS-ALPN-01.
    pub tls: Mutex<Option<(String, Arc<CertifiedKey>)>>,
}

/// One attempt to get a certificate for one name.
pub struct Order<'a> {
    settings: &'a AcmeConfig,
    name: &'a str,
    challenges: &'a Challenges,
    /// HTTP-01, and not TLS-ALPN-01.
    by_http: bool,
    step: Step,
    last_answer: Arc<Mutex<LastAnswer>>,
}

impl<'a> Order<'a> {
    pub fn new(
        settings: &'a AcmeConfig,
        name: &'a str,
        challenges: &'a Challenges,
        by_http: bool,
    ) -> Self {
        Self {
            settings,
            name,
            challenges,
            by_http,
            step: Step::Common,
            last_answer: Arc::default(),
        }
    }

    pub async fn run(mut self) -> Result<Certificate, Failure> {
        let result = tokio::time::timeout(ORDER_TIMEOUT, self.with_any_account()).await;
        self.challenges.http.clear();
        self.challenges.tls.lock().take();
        result
            .unwrap_or_else(|_| Err(anyhow!("no certificate within {ORDER_TIMEOUT:?}")))
            .map_err(|error| Failure::new(&error, self.name, self.step, *self.last_answer.lock()))
    }

    /// Uses the stored account, or a new one if there is none or the CA has lost it.
    async fn with_any_account(&mut self) -> anyhow::Result<Certificate> {
        let storage = Storage::open(self.settings)?;
        storage.check_writable()?;
        if let Some(credentials) = storage.account()? {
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
        let (account, credentials) = builder.create(&new, self.settings.directory(), None).await?;
        storage.save_account(&credentials)?;
        Ok(account)
    }

    async fn obtain(
        &mut self,
        account: &Account,
        storage: &Storage,
    ) -> anyhow::Result<Certificate> {
        self.step = Step::NewOrder;
        let mut order =
            account.new_order(&NewOrder::new(&[Identifier::Dns(self.name.into())])).await?;
        self.step = Step::ForTheName;
        self.validate(&mut order).await?;
        let key = order.finalize().await?;
        let pem = format!("{}\n{key}", order.poll_certificate(&POLLS).await?);
        let certificate = parse_certificate(self.name, pem.as_bytes())
            .context("the CA's certificate is unusable")?;
        self.step = Step::Common;
        storage.save_certificate(self.name, &pem)?;
        Ok(certificate)
    }

    /// Answers the order's challenge, and waits until the CA has validated the name.
    async fn validate(&mut self, order: &mut instant_acme::Order) -> anyhow::Result<()> {
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Valid {
                continue;
            }
            let kind = if self.by_http { ChallengeType::Http01 } else { ChallengeType::TlsAlpn01 };
            let mut challenge = authorization
                .challenge(kind)
                .with_context(|| format!("the CA does not offer {}", self.label()))?;
            let answer = challenge.key_authorization();
            if self.by_http {
                self.challenges.http.insert(&challenge.token, answer.as_str());
            } else {
                let certificate = challenge_certificate(self.name, answer.digest().as_ref())?;
                *self.challenges.tls.lock() = Some((self.name.into(), certificate));
            }
            challenge.set_ready().await?;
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

fn challenge_certificate(name: &str, digest: &[u8]) -> anyhow::Result<Arc<CertifiedKey>> {
    let (mut params, key) = (CertificateParams::new([name.into()])?, KeyPair::generate()?);
    params.custom_extensions.push(CustomExtension::new_acme_identifier(digest));
    let certificate = params.self_signed(&key)?;
    let signer = crypto_provider().key_provider.load_private_key(key.into())?;
    Ok(Arc::new(CertifiedKey::new(vec![certificate.into()], signer)))
}
