//! Evenkeel and HAProxy under the same bursts, connection cap and upgrade.

mod client;
mod proxy;

use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use self::client::{Client, Tally};
use self::proxy::{Kind, Limits, Proxy};
use crate::page::table;

#[tokio::main]
pub async fn run() -> anyhow::Result<()> {
    let (slow, quick) =
        (backends(Duration::from_millis(20)).await?, backends(Duration::ZERO).await?);
    let mut rows = [
        "A burst of 200; 4 backends with `max_conns: 10` take 20 ms each; `queue`",
        "220 keep-alive clients POST every 100 ms; `max_connections: 200`",
        "An upgrade, while 1,500 keep-alive clients POST after pauses of 0 to 1 s",
    ]
    .map(String::from);
    for kind in [Kind::Evenkeel, Kind::Haproxy] {
        let tallies =
            [burst(kind, &slow).await?, cap(kind, &quick).await?, upgrade(kind, &quick).await?];
        rows.iter_mut().zip(tallies).for_each(|(row, tally)| *row += &format!(" | {tally}"));
    }
    print!("## Overload and upgrades\n\n{}", table("Case | Evenkeel | HAProxy", rows));
    Ok(())
}

async fn backends(delay: Duration) -> anyhow::Result<Vec<SocketAddr>> {
    let mut addresses = Vec::new();
    for _ in 0..4 {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        addresses.push(listener.local_addr()?);
        let answer = async move || {
            sleep(delay).await;
            "ok"
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    }
    Ok(addresses)
}

async fn burst(kind: Kind, backends: &[SocketAddr]) -> anyhow::Result<Tally> {
    let proxy = Proxy::start(kind, backends, Limits { max_conns: 10, max_connections: 4_000 })?;
    let post = async |_| Client::new(proxy.address).post().await;
    Ok(join_all((0..200).map(post)).await.into_iter().sum())
}

async fn cap(kind: Kind, backends: &[SocketAddr]) -> anyhow::Result<Tally> {
    let proxy = Proxy::start(kind, backends, Limits { max_conns: 0, max_connections: 200 })?;
    Ok(steady(proxy.address, 220, || Duration::from_millis(100)).await)
}

async fn upgrade(kind: Kind, backends: &[SocketAddr]) -> anyhow::Result<Tally> {
    let mut proxy = Proxy::start(kind, backends, Limits { max_conns: 0, max_connections: 4_000 })?;
    let traffic = steady(proxy.address, 1_500, || Duration::from_secs_f64(rand::random()));
    let (tally, upgraded) = tokio::join!(traffic, async {
        sleep(Duration::from_secs(2)).await;
        proxy.upgrade().await
    });
    upgraded.map(|()| tally)
}

/// For 5 s. Each client begins with a pause.
async fn steady(address: SocketAddr, clients: usize, pause: fn() -> Duration) -> Tally {
    let end = Instant::now() + Duration::from_secs(5);
    let client = async |_| {
        let (mut client, mut tally) = (Client::new(address), Tally::default());
        while Instant::now() < end {
            sleep(pause()).await;
            tally = [tally, client.post().await].into_iter().sum();
        }
        tally
    };
    join_all((0..clients).map(client)).await.into_iter().sum()
}
