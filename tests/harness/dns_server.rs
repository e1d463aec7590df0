//! A DNS server that can also fail.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use hickory_resolver::proto::op::{Message, OpCode, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;

use super::own_ip;

/// What the server says about a name. One that it does not know gets NXDOMAIN.
#[derive(Clone)]
pub enum Zone {
    Addresses(Vec<IpAddr>),
    ServerFailure,
    Refused,
    Silence,
}

type Names = Arc<Mutex<HashMap<String, Zone>>>;

pub struct DnsServer {
    pub address: SocketAddr,
    names: Names,
    _tasks: JoinSet<Option<()>>,
}

impl DnsServer {
    pub async fn start() -> Self {
        let tcp = TcpListener::bind((own_ip(), 0)).await.unwrap();
        let address = tcp.local_addr().unwrap();
        let udp = UdpSocket::bind(address).await.unwrap();
        let (names, mut tasks) = (Names::default(), JoinSet::new());
        let for_udp = names.clone();
        tasks.spawn(async move {
            let mut query = [0; 1500];
            loop {
                let (length, from) = udp.recv_from(&mut query).await.ok()?;
                let Some(mut answer) = answer(&for_udp, &query[..length]) else { continue };
                // Consul cuts answers over UDP without saying so.
                if answer.queries[0].name().to_ascii().to_lowercase().ends_with(".consul.") {
                    answer.answers.truncate(3);
                }
                let fits = answer.to_vec().unwrap().len() <= 512;
                let answer = if fits { answer } else { answer.truncate() };
                udp.send_to(&answer.to_vec().unwrap(), from).await.ok()?;
            }
        });
        let for_tcp = names.clone();
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                connections.spawn(serve_tcp(tcp.accept().await.ok()?.0, for_tcp.clone()));
            }
        });
        Self { address, names, _tasks: tasks }
    }

    pub fn set(&self, name: &str, zone: Zone) {
        self.names.lock().insert(format!("{name}."), zone);
    }

    pub fn point(&self, name: &str, address: SocketAddr) {
        self.set(name, Zone::Addresses(vec![address.ip()]));
    }
}

async fn serve_tcp(mut stream: TcpStream, names: Names) -> Option<()> {
    loop {
        let mut query = vec![0; stream.read_u16().await.ok()?.into()];
        stream.read_exact(&mut query).await.ok()?;
        let Some(answer) = answer(&names, &query) else { continue };
        let answer = answer.to_vec().unwrap();
        stream
            .write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat())
            .await
            .ok()?;
    }
}

/// Records have a TTL of 1 s.
fn answer(names: &Names, query: &[u8]) -> Option<Message> {
    let query = Message::from_vec(query).unwrap();
    let question = query.queries[0].clone();
    let mut answer = Message::response(query.metadata.id, OpCode::Query);
    answer.metadata.authoritative = true;
    match names.lock().get(&question.name().to_ascii().to_lowercase()) {
        None => answer.metadata.response_code = ResponseCode::NXDomain,
        Some(Zone::ServerFailure) => answer.metadata.response_code = ResponseCode::ServFail,
        Some(Zone::Refused) => answer.metadata.response_code = ResponseCode::Refused,
        Some(Zone::Silence) => return None,
        Some(Zone::Addresses(addresses)) => {
            let data = addresses.iter().map(|&ip| RData::from(ip));
            let data = data.filter(|data| data.record_type() == question.query_type());
            answer
                .add_answers(data.map(|data| Record::from_rdata(question.name().clone(), 1, data)));
        }
    }
    answer.add_query(question);
    Some(answer)
}
