//! gRPC with one unary method, directly on HTTP/2.
//!
//! Everything runs on the caller's thread, so a request reaches inference and its reply reaches the socket
//! without a hand-off between threads.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, HeaderValue};
use prost::Message;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use crate::proto::UnityMessage;
use crate::{Error, fail};

pub const METHOD: &str = "/communicator_objects.UnityToExternalProto/Exchange";
/// The largest message that a player may send, in bytes.
pub const MAX_MESSAGE: usize = 512 << 20;
/// A compression flag and a length.
const PREFIX: usize = 5;
/// Large enough that a player never waits for more window in mid-message.
pub const WINDOW: u32 = 1 << 30;
const MAX_FRAME: u32 = 1 << 20;

/// A connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The position of its port among those listened on.
    pub port: usize,
    /// The address that it came in at, and its number among that listener's connections.
    address: IpAddr,
    number: u64,
}

pub enum Event {
    Call(Peer, Result<Bytes, Error>, Reply),
    Closed(Peer),
}

pub struct Reply(SendResponse<Bytes>);

pub struct Server {
    events: Receiver<Event>,
    runtime: Runtime,
}

pub fn runtime() -> Result<Runtime, Error> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Error::Network(format!("cannot use the network: {error}")))
}

impl Server {
    /// Listens on each port: at `address`, or else on both loopback addresses. `remedy` says how to get
    /// another port.
    pub fn listen(address: Option<IpAddr>, ports: &[u16], remedy: &str) -> Result<Server, Error> {
        let runtime = runtime()?;
        let (sender, events) = channel(ports.len().max(16));
        let addresses = match address {
            Some(address) => vec![address],
            None => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        };
        for (index, &port) in ports.iter().enumerate() {
            for &address in &addresses {
                match runtime.block_on(TcpListener::bind((address, port))) {
                    Ok(listener) => drop(runtime.spawn(accept(listener, index, address, sender.clone()))),
                    Err(error) if error.kind() == ErrorKind::AddrInUse => {
                        fail!(
                            Network,
                            "port {port} is in use, probably by another trainer; stop that one, or {remedy}"
                        )
                    }
                    // A machine need not have IPv6.
                    Err(_) if address != addresses[0] => {}
                    Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {
                        fail!(
                            Network,
                            "cannot listen on {address}: {error}; give --listen an address of this machine"
                        )
                    }
                    Err(error) => {
                        fail!(Network, "cannot listen on port {port} of {address}: {error}; {remedy}")
                    }
                }
            }
        }
        Ok(Server { events, runtime })
    }

    /// Waits up to `patience` for an event, and returns it with all others that are ready.
    pub fn poll(&mut self, patience: Duration, events: &mut Vec<Event>) {
        let receiver = &mut self.events;
        _ = self
            .runtime
            .block_on(async { tokio::time::timeout(patience, receiver.recv_many(events, usize::MAX)).await });
    }

    /// Writes out the replies made so far, and lets connections make progress.
    pub fn flush(&mut self) {
        self.runtime.block_on(tokio::task::yield_now());
    }
}

async fn accept(listener: TcpListener, port: usize, address: IpAddr, events: Sender<Event>) {
    for number in 0..=u64::MAX {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of file handles, perhaps. Retrying at once would spin.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let peer = Peer { port, address, number };
        let events = events.clone();
        tokio::spawn(async move {
            serve(socket, peer, &events).await;
            events.send(Event::Closed(peer)).await
        });
    }
}

/// Ends when the connection does, or turns out not to be HTTP/2.
async fn serve(socket: TcpStream, peer: Peer, events: &Sender<Event>) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let mut builder = h2::server::Builder::new();
    builder
        .initial_window_size(WINDOW)
        .initial_connection_window_size(WINDOW)
        .max_frame_size(MAX_FRAME)
        .max_concurrent_streams(2);
    let mut connection = builder.handshake(socket).await.ok()?;
    loop {
        let (request, respond) = connection.accept().await?.ok()?;
        if request.uri().path() == METHOD {
            let events = events.clone();
            tokio::spawn(async move {
                let body = read_message(&mut request.into_body()).await?;
                events.send(Event::Call(peer, body, Reply(respond))).await.ok()
            });
        }
    }
}

/// Reads one call's or reply's message. `None` if the stream broke off.
pub async fn read_message(body: &mut RecvStream) -> Option<Result<Bytes, Error>> {
    let mut received = BytesMut::new();
    while let Some(chunk) = body.data().await {
        let chunk = chunk.ok()?;
        body.flow_control().release_capacity(chunk.len()).ok()?;
        received.extend_from_slice(&chunk);
        let Some(&[compressed, a, b, c, d]) = received.first_chunk() else { continue };
        let len = u32::from_be_bytes([a, b, c, d]) as usize;
        if compressed != 0 {
            return Some(Err(Error::Protocol("a message is compressed, which Unity never does".into())));
        }
        if len > MAX_MESSAGE {
            return Some(Err(Error::Protocol(format!(
                "a message of {} MiB is over the limit of {} MiB; use fewer agents, smaller sensors or PNG \
                 compression",
                len >> 20,
                MAX_MESSAGE >> 20
            ))));
        }
        if received.len() >= PREFIX + len {
            received.advance(PREFIX);
            return Some(Ok(received.freeze().slice(..len)));
        }
    }
    Some(Err(Error::Protocol("a message is cut short".into())))
}

pub fn frame(message: &impl Message) -> Bytes {
    let len = message.encoded_len();
    let mut framed = Vec::with_capacity(PREFIX + len);
    framed.put_u8(0);
    framed.put_u32(len as u32);
    message.encode_raw(&mut framed);
    framed.into()
}

impl Reply {
    /// Failure is ignored: a player that is gone is noticed when its connection closes.
    pub fn send(mut self, message: &UnityMessage) {
        let mut head = http::Response::new(());
        head.headers_mut().insert(http::header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        let trailers = HeaderMap::from_iter([(
            http::HeaderName::from_static("grpc-status"),
            HeaderValue::from_static("0"),
        )]);
        _ = self.0.send_response(head, false).and_then(|mut stream| {
            stream.send_data(frame(message), false).and_then(|()| stream.send_trailers(trailers))
        });
    }
}
