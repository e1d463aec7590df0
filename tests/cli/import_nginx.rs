//! `evenkeel import-nginx`. `interop/nginx.rs` holds the results against a real nginx.

mod files;
mod report;
mod translation;

use crate::harness::*;

const TENGINE: &str = include_str!("../data/nginx/tengine.conf");
const PROXY: &str = "location / { proxy_pass http://10.0.0.1; }";

#[derive(Debug, PartialEq)]
pub struct Import {
    pub code: i32,
    pub yaml: String,
    pub report: String,
}

impl Import {
    /// `file` is in `site`, whose path is left out of the report.
    pub fn of(site: &Site, file: &str) -> Self {
        Self::with(site, &[file])
    }

    fn with(site: &Site, arguments: &[&str]) -> Self {
        let output =
            evenkeel().current_dir(site.path("")).arg("import-nginx").args(arguments).output();
        let output = output.unwrap();
        let [yaml, report] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        let report = report.replace(site.path("").to_str().unwrap(), "");
        Self { code: output.status.code().unwrap(), yaml, report }
    }

    /// Whatever it prints must pass `evenkeel check`.
    fn checked(site: &Site, file: &str) -> Self {
        let import = Self::of(site, file);
        if !import.yaml.is_empty() {
            let path = site.write("imported.yaml", &import.yaml).path("imported.yaml");
            let check = evenkeel().args(["check", "-c"]).arg(path).output().unwrap();
            assert!(check.status.success(), "{check:?}\n{}", import.yaml);
        }
        import
    }

    fn text(text: impl AsRef<[u8]>) -> Self {
        Self::checked(Site::new().write("nginx.conf", text), "nginx.conf")
    }

    fn value(&self) -> serde_yaml::Value {
        let mut value: serde_yaml::Value = serde_yaml::from_str(&self.yaml).unwrap();
        value.apply_merge().unwrap();
        value
    }
}

fn write_nested(site: &Site, name: &str, text: &str) {
    std::fs::create_dir_all(site.path(name).parent().unwrap()).unwrap();
    site.write(name, text);
}
