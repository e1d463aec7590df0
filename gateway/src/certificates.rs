//! The certificates that listeners serve, and the secret of their session tickets, kept current without a reload.

mod acme;
mod file_stamp;
mod listener_certificates;
mod revocations;
mod status;
mod ticket_file;
mod ticket_keys;

pub use self::acme::{ACME_PROTOCOL, Acme, CertificateHandover, Challenges, Storage, Wait};
pub use self::listener_certificates::ListenerCertificates;
pub use self::revocations::{RevocationWatch, Revocations};
pub use self::status::{AcmeState, CertificateStatus, Validity};
pub use self::ticket_file::TicketFile;
pub use self::ticket_keys::{ClientRules, LIFETIME as TICKET_LIFETIME, TicketKeys};
