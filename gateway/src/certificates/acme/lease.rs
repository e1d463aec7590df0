//! The lease that lets one gateway at a time talk to the CA and write to storage.
//!
//! It relies only on what NFS and SMB guarantee: one of several exclusive creations succeeds, and a file
//! that was closed is read whole by whoever opens it next. Locks are of no use, since some mounts keep them
//! to one machine, and a frozen process holds them for ever. No two machines' clocks are compared.
//!
//! The lease is a folder of numbered files, and whoever created the highest holds it. The holder appends a
//! byte to its file every second, and another kind of byte when it is done. The next number may be created
//! once the holder is done, or once its file has been seen to stay the same for a [`TERM`].

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use evenkeel_config::AcmeConfig;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout_at};

use super::disk::{Disk, make_private_folder, read_if_present};
use super::storage::cannot_write;

/// How long a holder that has gone silent keeps the lease.
const TERM: Duration = Duration::from_secs(10);
/// How long a holder goes on after its last renewal. It stops well before another may begin.
const HOLDERS_TERM: Duration = Duration::from_secs(8);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const RENEWED: u8 = b'.';
const RELEASED: u8 = b'\n';

/// One gateway's attempts to get the lease.
#[derive(Default)]
pub struct Contender {
    last_sighting: Mutex<Option<Sighting>>,
}

/// The lease, while this gateway holds it. Dropping it releases it in the background.
pub struct Lease {
    disk: Disk,
    claim: Claim,
    taken_at: Instant,
    is_released: bool,
}

/// One numbered file.
#[derive(Clone, PartialEq)]
struct Claim {
    folder: PathBuf,
    number: u64,
}

/// Another gateway's claim, and since when its file has had this length.
#[derive(Clone)]
struct Sighting {
    claim: Claim,
    length: usize,
    since: Instant,
}

enum Attempt {
    Taken(Claim),
    /// Another gateway holds the lease. There is no sighting if it has only just taken it.
    Held(Option<Sighting>),
}

impl Contender {
    /// Gives `None` while another gateway holds the lease. Call it again, since only repeated calls can tell
    /// that the holder has died.
    ///
    /// All CAs on one host have one lease, since they compete for the folder that is named for the host.
    pub async fn try_take(
        &self,
        settings: &AcmeConfig,
        disk: &Disk,
    ) -> anyhow::Result<Option<Lease>> {
        let [of_host, _] = settings.storage_folders();
        let folder = of_host.join("lease");
        let (last, now) = (self.last_sighting.lock().clone(), Instant::now());
        let attempt = disk.run(move || attempt(&folder, last, now)).await;
        match attempt.with_context(|| cannot_write(&of_host))? {
            Attempt::Taken(claim) => {
                Ok(Some(Lease { disk: disk.clone(), claim, taken_at: now, is_released: false }))
            }
            Attempt::Held(sighting) => {
                *self.last_sighting.lock() = sighting;
                Ok(None)
            }
        }
    }
}

impl Lease {
    /// Runs `work`, and then releases the lease. If the lease is lost first, `work` is dropped.
    pub async fn hold_during(mut self, work: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            // A process that wakes from a freeze must notice the loss before it does any more work.
            biased;
            lost = self.renew_until_lost() => return lost,
            () = work => {}
        }
        self.is_released = true;
        let claim = self.claim.clone();
        // A lease that cannot be released runs out.
        let _ = self.disk.run(move || claim.append(RELEASED)).await;
        Ok(())
    }

    async fn renew_until_lost(&self) -> anyhow::Result<()> {
        let mut deadline = self.taken_at + HOLDERS_TERM;
        loop {
            sleep(RENEWAL_INTERVAL).await;
            let (claim, now) = (self.claim.clone(), Instant::now());
            if now >= deadline {
                bail!("the lease in `acme.storage` could not be renewed in time");
            }
            match timeout_at(deadline, self.disk.run(move || claim.renew())).await {
                Ok(Ok(true)) => deadline = now + HOLDERS_TERM,
                Ok(Ok(false)) => {
                    bail!("another gateway has taken over the lease in `acme.storage`")
                }
                Ok(Err(_)) | Err(_) => {}
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(runtime) = Handle::try_current().ok().filter(|_| !self.is_released) {
            let (disk, claim) = (self.disk.clone(), self.claim.clone());
            runtime.spawn(async move { disk.run(move || claim.append(RELEASED)).await });
        }
    }
}

impl Claim {
    fn path(&self) -> PathBuf {
        self.folder.join(self.number.to_string())
    }

    /// Returns whether this claim still holds the lease.
    fn renew(&self) -> io::Result<bool> {
        if claims_in(&self.folder)?.last() != Some(self) {
            return Ok(false);
        }
        self.append(RENEWED).map(|()| true)
    }

    fn append(&self, byte: u8) -> io::Result<()> {
        File::options().append(true).open(self.path())?.write_all(&[byte])
    }

    /// Returns whether this claim has got the lease.
    fn create(&self) -> io::Result<bool> {
        match File::options().write(true).create_new(true).mode(0o600).open(self.path()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            created => drop(created?),
        }
        // A gateway that was held up may have created a number that others have used and removed since.
        let mut claims = claims_in(&self.folder)?;
        let highest = claims.pop();
        for old in claims {
            let _ = std::fs::remove_file(old.path());
        }
        Ok(highest.as_ref() == Some(self))
    }
}

/// The claims in `folder`, with the highest last.
fn claims_in(folder: &Path) -> io::Result<Vec<Claim>> {
    let mut claims = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        if let Ok(number) = entry?.file_name().to_string_lossy().parse() {
            claims.push(Claim { folder: folder.into(), number });
        }
    }
    claims.sort_unstable_by_key(|claim| claim.number);
    Ok(claims)
}

