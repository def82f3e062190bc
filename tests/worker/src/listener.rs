//! Who may reach the worker's port.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use axum::serve::Listener;
use clap::ValueEnum;
use tokio::net::{TcpListener, TcpStream};

/// What becomes of a caller from outside the pod.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Outsiders {
    Served,
    /// The worker listens on loopback alone
    Refused,
    /// The connection is taken and closed, as a mesh's proxy does under strict mutual TLS
    Dropped,
}

pub struct FilteredListener {
    listener: TcpListener,
    outsiders: Outsiders,
}

impl FilteredListener {
    /// On IPv4 and IPv6, where the pod has both.
    pub async fn open(port: u16, outsiders: Outsiders) -> io::Result<Self> {
        let addresses: &[SocketAddr] = match outsiders {
            Outsiders::Refused => &[(Ipv4Addr::LOCALHOST, port).into()],
            _ => &[(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()],
        };
        Ok(Self { listener: TcpListener::bind(addresses).await?, outsiders })
    }
}

impl Listener for FilteredListener {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            let (stream, caller) = Listener::accept(&mut self.listener).await;
            if self.outsiders != Outsiders::Dropped || caller.ip().to_canonical().is_loopback() {
                return (stream, caller);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
