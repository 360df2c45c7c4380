//! Lets a rank that waits for its peers' features see whether any of them is making progress.
//!
//! The collectives cannot carry this: a rank that is busy with features, or with its GPU, takes no part in them.

use std::io::{self, Read, Write};
use std::net::TcpStream;

/// The first rank's connections to the others, or another rank's to the first.
pub struct Pulse {
    peers: Vec<TcpStream>,
    relays: bool,
}

impl Pulse {
    /// The first rank `relays` what it hears.
    pub fn new(peers: Vec<TcpStream>, relays: bool) -> io::Result<Pulse> {
        peers.iter().try_for_each(|peer| peer.set_nonblocking(true))?;
        Ok(Pulse { peers, relays })
    }

    /// Tells the others if this rank has `advanced`, and says whether one of them has since the last beat. A
    /// broken connection is silent.
    pub fn beat(&self, advanced: bool) -> bool {
        let speaks = |mut peer: &TcpStream| peer.read(&mut [0; 4096]).is_ok_and(|length| length > 0);
        let heard = self.peers.iter().filter(|peer| speaks(peer)).count() > 0;
        if advanced || heard && self.relays {
            self.peers.iter().for_each(|mut peer| drop(peer.write(&[1])));
        }
        heard
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    /// Waits until the peer at `index` has said something, or has gone.
    fn await_peer(pulse: &Pulse, index: usize) {
        while pulse.peers[index].peek(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        {
            std::thread::yield_now();
        }
    }

    #[test]
    fn one_ranks_progress_reaches_all_once_and_waiting_ranks_do_not_keep_each_other_alive() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let connect =
            |()| Pulse::new(vec![TcpStream::connect(listener.local_addr().unwrap()).unwrap()], false);
        let [busy, waiting] = [(); 2].map(connect).map(Result::unwrap);
        let first = Pulse::new(listener.incoming().take(2).map(Result::unwrap).collect(), true).unwrap();

        assert!(!busy.beat(true));
        await_peer(&first, 0);
        assert!(first.beat(false));
        for other in [&busy, &waiting] {
            await_peer(other, 0);
            assert!(other.beat(false));
        }
        drop(busy);
        await_peer(&first, 0);
        assert!((0..100).all(|_| !first.beat(false) && !waiting.beat(false)));
    }
}
