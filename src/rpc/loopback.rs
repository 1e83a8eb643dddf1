//! Which user is at the other end of a TCP connection within this machine.

use std::net::SocketAddr;

use foldhash::HashMap;
use procfs::net::{TcpNetEntry, TcpState};

use super::reread::Rereader;

/// The kernel may leave out a socket while others come and go beside it.
const ATTEMPTS: usize = 2;

/// The owners of a loopback listener's clients, from the kernel's table of sockets.
pub(super) struct LoopbackUsers {
    server: SocketAddr,
    table: Rereader<HashMap<SocketAddr, u32>>,
}

impl LoopbackUsers {
    pub fn new(server: SocketAddr) -> Self {
        Self {
            server,
            table: Rereader::new(),
        }
    }

    /// `None` if the client has gone, or the kernel does not say.
    pub async fn uid_of(&self, client: SocketAddr) -> Option<u32> {
        let server = self.server;
        for _ in 0..ATTEMPTS {
            let table = self.table.get(move || owners(sockets(), server)).await;
            if let Some(&uid) = table.get(&client) {
                return Some(uid);
            }
        }
        None
    }
}

fn sockets() -> impl Iterator<Item = TcpNetEntry> {
    let report = |error: &_| tracing::warn!("cannot tell which user connects on loopback: {error}");
    // A kernel without IPv6 lacks the second table.
    [procfs::net::tcp().inspect_err(report), procfs::net::tcp6()]
        .into_iter()
        .flat_map(Result::unwrap_or_default)
}

fn owners(
    sockets: impl Iterator<Item = TcpNetEntry>,
    server: SocketAddr,
) -> HashMap<SocketAddr, u32> {
    // gRPC's own libraries reach an IPv4 address through an IPv6 socket.
    let canonical = |at: SocketAddr| SocketAddr::new(at.ip().to_canonical(), at.port());
    sockets
        // A socket that its owner has closed lingers, and is listed as root's.
        .filter(|socket| socket.state == TcpState::Established && socket.inode != 0)
        .filter(|socket| canonical(socket.remote_address) == server)
        .map(|socket| (canonical(socket.local_address), socket.uid))
        .collect()
}

#[cfg(test)]
mod tests {
    use procfs::net::TcpNetEntries;
    use procfs::{FromReadSI, current_system_info};

    use super::*;

    #[test]
    #[cfg(target_endian = "little")]
    fn only_an_open_socket_to_this_server_has_an_owner() {
        let (ipv4, mapped) = ("0100007F", "0000000000000000FFFF00000100007F");
        let row = |ip, from: u16, to: u16, state, uid, inode| {
            format!("0: {ip}:{from:04X} {ip}:{to:04X} {state} 0:0 0:0 0 {uid} 0 {inode}\n")
        };
        let table = [
            "header\n".to_owned(),
            row(ipv4, 1, 7450, "01", 1000, 11),
            row(mapped, 2, 7450, "01", 1001, 12),
            row(ipv4, 3, 7450, "05", 0, 0),
            row(ipv4, 4, 80, "01", 0, 14),
            row(ipv4, 7450, 1, "01", 0, 15),
        ];
        let table = TcpNetEntries::from_read(table.concat().as_bytes(), current_system_info());
        let at = |port| SocketAddr::from(([127, 0, 0, 1], port));
        assert_eq!(
            owners(table.unwrap().0.into_iter(), at(7450)),
            HashMap::from_iter([(at(1), 1000), (at(2), 1001)])
        );
    }
}
