//! The keys of `jwt`. The policy holds them and verifies tokens; this folder reads them from their files and
//! URLs, carries them through reloads and upgrades, and reports on them. It may use `upstream`.

mod handover;
mod reader;
mod report;

pub use self::handover::KeyHandover;
pub use self::reader::KeyReaders;
pub use self::report::{KeyFigures, key_warnings};
