//! One order at the CA (RFC 8555), from the account to the stored certificate.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use evenkeel_config::{AcmeConfig, Certificate, crypto_provider};
use instant_acme::{
    Account, AccountCredentials, AuthorizationStatus, ChallengeType, Identifier, NewAccount,
    NewOrder, OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::sign::CertifiedKey;

use super::acme::Acme;
use super::ca_client::{Client, RetryAfter};
use super::storage::{Storage, parse_certificate};
use crate::upstream::client_builder;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const ORDER_TIMEOUT: Duration = Duration::from_secs(300);
const POLLS: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(120));
const MAX_ERROR_CHARS: usize = 500;

pub struct Order<'a> {
    pub acme: &'a Acme,
    pub settings: &'a AcmeConfig,
    pub name: &'a str,
    /// HTTP-01, and not TLS-ALPN-01.
    pub by_http: bool,
}

pub struct Failure {
    pub error: String,
    pub stage: Stage,
    pub retry_after: Option<Duration>,
}

/// How far an order has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// Nothing so far concerns the name, so any other would fail too.
    Account,
    Order,
    /// The CA has been asked to validate.
    Validation,
}

impl Order<'_> {
    pub async fn run(self) -> Result<Certificate, Failure> {
        let (retry_after, mut stage) = (Arc::default(), Stage::Account);
        let placed =
            tokio::time::timeout(ORDER_TIMEOUT, self.place(&retry_after, &mut stage)).await;
        self.acme.http_challenges.clear();
        self.acme.tls_challenge.lock().take();
        placed.unwrap_or_else(|_| Err(anyhow!("no certificate within {ORDER_TIMEOUT:?}"))).map_err(
            |error| {
                let error = format!("{error:#}").replace(char::is_control, " ");
                Failure {
                    error: error.chars().take(MAX_ERROR_CHARS).collect(),
                    stage,
                    retry_after: *retry_after.lock(),
                }
            },
        )
    }

    async fn place(
        &self,
        retry_after: &RetryAfter,
        stage: &mut Stage,
    ) -> anyhow::Result<Certificate> {
        let storage = Storage::open(self.settings)?;
        storage.check_writable()?;
        let identifiers = [Identifier::Dns(self.name.into())];
        let account = self.account(&storage, storage.account()?, retry_after).await?;
        *stage = Stage::Order;
        let mut order = match account.new_order(&NewOrder::new(&identifiers)).await {
            Err(error) if error.to_string().contains("accountDoesNotExist") => {
                let account = self.account(&storage, None, retry_after).await?;
                account.new_order(&NewOrder::new(&identifiers)).await?
            }
            placed => placed?,
        };
        let kind = if self.by_http { ChallengeType::Http01 } else { ChallengeType::TlsAlpn01 };
        let label = if self.by_http { "HTTP-01, on port 80" } else { "TLS-ALPN-01, on port 443" };
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Valid {
                continue;
            }
            *stage = Stage::Validation;
            let mut challenge = authorization
                .challenge(kind.clone())
                .with_context(|| format!("the CA does not offer {label}"))?;
            let answer = challenge.key_authorization();
            if self.by_http {
                self.acme.http_challenges.insert(&challenge.token, answer.as_str());
            } else {
                *self.acme.tls_challenge.lock() = Some((
                    self.name.into(),
                    challenge_certificate(self.name, answer.digest().as_ref())?,
                ));
            }
            challenge.set_ready().await?;
        }
        if order.poll_ready(&POLLS).await.context(label)? != OrderStatus::Ready {
            let mut authorizations = order.authorizations();
            let mut failed = authorizations.next().await.context("the order failed")??;
            let problem = failed
                .refresh()
                .await?
                .challenges
                .iter()
                .find_map(|own| own.error.as_ref()?.detail.clone());
            bail!(
                "{label}: {}",
                problem.as_deref().unwrap_or("the CA could not validate the name")
            );
        }
        *stage = Stage::Order;
        let key = order.finalize().await?;
        let pem = format!("{}\n{key}", order.poll_certificate(&POLLS).await?);
        let certificate = parse_certificate(self.name, pem.as_bytes())
            .context("the CA's certificate is unusable")?;
        storage.save_certificate(self.name, &pem)?;
        Ok(certificate)
    }

    async fn account(
        &self,
        storage: &Storage,
        credentials: Option<AccountCredentials>,
        retry_after: &RetryAfter,
    ) -> anyhow::Result<Account> {
        let mut client = client_builder().connect_timeout(CALL_TIMEOUT).timeout(CALL_TIMEOUT);
        if !self.settings.roots.is_empty() {
            let roots = self.settings.roots.iter().map(|der| reqwest::Certificate::from_der(der));
            client = client.tls_certs_only(roots.collect::<Result<Vec<_>, _>>()?);
        }
        let builder =
            Account::builder_with_http(Box::new(Client(client.build()?, retry_after.clone())));
        if let Some(credentials) = credentials {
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
}

fn challenge_certificate(name: &str, digest: &[u8]) -> anyhow::Result<Arc<CertifiedKey>> {
    let (mut params, key) = (CertificateParams::new([name.into()])?, KeyPair::generate()?);
    params.custom_extensions.push(CustomExtension::new_acme_identifier(digest));
    let certificate = params.self_signed(&key)?;
    let signer = crypto_provider().key_provider.load_private_key(key.into())?;
    Ok(Arc::new(CertifiedKey::new(vec![certificate.into()], signer)))
}
