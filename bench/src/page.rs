//! Markdown for the docs.

use std::io::BufRead;
use std::path::Path;

use anyhow::{Context, ensure};

/// In a page, what a benchmark wrote stands between these. The prose around them is left alone.
const BEGIN: &str = "<!-- measured -->\n";
const END: &str = "<!-- /measured -->";

/// Cells are separated by ` | `.
pub fn table(head: &str, rows: impl IntoIterator<Item = String>) -> String {
    let rule = "|---".repeat(head.split(" | ").count());
    format!("| {head} |\n{rule}|\n")
        + &rows.into_iter().map(|row| format!("| {row} |\n")).collect::<String>()
}

/// Echoes standard input, then writes each of its sections into the page.
pub fn publish(path: &Path) -> anyhow::Result<()> {
    let mut input = String::new();
    for line in std::io::stdin().lock().lines() {
        let line = line?;
        println!("{line}");
        input += &format!("\n{line}");
    }
    let page = with_sections(std::fs::read_to_string(path)?, &input, &machine()?)?;
    Ok(std::fs::write(path, page)?)
}

fn machine() -> anyhow::Result<String> {
    let cpus = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1));
    let cores = std::thread::available_parallelism()?;
    Ok(format!("Measured on {cores} cores: {}.", model.unwrap_or(std::env::consts::ARCH)))
}

fn with_sections(mut page: String, input: &str, footnote: &str) -> anyhow::Result<String> {
    for (heading, body) in input.split("\n## ").skip(1).filter_map(|text| text.split_once('\n')) {
        let missing = || format!("the page has no marked place under \"{heading}\"");
        let section = page.find(&format!("\n## {heading}\n")).with_context(missing)? + 1;
        let begin = section + page[section..].find(BEGIN).with_context(missing)? + BEGIN.len();
        let end = begin + page[begin..].find(END).with_context(missing)?;
        ensure!(!page[section..end].contains("\n## "), missing());
        page.replace_range(begin..end, &format!("\n{}\n\n{footnote}\n\n", body.trim()));
    }
    Ok(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_marked_part_under_the_same_heading_is_replaced() {
        let page = |second| {
            format!("# T\n## A\nprose\n## B\nwhy\n{BEGIN}{second}{END}\n## C\n{BEGIN}kept\n{END}\n")
        };
        let written = with_sections(page("old\n"), "\n## B\n\nnew\n", "where").unwrap();
        assert_eq!(written, page("\nnew\n\nwhere\n\n"));
        assert!(with_sections(page(""), "\n## A\nnew", "").is_err());
        assert!(with_sections(page(""), "\n## D\nnew", "").is_err());
    }
}
