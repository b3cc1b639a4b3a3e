//! A TCP socket that can be taken out of tokio's reactor for a while, so that arriving bytes wake nobody.

use std::io;

use tokio::net::TcpStream;

pub(super) enum Socket {
    Registered(TcpStream),
    Parked(std::net::TcpStream),
    /// Moving it failed, which has closed it.
    Lost,
}

impl Socket {
    pub(super) fn park(&mut self) -> io::Result<()> {
        *self = match std::mem::replace(self, Self::Lost) {
            Self::Registered(stream) => Self::Parked(stream.into_std()?),
            other => other,
        };
        Ok(())
    }

    /// Registers it again if it is parked.
    pub(super) fn stream(&mut self) -> io::Result<&mut TcpStream> {
        *self = match std::mem::replace(self, Self::Lost) {
            Self::Parked(stream) => Self::Registered(TcpStream::from_std(stream)?),
            other => other,
        };
        if let Self::Registered(stream) = self { Ok(stream) } else { Err(io::ErrorKind::NotConnected.into()) }
    }
}
