//! RALB through the real gateway, at its real pace.

mod backend;
mod trial;

use futures::future::try_join_all;

use crate::published_shares::PUBLISHED_SHARES;
pub use backend::BackendProcess;
use trial::Trial;

const RALB: &str = "algorithm: ralb";

/// What befalls the first of three backends.
#[derive(Clone, Copy)]
enum Trouble {
    Behaves(&'static str),
    IsKilled,
    Leaves,
}

const TROUBLES: [(&str, Trouble, &str); 8] = [
    ("Carries 60 points of foreign load", Trouble::Behaves("--foreign 0.6"), ""),
    ("Answers 500 at once, and reports 2% CPU", Trouble::Behaves("--fail"), ""),
    (
        "Sheds above 20% CPU, which is 50 requests a second",
        Trouble::Behaves("--capacity 250 --max-cpu 0.2"),
        "",
    ),
    ("Answers 429 above 50 requests a second", Trouble::Behaves("--max-qps 50"), ""),
    ("Never answers; read timeout 1 s", Trouble::Behaves("--hang"), "timeouts: {read: 1s}"),
    ("Never answers; read timeout 60 s", Trouble::Behaves("--hang"), ""),
    ("Is killed with SIGKILL, then started again", Trouble::IsKilled, ""),
    ("Leaves discovery, then rejoins", Trouble::Leaves, ""),
];

pub fn run() -> anyhow::Result<()> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        println!("## RALB through the gateway\n");
        println!("| `max_ratio` | The loaded one of three machines gets | Published |\n|---|---|---|");
        println!("{}", try_join_all(PUBLISHED_SHARES.map(three_machines)).await?.concat());
        println!("| One of three backends | Its share, from 33.3% | Failed requests | Back to 30% after healing |");
        println!("|---|---|---|---|");
        println!("{}", try_join_all(TROUBLES.map(trouble)).await?.concat());
        println!("| On real CPU | Each process's CPU | The costliest one's share |\n|---|---|---|");
        for algorithm in ["round_robin", "ralb"] {
            print!("{}", real_cpu(algorithm).await?);
        }
        Ok(())
    })
}

async fn three_machines((max_ratio, published): (f64, f64)) -> anyhow::Result<String> {
    let machines = ["--capacity 2000 --foreign 0.125", "--capacity 2000", "--capacity 2000"];
    let trial = Trial::start(machines, &format!("{RALB}, ralb: {{max_ratio: {max_ratio}}}"), 600)?;
    trial.observe(24).await?;
    Ok(format!("| {max_ratio} | {:.1}% | {published}% |\n", trial.observe(15).await?.share))
}

async fn trouble((name, trouble, settings): (&str, Trouble, &str)) -> anyhow::Result<String> {
    let mut trial = Trial::start([""; 3], &format!("{RALB}, {settings}"), 300)?;
    let set = async |trial: &mut Trial, is_healed: bool| match trouble {
        Trouble::Behaves(flags) => trial.behave(if is_healed { "" } else { flags }).await,
        Trouble::IsKilled => trial.set_alive(is_healed),
        Trouble::Leaves => trial.set_listed(is_healed),
    };
    trial.observe(5).await?;
    set(&mut trial, false).await?;
    let (onset, during) = (trial.observe(12).await?, trial.observe(30).await?);
    set(&mut trial, true).await?;
    let recovery =
        trial.time_to_recover().await?.map_or("not in 60 s".to_owned(), |s| format!("{s} s"));
    let failed = format!("{:.1}%, then {:.1}%", onset.failed, during.failed);
    Ok(format!("| {name} | {:.2}% | {failed} | {recovery} |\n", during.share))
}

async fn real_cpu(algorithm: &str) -> anyhow::Result<String> {
    let trial = Trial::start(
        ["--burn 900", "--burn 600", "--burn 300"],
        &format!("algorithm: {algorithm}"),
        300,
    )?;
    trial.observe(20).await?;
    let observed = trial.observe(10).await?;
    let cpu = observed.cpu.map(|cpu| format!("{cpu:.1}%")).join(", ");
    Ok(format!("| {algorithm} | {cpu} | {:.1}% |\n", observed.share))
}
