//! CPU counters of the Linux kernel: proc_stat(5), and the CPU controller of cgroup v2 and v1.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Context;

pub enum Meter {
    Host,
    Cgroup(PathBuf),
}

pub enum Reading {
    /// In the kernel's ticks.
    Host {
        busy: f64,
        all: f64,
    },
    Cgroup {
        used_seconds: f64,
        cpus: f64,
        at: Instant,
    },
}

impl Meter {
    pub fn read(&self) -> anyhow::Result<Reading> {
        match self {
            Self::Host => host(&text(Path::new("/proc/stat")).unwrap_or_default())
                .context("cannot read /proc/stat"),
            Self::Cgroup(directory) => cgroup(directory).with_context(|| {
                format!("{} is not a cgroup with cpu.stat or cpuacct.usage", directory.display())
            }),
        }
    }
}

impl Reading {
    /// `None` if the counters stood still or began again.
    pub fn utilization_since(&self, earlier: &Self) -> Option<f64> {
        let (used, available) = match (self, earlier) {
            (Self::Host { busy, all }, Self::Host { busy: was_busy, all: was_all }) => {
                (busy - was_busy, all - was_all)
            }
            (
                Self::Cgroup { used_seconds, cpus, at },
                Self::Cgroup { used_seconds: was_used, at: then, .. },
            ) => (used_seconds - was_used, (*at - *then).as_secs_f64() * cpus),
            _ => return None,
        };
        (used >= 0.0 && available > 0.0).then(|| used / available)
    }
}

fn text(path: &Path) -> Option<String> {
    std::fs::read_to_string(path).ok()
}

fn number(path: &Path) -> Option<f64> {
    text(path)?.trim().parse().ok()
}

/// Time stolen by the hypervisor counts as busy, since it is not there to be used. Waiting for a
/// disk counts as idle. Guest time is already part of user time.
fn host(stat: &str) -> Option<Reading> {
    let ticks = stat.lines().next()?.strip_prefix("cpu ")?.split_whitespace().take(8);
    let ticks: Vec<f64> = ticks.map(|ticks| ticks.parse().ok()).collect::<Option<_>>()?;
    let all = ticks.iter().sum::<f64>();
    Some(Reading::Host { busy: all - ticks.get(3)? - ticks.get(4)?, all })
}

fn cgroup(directory: &Path) -> Option<Reading> {
    let v2 = || {
        let stat = text(&directory.join("cpu.stat"))?;
        stat.lines().find_map(|line| line.strip_prefix("usage_usec ")?.parse::<f64>().ok())
    };
    // Under v1, /sys/fs/cgroup holds a directory for each controller.
    let (directory, used_seconds) = match v2() {
        Some(micros) => (directory.to_owned(), micros / 1e6),
        None => [directory.to_owned(), directory.join("cpuacct")]
            .into_iter()
            .find_map(|found| Some((found.clone(), number(&found.join("cpuacct.usage"))? / 1e9)))?,
    };
    let directory = directory.canonicalize().ok()?;
    let hierarchies =
        [directory.clone(), in_controller(&directory, "cpu"), in_controller(&directory, "cpuset")];
    let levels = hierarchies.iter().flat_map(|own| own.ancestors());
    let limits = levels.flat_map(|level| [quota(level), cpuset(level)]).flatten();
    let online = cpu_count(&text(Path::new("/sys/devices/system/cpu/online")).unwrap_or_default());
    let cpus = limits.chain(online).reduce(f64::min)?;
    Some(Reading::Cgroup { used_seconds, cpus, at: Instant::now() })
}

/// Under v1, the same cgroup in another controller's hierarchy.
fn in_controller(directory: &Path, controller: &str) -> PathBuf {
    let is_accounting =
        |step: &OsStr| step.to_string_lossy().split(',').any(|name| name == "cpuacct");
    directory
        .iter()
        .map(|step| if is_accounting(step) { controller.as_ref() } else { step })
        .collect()
}

/// In CPUs; `None` without a quota, which v2 writes as `max` and v1 as -1.
fn quota(directory: &Path) -> Option<f64> {
    let (quota, period) = match text(&directory.join("cpu.max")) {
        Some(max) => {
            let (quota, period) = max.trim().split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        }
        None => (
            number(&directory.join("cpu.cfs_quota_us"))?,
            number(&directory.join("cpu.cfs_period_us"))?,
        ),
    };
    (quota > 0.0 && period > 0.0).then(|| quota / period)
}

fn cpuset(directory: &Path) -> Option<f64> {
    let read = |name| text(&directory.join(name));
    cpu_count(&read("cpuset.cpus.effective").or_else(|| read("cpuset.effective_cpus"))?)
}

/// The size of a list such as `0-3,8`.
fn cpu_count(list: &str) -> Option<f64> {
    let size = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<f64>().ok()? - first.parse::<f64>().ok()? + 1.0)
    };
    list.trim().split(',').map(size).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steal_is_busy_and_iowait_and_guest_time_add_nothing() {
        let before = host("cpu  100 0 0 100 0 0 0 0 0 0\ncpu0 1").unwrap();
        let after = host("cpu  120 0 10 140 20 0 0 10 15 0\ncpu0 2").unwrap();
        assert_eq!(after.utilization_since(&before), Some(0.4));
        assert_eq!(before.utilization_since(&after), None);
    }

    #[test]
    fn the_tightest_limit_on_the_way_up_counts() {
        let cases: [(&[(&str, &str)], f64); 3] = [
            (
                &[
                    ("app/cpu.stat", "usage_usec 2000000\n"),
                    ("app/cpu.max", "max 100000\n"),
                    ("cpu.max", "25000 100000\n"),
                ],
                0.25,
            ),
            (
                &[
                    ("app/cpu.stat", "usage_usec 2000000\n"),
                    ("app/cpu.max", "800000 100000\n"),
                    ("app/cpuset.cpus.effective", "3\n"),
                ],
                1.0,
            ),
            (
                &[
                    ("app/cpuacct.usage", "2000000000\n"),
                    ("app/cpu.stat", "nr_periods 0\n"),
                    ("app/cpu.cfs_quota_us", "50000\n"),
                    ("app/cpu.cfs_period_us", "100000\n"),
                ],
                0.5,
            ),
        ];
        for (files, expected) in cases {
            let root = tempfile::tempdir().unwrap();
            std::fs::create_dir(root.path().join("app")).unwrap();
            files
                .iter()
                .for_each(|(name, text)| std::fs::write(root.path().join(name), text).unwrap());
            let Some(Reading::Cgroup { used_seconds, cpus, .. }) = cgroup(&root.path().join("app"))
            else {
                panic!("{files:?} is not read");
            };
            assert_eq!((used_seconds, cpus), (2.0, expected));
        }
        assert_eq!(cpu_count("0-3,8,10-11\n"), Some(7.0));
    }

    #[test]
    fn under_v1_the_cpu_set_is_in_a_hierarchy_of_its_own() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in
            [("cpu,cpuacct/app/cpuacct.usage", "0"), ("cpuset/app/cpuset.effective_cpus", "1\n")]
        {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let reading = cgroup(&root.path().join("cpu,cpuacct/app"));
        assert!(matches!(reading, Some(Reading::Cgroup { cpus: 1.0, .. })));
    }
}