/// Takes the lease if it is free or has run out. `now` is a time before this call, which blocks.
fn attempt(folder: &Path, last: Option<Sighting>, now: Instant) -> io::Result<Attempt> {
    make_private_folder(folder)?;
    let mut number = 0;
    if let Some(claim) = claims_in(folder)?.pop() {
        number = claim.number.saturating_add(1);
        let Some(bytes) = read_if_present(&claim.path())? else { return Ok(Attempt::Held(None)) };
        let unchanged = last.filter(|last| last.claim == claim && last.length == bytes.len());
        let since = unchanged.map_or_else(Instant::now, |last| last.since);
        if !bytes.contains(&RELEASED) && now < since + TERM {
            return Ok(Attempt::Held(Some(Sighting { claim, length: bytes.len(), since })));
        }
    }
    let claim = Claim { folder: folder.into(), number };
    Ok(if claim.create()? { Attempt::Taken(claim) } else { Attempt::Held(None) })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    fn taken(attempt: io::Result<Attempt>) -> Claim {
        let Attempt::Taken(claim) = attempt.unwrap() else { panic!("the lease is held") };
        claim
    }

    fn held(attempt: io::Result<Attempt>) -> Option<Sighting> {
        let Attempt::Held(sighting) = attempt.unwrap() else { panic!("the lease was taken") };
        sighting
    }

    #[test]
    fn the_lease_passes_on_only_after_a_whole_term_of_silence() {
        let directory = tempfile::tempdir().unwrap();
        let folder = directory.path();
        let first = taken(attempt(folder, None, Instant::now()));
        // The file's own time says nothing, since another clock has set it.
        File::open(first.path()).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let sighting = held(attempt(folder, None, Instant::now()));
        let sighting = held(attempt(folder, sighting, Instant::now() + TERM / 2));
        assert!(first.renew().unwrap());
        let sighting = held(attempt(folder, sighting, Instant::now() + TERM - RENEWAL_INTERVAL));
        held(attempt(folder, sighting.clone(), sighting.as_ref().unwrap().since + TERM / 2));
        let second = taken(attempt(folder, sighting, Instant::now() + TERM));
        assert!(!first.renew().unwrap());
        assert!(!first.create().unwrap(), "a number that was used before wins nothing");
        assert!(second.renew().unwrap());
    }

    #[test]
    fn contenders_never_hold_the_lease_together_and_leave_one_file() {
        let directory = tempfile::tempdir().unwrap();
        let (holders, turns) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let contend = || {
            while turns.load(SeqCst) < 300 {
                if let Ok(Attempt::Taken(claim)) = attempt(directory.path(), None, Instant::now()) {
                    let others = holders.fetch_add(1, SeqCst);
                    std::thread::yield_now();
                    holders.fetch_sub(1, SeqCst);
                    turns.fetch_add(1, SeqCst);
                    claim.append(RELEASED).unwrap();
                    assert_eq!(others, 0);
                }
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(contend);
            }
        });
        assert_eq!(claims_in(directory.path()).unwrap().len(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn work_stops_when_the_lease_is_taken_over_or_cannot_be_renewed() {
        for is_taken_over in [true, false] {
            let directory = tempfile::tempdir().unwrap();
            let claim = taken(attempt(directory.path(), None, Instant::now()));
            if is_taken_over {
                assert!(Claim { number: 1, ..claim.clone() }.create().unwrap());
            } else {
                std::fs::remove_dir_all(directory.path()).unwrap();
            }
            let taken_at = Instant::now();
            let lease = Lease { disk: Disk::default(), claim, taken_at, is_released: false };
            let error = lease.hold_during(std::future::pending()).await.unwrap_err();
            assert_eq!(error.to_string().contains("taken over"), is_taken_over);
            assert!(taken_at.elapsed() < TERM);
        }
    }
}
