//! SHA-256 digests. Unlike the standard library's hashes, they are the same on every machine and in every
//! build, so gateways may compare them.

use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN, digest};

pub type Digest = [u8; SHA256_OUTPUT_LEN];

pub(crate) fn sha256(bytes: &[u8]) -> Digest {
    to_array(digest(&SHA256, bytes))
}

/// A digest of a list of byte strings. Each string's length goes in too, so no two lists give the same input.
pub struct ListDigest(Context);

impl Default for ListDigest {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl ListDigest {
    pub(crate) fn of(list: &[impl AsRef<[u8]>]) -> Digest {
        let mut digest = Self::default();
        list.iter().for_each(|bytes| digest.add(bytes.as_ref()));
        digest.finish()
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(&(bytes.len() as u64).to_be_bytes());
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        to_array(self.0.finish())
    }
}

fn to_array(digest: aws_lc_rs::digest::Digest) -> Digest {
    std::array::from_fn(|at| digest.as_ref()[at])
}
