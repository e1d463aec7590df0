//! What kind of file system a file is on.

use std::fs::File;

use rustix::fs::fstatfs;

/// The magic numbers of the file systems whose files change only through this kernel.
const LOCAL_FILE_SYSTEMS: [u32; 10] = [
    0x0000_ef53, // ext2, ext3 and ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0x2fc1_2fc1, // ZFS
    0xf2f5_2010, // F2FS
    0xca45_1a4e, // bcachefs
    0x0102_1994, // tmpfs
    0x794c_7630, // overlayfs
    0x7371_7368, // SquashFS
    0xe0f5_e1e2, // EROFS
];

/// Whether the kernel knows of every change to `file` without asking a server.
pub fn is_local(file: &File) -> bool {
    fstatfs(file).is_ok_and(|system| LOCAL_FILE_SYSTEMS.contains(&(system.f_type as u32)))
}
